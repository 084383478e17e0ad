"""CPU: a decode step beside the model's bare matmuls, the price of top-p, and the draft's accepted length."""

import os
import statistics
import time

import typer

from adaptive.config import DEFAULT_CONFIG
from adaptive.draft import TARGET_MODEL
from benchmarks.common import PromptFiles, mixed_prompts, target
from tests.support import engines

ENGINE = {"max_model_len": 2048, "max_num_seqs": 32, "max_num_batched_tokens": 512, "kv_cache_memory_bytes": 1 << 30}
ROUNDS, STEPS = 4, 25


def matmul_ms(worker, tokens):
    import torch
    from vllm.model_executor.layers.linear import LinearBase

    model = worker.get_model()
    layers = [(m.cpu_linear, m.input_size) for m in model.modules() if isinstance(m, LinearBase)]
    layers.append((model.lm_head.cpu_linear, model.lm_head.embedding_dim))
    calls, times = [(linear, torch.randn(tokens, width)) for linear, width in layers], []
    for _ in range(STEPS):
        began = time.perf_counter()
        for linear, x in calls:
            linear(x, None, None)
        times.append(time.perf_counter() - began)
    return 1e3 * statistics.median(times)


def step_ms(llm, prompts, **sampling):
    from vllm import SamplingParams

    engine, times = llm.llm_engine, []
    parameters = SamplingParams(**{"temperature": 0, "max_tokens": STEPS + 16, "ignore_eos": True, **sampling})
    for number, prompt in enumerate(prompts):
        engine.add_request(str(number), {"prompt_token_ids": prompt}, parameters)
    while engine.has_unfinished_requests():
        began = time.perf_counter()
        if len(engine.step()) == len(prompts):
            times.append(time.perf_counter() - began)
    return 1e3 * statistics.median(times)


def tokenized(llm, chats):
    return llm.get_tokenizer().apply_chat_template(chats, add_generation_prompt=True, return_dict=False)


def steps(chats):
    llm = engines.start(TARGET_MODEL, **ENGINE)
    for requests in (1, 16):
        prompts, rounds = tokenized(llm, chats[:requests]), []
        for _ in range(ROUNDS):
            sampled = step_ms(llm, prompts, temperature=0.8, top_p=0.95)
            rounds.append((llm.collective_rpc(matmul_ms, args=(requests,))[0], step_ms(llm, prompts), sampled))
        bare, greedy, sampled = map(statistics.median, zip(*rounds, strict=True))
        print(f"{requests} request(s): matmuls {bare:.1f} ms, greedy step {greedy:.1f} ms, top-p step {sampled:.1f} ms")
        target("step over matmuls", greedy / bare, at_most=2)
        target("top-p over greedy", sampled / greedy, at_most=1.15)


def accepted_length(chats, max_tokens, draft):
    speculation = {**DEFAULT_CONFIG.speculation, "model": draft, "enable_adaptive_verification": False}
    llm = engines.start(TARGET_MODEL, speculation, **ENGINE)
    engines.generate(llm, tokenized(llm, chats), max_tokens=max_tokens, ignore_eos=False)
    counts = engines.counters(llm)
    length = 1 + counts["spec_decode_num_accepted_tokens"] / counts["spec_decode_num_drafts"]
    target(f"greedy accepted length on {len(chats)} prompts", length, at_least=2.1)


def main(files: PromptFiles = None, prompts: int = 72, max_tokens: int = 128, draft: str = "bundled", only: str = ""):
    os.environ.update(ADAPTIVE_DEVICE="cpu", TRITON_INTERPRET="1", VLLM_LOGGING_LEVEL="ERROR")
    chats = mixed_prompts(files)[:prompts]
    if only != "draft":
        engines.isolated(steps, chats)
    if only != "steps":
        engines.isolated(accepted_length, chats, max_tokens, draft)


if __name__ == "__main__":
    typer.run(main)
