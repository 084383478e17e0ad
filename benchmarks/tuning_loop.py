"""CPU: a spoiled head is refitted live, and a captured profile is put to the test. Each is judged on other prompts."""

import asyncio
import json
import os
import statistics
import time

import numpy as np
import typer

from adaptive.artifacts.head import Head
from adaptive.bench.live import Arm, Sweep, measure
from adaptive.bench.load import Load, Workload
from adaptive.bench.sampling import sample_fleet
from adaptive.config import DEFAULT_CONFIG
from adaptive.draft import TARGET_MODEL
from benchmarks.common import PromptFiles, mixed_prompts, serving, target
from benchmarks.cpu_step import ENGINE, tokenized
from tests.support import engines

STREAMS = 8


def under_load(server, prompts, work, streams=32):
    async def run():
        async with Load(server.url, Workload(prompts, max_tokens=128), seed=0).running(streams, None, 0):
            return await asyncio.to_thread(work)

    return asyncio.run(run())


def speeds(server, prompts, setups, rounds=3):
    """Tokens a second after each of `setups`, in turn, on the same text."""
    samples = [[] for _ in setups]
    for seed in range(rounds):
        goal = None
        for own, setup in zip(samples, setups, strict=True):
            setup()
            load = Load(server.url, Workload(prompts), seed)
            own.append(asyncio.run(measure(Arm("", server.admin), load, STREAMS, Sweep([], seconds=4), goal)))
            goal = goal or load.tokens
    return [sum(s.tokens for s in own) / sum(s.seconds for s in own) for own in samples]


def refit(server, seen, unseen, seconds):
    def use(head):
        return lambda: server.run("rollout", "start", "--head", head, "--policy", "stock", "--now")

    tensors = Head.read(server.admin.artifact("GET", "head", "checkpoint").content).tensors
    spoiled = Head({**tensors, "weight": np.random.default_rng(0).permutation(tensors["weight"], axis=1)})
    server.admin.artifact("PUT", "head", "spoiled", spoiled.to_bytes())
    server.run("rollout", "start", "--head", "spoiled", "--now")
    print(
        under_load(server, seen, lambda: server.run("head", "fit", "--name", "refit", "--seconds", seconds), 16)[
            "before"
        ]
    )
    shipped, refitted, spoilt = speeds(server, unseen, [use("checkpoint"), use("refit"), use("spoiled")])
    print(f"under stock: shipped {shipped:.1f}, refitted {refitted:.1f}, spoiled {spoilt:.1f} tokens/s")
    target("refitted over shipped", refitted / shipped, at_least=0.97)
    heads = under_load(
        server, unseen, lambda: server.run("head", "eval", "checkpoint", "refit", "--seconds", seconds), 16
    )["heads"]
    print({name: scores["all"] for name, scores in heads.items()})
    target("AUC lost", heads["checkpoint"]["all"]["auc"] - heads["refit"]["all"]["auc"], at_most=0.02)
    target("calibration error", heads["refit"]["all"]["calibration_error"], at_most=0.02)
    server.run("rollout", "start", "--head", "checkpoint", "--policy", "learned", "--now")


def specialise(server, prompts, seconds):
    fit = under_load(server, prompts, lambda: server.run("head", "fit", "--name", "special", "--seconds", seconds), 16)
    print(f"from the shipped head, on one file's prompts: {fit['before']} to {fit['after']}")
    target("Brier score, after over before", fit["after"]["brier"] / fit["before"]["brier"], at_most=1)


def on_a_fresh_engine(profile, chats):
    """Step errors of both profiles, the speed of the first requests, and what the tap costs."""
    llm = engines.start(TARGET_MODEL, DEFAULT_CONFIG.speculation, **ENGINE, enable_prefix_caching=False)
    llm.collective_rpc("adaptive_attach")
    startup = json.dumps(llm.collective_rpc("adaptive_profile", args=(True,))[0]).encode()
    costs = {"captured": engines.stage(llm, "profile", profile), "start-up": engines.stage(llm, "profile", startup)}
    prompts = tokenized(llm, chats)

    def run(streams, length=48):
        began = time.perf_counter()
        engines.generate(llm, prompts[:streams], max_tokens=length)
        return time.perf_counter() - began

    engines.steer(llm, "learned", cost=costs["captured"], keep=list(costs.values()))
    first = run(STREAMS, 128)
    errors = {}
    for name, cost in costs.items():
        engines.steer(llm, "learned", cost=cost, keep=list(costs.values()))
        engines.drain(llm)
        for streams in (1, 3, 6, 12, 24):
            run(streams)
        steps = engines.drain(llm)[0].steps
        errors[name] = np.median(np.abs(steps["predicted_ms"] / (steps["verify_ms"] + steps["draft_ms"]) - 1))
    print(errors)
    target("the captured profile's median error", errors["captured"], at_most=0.1)
    target("over the start-up table's", errors["captured"] / errors["start-up"], at_most=0.5)
    engines.steer(llm, "learned")
    target("first requests over warmed-up speed", run(STREAMS, 128) / first, at_least=0.97)


def sampling_cost(server, prompts):
    """Windows with sampling on and off take turns under one load, at a fixed K so that the work is the same."""

    def step_ms(is_on):
        counted = [server.admin.request("GET", "/benchmark/counts").json()], time.perf_counter()
        list(sample_fleet(server.admin, 3, False, lambda *_: None)) if is_on else time.sleep(3)
        (before,), (after,) = counted[0][0].values(), server.admin.request("GET", "/benchmark/counts").json().values()
        return (time.perf_counter() - counted[1]) / (after["drafted_tokens"][0] - before["drafted_tokens"][0])

    async def run():
        workload = Workload(prompts, 1000, {"temperature": 0, "ignore_eos": True, "max_tokens": 1900})
        async with Load(server.url, workload, seed=0).running(STREAMS, None, 1):
            return [[await asyncio.to_thread(step_ms, is_on) for is_on in (False, True, True, False)] for _ in range(3)]

    server.run("rollout", "start", "--policy", "fixed:1", "--now")
    ratios = [(b + c) / (a + d) for a, b, c, d in asyncio.run(run())]
    target("sampling's cost, %", 100 * (statistics.median(ratios) - 1), at_most=3)


def main(files: PromptFiles = None, seconds: int = 60):
    prompts = mixed_prompts(files)
    seen, unseen = prompts[: len(prompts) // 2], prompts[len(prompts) // 2 :]
    with serving() as server:
        server.run("profile", "capture", "--name", "captured", "--sweep")
        profile = server.admin.artifact("GET", "profile", "captured").content
        refit(server, seen, unseen, seconds)
        specialise(server, mixed_prompts(files and files[:1]), seconds // 2)
        sampling_cost(server, mixed_prompts(None))
    os.environ.update(ADAPTIVE_DEVICE="cpu", TRITON_INTERPRET="1", VLLM_LOGGING_LEVEL="ERROR")
    engines.isolated(on_a_fresh_engine, profile, unseen)


if __name__ == "__main__":
    typer.run(main)
