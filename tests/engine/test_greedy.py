"""Greedy output is Hugging Face transformers', token for token."""

import os

import pytest

from adaptive.config import DEFAULT_CONFIG
from adaptive.draft import TARGET_MODEL
from tests.support import engines
from tests.support.tiny_models import dspark

QUESTIONS = [
    "Write a Python function that adds up a list of numbers.",
    "A farm has 12 cows and buys 30 more. How many cows has it now? Think step by step.",
    "Explain in detail why the sky is blue, and why sunsets are red, for a reader who knows no physics at all.",
    "Count from one to thirty.",
]
SYSTEM = {"role": "system", "content": "You are a helpful assistant. Answer fully, and in plain words. " * 3}
TINY_PROMPTS = [[1, 2, 3], [4, 4, 0, 7, 2] * 9, [5], [6, 1] * 4]


def run_under_memory_pressure():
    os.environ["ADAPTIVE_CPU_THREADS"] = "2"
    llm = engines.start(
        TARGET_MODEL,
        DEFAULT_CONFIG.speculation,
        max_num_batched_tokens=48,
        max_model_len=160,
        num_gpu_blocks_override=10,
    )
    llm.collective_rpc(engines.set_costs, args=([(tokens, 10.0 + tokens) for tokens in range(1, 49)],))
    chats = [[SYSTEM, {"role": "user", "content": question}] for question in QUESTIONS]
    prompts = llm.get_tokenizer().apply_chat_template(chats, add_generation_prompt=True, return_dict=False)
    outputs = engines.generate(llm, prompts, max_tokens=64)
    return prompts, outputs, engines.counters(llm), llm.llm_engine.vllm_config.scheduler_config.async_scheduling


def test_with_prefix_caching_chunked_prefill_and_preemption():
    prompts, outputs, counters, is_async = engines.isolated(run_under_memory_pressure)
    engines.assert_greedy(TARGET_MODEL, prompts, outputs)
    assert is_async
    assert max(map(len, prompts)) > 48
    assert counters["num_preemptions"] > 0
    assert counters["prefix_cache_hits"] > 0
    assert counters["spec_decode_num_verified_tokens"] < counters["spec_decode_num_draft_tokens"]
    assert counters["spec_decode_num_accepted_tokens"] > 0.5 * counters["spec_decode_num_drafts"]


def run_moe(model, draft, ranks):
    if ranks == 2:
        os.environ["ADAPTIVE_CPU_THREADS"] = "2"  # Ranks are forked, and a thread pool made before that would hang.
    speculation = dspark(draft)
    llm = engines.start(model, speculation, tensor_parallel_size=ranks, enable_expert_parallel=ranks > 1)
    llm.collective_rpc(engines.set_costs, args=([(tokens, 10.0 + tokens) for tokens in range(1, 129)],))
    outputs, counters = engines.generate(llm, TINY_PROMPTS), engines.counters(llm)
    llm.llm_engine.engine_core.shutdown()
    return outputs, counters


@pytest.mark.parametrize("ranks", [2, pytest.param(8, marks=pytest.mark.tp8)])
def test_expert_parallelism_gives_the_tokens_of_one_rank(tiny_moe, tiny_draft, ranks):
    alone, _ = engines.isolated(run_moe, tiny_moe, tiny_draft, 1)
    together, counters = engines.isolated(run_moe, tiny_moe, tiny_draft, ranks)
    engines.assert_greedy(tiny_moe, TINY_PROMPTS, alone)
    assert together == alone
    assert 0 < counters["spec_decode_num_accepted_tokens"] < counters["spec_decode_num_verified_tokens"]
    assert counters["spec_decode_num_verified_tokens"] < counters["spec_decode_num_draft_tokens"]


def run_to_the_length_limit(model, draft):
    llm = engines.start(model, dspark(draft, enable_adaptive_verification=False), max_model_len=64)
    return engines.generate(llm, TINY_PROMPTS, max_tokens=None)


def test_requests_that_end_at_the_length_limit(tiny_target, tiny_draft):
    outputs = engines.isolated(run_to_the_length_limit, tiny_target, tiny_draft)
    engines.assert_greedy(tiny_target, TINY_PROMPTS, outputs)
    assert [len(prompt + output) for prompt, output in zip(TINY_PROMPTS, outputs, strict=True)] == [64] * 4
