"""Real engines for tests. Each has a process of its own, forked from one that has already imported vLLM."""

import functools
import hashlib
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest

from adaptive.config import Config
from adaptive.metrics.journal import Steps

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        "vllm.entrypoints.llm",
        "vllm.model_executor.models.qwen3_dspark",
        "vllm.model_executor.layers.quantization.compressed_tensors.compressed_tensors",  # Every config asks for it.
        "adaptive.engine.cpu.preload",
    ]
)


def _call_and_flush(function, *args, **kwargs):
    try:
        return function(*args, **kwargs)
    finally:
        sys.stdout.flush()  # The process is killed next, and benchmarks print their figures in it.


def isolated(function, *args, **kwargs):
    with ProcessPoolExecutor(1, _FORKS) as pool:
        try:
            return pool.submit(_call_and_flush, function, *args, **kwargs).result()
        finally:
            pool.kill_workers()  # vLLM takes as long to tidy up as to start.


def start(model, speculation=None, **engine):
    """vLLM's offline engine, with the options that a replica would have. Call it under `isolated`."""
    os.environ.update(VLLM_ENABLE_V1_MULTIPROCESSING="0", VLLM_ALLOW_INSECURE_SERIALIZATION="1")
    from vllm import LLM

    small = {"max_model_len": 256, "max_num_batched_tokens": 128, "max_num_seqs": 8, "kv_cache_memory_bytes": 1 << 26}
    config = Config(model=model, device="cpu", speculation=speculation, engine=small | engine)
    return LLM(**config.engine_options, disable_log_stats=False)


def generate(llm, prompts, **sampling):
    from vllm import SamplingParams

    parameters = SamplingParams(**{"temperature": 0, "max_tokens": 32, "ignore_eos": True, **sampling})
    outputs = llm.generate([{"prompt_token_ids": prompt} for prompt in prompts], parameters, use_tqdm=False)
    return [list(output.outputs[0].token_ids) for output in outputs]


def counters(llm):
    return {metric.name.removeprefix("vllm:"): metric.value for metric in llm.get_metrics() if hasattr(metric, "value")}


def set_costs(worker, verify_curve):
    """Makes the budget independent of this machine's speed."""
    manager = worker.model_runner.adaptive_verification
    manager._cudagraph_limit = 0
    manager.set_cost_curves([(1, 0.0)], verify_curve)


@functools.cache
def _reference(model):
    import torch
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32).requires_grad_(False)


def reference_logits(model, prompt, output):
    """Hugging Face transformers' logits for each token of `output`."""
    import torch

    return _reference(model)(torch.tensor([prompt + output])).logits[0, len(prompt) - 1 : -1]


def assert_greedy(model, prompts, outputs):
    """Each token is the one that transformers picks, or ties with it to float precision."""
    for prompt, output in zip(prompts, outputs, strict=True):
        logits = reference_logits(model, prompt, output)
        assert logits[range(len(output)), output].tolist() == pytest.approx(logits.amax(-1).tolist(), abs=2e-4)


def steer(llm, *policies, keep=(), **artifacts):
    """One policy, or two for a trial. `artifacts` are the last one's `head` and `cost`."""
    revisions = [{"policy": policy} for policy in policies]
    revisions[-1] |= artifacts
    llm.collective_rpc("adaptive_run", args=(revisions, [*keep, *artifacts.values()], 600))


def stage(llm, kind, content):
    digest = hashlib.sha256(content).hexdigest()
    assert set(llm.collective_rpc("adaptive_stage", args=(kind, digest, content))) == {None}
    return digest


def drain(llm):
    drained = llm.collective_rpc("adaptive_drain")[0]
    return Steps.unpack(drained, len(drained["calibration"][0])), drained["faults"]


def watch_interpreted_kernels():
    """The set fills with the names of the kernels that Triton's interpreter runs from now on."""
    from triton.runtime.interpreter import GridExecutor

    interpreted, launch = set(), GridExecutor.__call__

    def recording(self, *args, **kwargs):
        interpreted.add(self.fn.__name__)
        return launch(self, *args, **kwargs)

    GridExecutor.__call__ = recording
    return interpreted
