"""How the engine's processes begin."""

import contextlib
import functools
import gc
import multiprocessing
from collections.abc import Iterator
from multiprocessing import forkserver


@contextlib.contextmanager
def long_imports() -> Iterator[None]:
    """The garbage collector would scan what vLLM imports again and again, and in a fork copy every page of it."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def preload_cpu_engine() -> None:
    """Before vLLM is imported here. The engine core then imports it at the same time, instead of afterwards.
    On a GPU, vLLM binds the process to a NUMA node as it spawns it, and the weights take far longer anyway."""
    multiprocessing.set_forkserver_preload(["adaptive.engine.cpu.preload"])
    forkserver.ensure_running()
    from vllm.v1.engine import utils

    utils.get_mp_context = functools.partial(multiprocessing.get_context, "forkserver")
