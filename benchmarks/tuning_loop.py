"""CPU: a spoiled head is refitted live, and a captured profile is put to the test. Each is judged on other prompts."""

import asyncio
import contextlib
import itertools
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import typer

from adaptive.artifacts.head import Head
from adaptive.bench.load import Load, Workload
from adaptive.bench.sampling import sample_fleet
from benchmarks.common import PromptFiles, mixed_prompts, serving, target, totals
from benchmarks.turns import take_turns
from tests.support.servers import stopped

STREAMS = 8


def under_load(server, prompts, work, streams=STREAMS):
    async def run():
        async with Load(server.url, Workload(prompts, max_tokens=128), seed=0).running(streams, None, 0):
            return await asyncio.to_thread(work)

    return asyncio.run(run())


def sampled(server, prompts, seconds, *command):
    return under_load(server, prompts, lambda: server.run("head", *command, "--seconds", seconds))


def speeds_under_stock(server, prompts, heads):
    """Of one server, since starts differ, and each over that of a second, since the machine drifts."""
    speeds = []
    with serving("off") as pacer:
        for head in heads:
            server.run("rollout", "start", "--head", head, "--policy", "stock", "--now")
            own, pace = take_turns({head: server, "pacer": pacer}, Workload(prompts), STREAMS, 15).values()
            speeds.append(own / pace)
    return speeds


def refit(server, seen, unseen, seconds):
    tensors = Head.read(server.admin.artifact("GET", "head", "checkpoint").content).tensors
    spoiled = Head({**tensors, "weight": np.random.default_rng(0).permutation(tensors["weight"], axis=1)})
    server.admin.artifact("PUT", "head", "spoiled", spoiled.to_bytes())
    server.run("rollout", "start", "--head", "spoiled", "--policy", "stock", "--now")
    print(sampled(server, seen, seconds, "fit", "--name", "refit")["before"])
    shipped, spoilt, refitted = speeds_under_stock(server, unseen, ["checkpoint", "spoiled", "refit"])
    print(f"spoiled over shipped: {spoilt / shipped:.3f}")
    target("refitted over shipped", refitted / shipped, at_least=0.97)
    heads = sampled(server, unseen, seconds, "eval", "checkpoint", "refit")["heads"]
    print({name: scores["all"] for name, scores in heads.items()})
    target("AUC lost", heads["checkpoint"]["all"]["auc"] - heads["refit"]["all"]["auc"], at_most=0.02)
    target("calibration error", heads["refit"]["all"]["calibration_error"], at_most=0.02)
    server.run("rollout", "start", "--head", "checkpoint", "--policy", "learned", "--now")


def specialise(server, prompts, seconds):
    fit = sampled(server, prompts, seconds, "fit", "--name", "special")
    print(f"from the shipped head, on one file's prompts: {fit['before']} to {fit['after']}")
    target("Brier score, after over before", fit["after"]["brier"] / fit["before"]["brier"], at_most=1)


def step_errors(server, prompts):
    """The mean error of a step's predicted time, at several loads. `auto` goes on learning, so it shows the noise."""
    counters = [f"adaptive_step_{name}_total" for name in ("seconds", "error_seconds", "predicted_seconds")]
    errors, before = {"captured": [], "start-up": [], "auto": []}, totals(server.url, *counters)
    for streams in (1, 3, 6, 12, 24):
        for name, own in errors.items():
            server.run("rollout", "start", "--profile", name, "--now")
            under_load(server, prompts, lambda: time.sleep(2), streams)
            after = totals(server.url, *counters)
            (seconds, error, predicted), before = after - before, after
            own.append(error / seconds)
            print(f"{streams} streams, {name}: error {own[-1]:.3f}, predicted over measured {predicted / seconds:.3f}")
    captured, startup, learning = map(statistics.median, errors.values())
    print(f"the median error while learning: {learning:.3f}")
    target("the captured profile's median error", captured, at_most=0.1)
    target("over the start-up table's", captured / startup, at_most=0.5)


def sampling_cost(servers, prompts):
    """At a fixed K, so that the work is the same."""
    for server in servers.values():
        server.run("rollout", "start", "--policy", "fixed:1", "--now")
    is_over = threading.Event()
    chunks = sample_fleet(servers["fresh"].admin, 600, False, lambda *_: None)
    with ThreadPoolExecutor(1) as pool, contextlib.closing(chunks):
        count = pool.submit(lambda: sum(map(len, itertools.takewhile(lambda _: not is_over.is_set(), chunks))))
        speeds = take_turns(servers, Workload(prompts), STREAMS, 20)
        is_over.set()
        target(f"the cost of {count.result()} samples, %", 100 * (1 - speeds["fresh"] / speeds["warm"]), at_most=3)


def on_a_fresh_replica(warm, prompts):
    warm.run("profile", "capture", "--name", "captured", "--sweep")
    with serving() as fresh:
        fresh.admin.artifact("PUT", "profile", "captured", warm.admin.artifact("GET", "profile", "captured").content)
        fresh.run("profile", "capture", "--name", "start-up", "--startup")
        fresh.run("rollout", "start", "--profile", "captured", "--now")
        servers = {"fresh": fresh, "warm": warm}
        speeds = take_turns(servers, Workload(prompts), STREAMS, 10)
        target("first requests over warmed-up speed", speeds["fresh"] / speeds["warm"], at_least=0.97)
        with stopped(warm.processes()):  # The capture ran beside no other Ray.
            step_errors(fresh, prompts)
        sampling_cost(servers, prompts)


def main(files: PromptFiles = None, seconds: int = 150, only: str = ""):
    prompts = mixed_prompts(files)
    seen, unseen = prompts[::2], prompts[1::2]
    with serving() as server:
        if only != "profile":
            refit(server, seen, unseen, seconds)
            specialise(server, mixed_prompts(files and files[:1]), 30)
        if only != "head":
            on_a_fresh_replica(server, unseen)


if __name__ == "__main__":
    typer.run(main)
