"""How the engine's processes begin and end."""

import contextlib
import functools
import gc
import multiprocessing
import os
import subprocess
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


def end_descendants_with_this_process() -> None:
    """An engine core outlives a killed parent, and keeps its memory. Ray gives each actor a process group, and
    clears it up, but not if the raylet is killed too. So a shell does, when a pipe that only we hold closes.
    It waits in a subshell, since an actor that has lost its raylet first kills its own children."""
    reading, _held_for_ever = os.pipe()
    subprocess.Popen(["/bin/sh", "-c", f"(read _; kill -s KILL -- -{os.getpid()}); exit"], stdin=reading)
    os.close(reading)
