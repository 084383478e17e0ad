"""The CPU platform's own promises."""

import ctypes
import gc
import os
import subprocess
import sys

import numpy as np
import torch

from tests.support import engines
from tests.support.servers import user_environment
from tests.support.tiny_models import dspark

OPTIONS = [
    {},
    {"temperature": 0.8, "top_k": 3, "top_p": 0.9, "min_p": 0.1, "seed": 1},
    {"presence_penalty": 1.0, "frequency_penalty": 0.5, "repetition_penalty": 1.2},
    {"logprobs": 2, "prompt_logprobs": 2},
    {"logprob_token_ids": [1, 2]},
    {"logit_bias": {1: 2.0}, "allowed_token_ids": [1, 2, 3], "min_tokens": 4, "stop_token_ids": [3]},
    {"bad_words": ["ab", "c"]},
]


def serve_every_option(model, draft):
    llm = engines.start(model, dspark(draft, draft_sample_method="probabilistic"))
    interpreted = engines.watch_interpreted_kernels()
    (tables,) = llm.collective_rpc(lambda worker: worker.model_runner.adaptive_verification.cost_tables)
    llm.collective_rpc(engines.set_costs, args=([(tokens, 10.0 + tokens) for tokens in range(1, 129)],))
    for options in OPTIONS:
        engines.generate(llm, [[1, 2, 3], [4] * 150], **options)
    return interpreted, tables, engines.counters(llm)


def test_start_up_profiles_costs_and_serving_interprets_no_kernel(tiny_target, tiny_draft):
    interpreted, (draft_ms, verify_ms), counters = engines.isolated(serve_every_option, tiny_target, tiny_draft)
    assert interpreted == set()
    assert counters["spec_decode_num_accepted_tokens"] > 0
    assert np.all(draft_ms > 0)
    assert 0.01 < verify_ms[1] < verify_ms[-1]


def threads_once_started(model):
    os.environ["ADAPTIVE_CPU_THREADS"] = "2"
    engines.generate(engines.start(model), [[4] * 50])
    return torch.get_num_threads(), ctypes.CDLL("libgomp.so.1").omp_get_max_active_levels()


def test_a_rank_keeps_its_threads_and_nests_none(tiny_target):
    assert engines.isolated(threads_once_started, tiny_target) == (2, 1)


def test_the_platform_is_no_fallback():
    script = "from adaptive.engine.cpu import activate; print(activate())"
    for device in ({}, {"ADAPTIVE_DEVICE": "cuda"}):
        assert subprocess.check_output([sys.executable, "-c", script], env=user_environment(**device)) == b"None\n"


def arrays_left_in_cycles(model, draft):
    llm = engines.start(model, dspark(draft, enable_adaptive_verification=False))
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    engines.generate(llm, [[1, 2, 3], [4]], temperature=0.8, top_p=0.9, presence_penalty=1, logprobs=2)
    gc.collect()
    return [type(held).__name__ for held in gc.get_referents(*gc.garbage) if type(held) in (np.ndarray, torch.Tensor)]


def test_a_step_frees_its_arrays_without_the_garbage_collector(tiny_target, tiny_draft):
    assert engines.isolated(arrays_left_in_cycles, tiny_target, tiny_draft) == []
