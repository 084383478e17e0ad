"""vLLM's worker with its GPU model runner, on the CPU."""

from typing import Self

import vllm.v1.worker.cpu.shm  # noqa: F401  # isort: skip  # Stands in for streams and pinned memory, so it goes first.

import contextlib
import ctypes
import itertools
import os
import time
from collections.abc import Iterator
from typing import Any

import numba
import torch
from vllm.utils.torch_utils import set_random_seed
from vllm.v1.worker.cpu_worker import CPUWorker
from vllm.v1.worker.gpu import model_runner
from vllm.v1.worker.gpu.async_utils import StepTimingCollector
from vllm.v1.worker.gpu_worker import Worker, init_worker_distributed_environment

from adaptive.engine.cpu import experts, layers
from adaptive.engine.cpu.short_blocks import allow_short_blocks
from adaptive.engine.environment import cpu_threads

# Sizes profiled in place of captured graphs. vLLM adds 1.5x the last, then doubles up to the batch limit.
PROFILED_TOKEN_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 24, 32)
PR_SET_TIMERSLACK = 29


class WallClockEvent:
    """`torch.Event` for a device whose work is done when the call returns."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._seconds = 0.0

    def record(self, stream: Any = None) -> None:
        self._seconds = time.perf_counter()

    def elapsed_time(self, end: Self) -> float:
        return (end._seconds - self._seconds) * 1e3

    def query(self) -> bool:
        return True

    def synchronize(self, stream: Any = None) -> None:
        """There is nothing to wait for."""

    wait = synchronize


class EagerStepTimings(StepTimingCollector):
    def record_batch(self, input_batch: Any, full_cudagraph: bool) -> None:
        # vLLM prices the drafter from graph replays only. Here every step runs alike, so all count.
        super().record_batch(input_batch, True)


def _set_threads(ranks: int) -> None:
    threads = cpu_threads(ranks)
    os.environ["OMP_NUM_THREADS"] = str(threads)  # Or vLLM would drop to one thread once it has started.
    numba.set_num_threads(min(threads, len(os.sched_getaffinity(0))))
    torch.set_num_threads(threads)
    # Numba turns nested OpenMP on. MKL would then start new threads for each matmul within a prompt's attention.
    ctypes.CDLL("libgomp.so.1").omp_set_max_active_levels(1)


@contextlib.contextmanager
def _unhurried_threads() -> Iterator[None]:
    """Threads that start within may oversleep. Gloo has a dozen that wake 100 times a second, even with no peer."""
    prctl = ctypes.CDLL(None).prctl
    prctl(PR_SET_TIMERSLACK, ctypes.c_ulong(10**9))
    try:
        yield
    finally:
        prctl(PR_SET_TIMERSLACK, ctypes.c_ulong(0))  # Linux's default.


def _profile_costs(runner: Any) -> None:
    """vLLM times each size five times. Once will do for the slow ones that only a prompt reaches."""
    manager, widest = runner.adaptive_verification, runner.max_num_reqs * (runner.num_speculative_steps + 1)
    sizes = [size for size in PROFILED_TOKEN_COUNTS if size <= runner.max_num_tokens]
    batches: list[dict[str, int]] = []
    for batch, repeats in itertools.groupby(manager.batches_to_profile(sizes)):
        batches += [batch] if batch["num_tokens"] > widest else repeats
    manager.batches_to_profile = lambda _: batches
    runner.profile_adaptive_verification()


class TorchCpuWorker(CPUWorker):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        Worker.__init__(self, *args, **kwargs)  # CPUWorker's own needs ops that the wheel lacks.
        self.parallel_config.disable_custom_all_reduce = True
        torch.Event = WallClockEvent  # type: ignore[misc, assignment]
        model_runner.resolve_adaptive_cudagraph_mode = lambda mode, **_: mode
        # vLLM decorates some helpers with `torch.compile`; tracing one would stall a live step for seconds.
        torch.compiler.set_stance("force_eager")
        layers.register()
        experts.register()

    def init_device(self) -> None:
        self.device = torch.device("cpu")
        _set_threads(self.parallel_config.world_size)
        with _unhurried_threads() if self.parallel_config.world_size_across_dp == 1 else contextlib.nullcontext():
            init_worker_distributed_environment(
                self.vllm_config, self.rank, self.distributed_init_method, self.local_rank, "gloo"
            )
        set_random_seed(self.model_config.seed)
        self.model_runner = model_runner.GPUModelRunner(self.vllm_config, self.device)
        self.model_runner.step_timing = EagerStepTimings()

    def compile_or_warm_up_model(self) -> Any:
        runner = self.model_runner
        if (draft := runner.get_draft_model()) is not None:
            layers.halve_precision(draft, runner.model)
        runner._dummy_run(1)  # Packs the output layer and loads the compiled loops before anything is timed.
        with torch.inference_mode():
            runner.model.compute_logits(torch.zeros(1, self.model_config.get_hidden_size()))
        if runner.adaptive_verification is not None:
            runner.drafts_short_blocks = allow_short_blocks(runner.speculator)
            _profile_costs(runner)
        return super().compile_or_warm_up_model()
