"""CPU: the default model beside plain `vllm serve`, by `vllm bench serve`; and ten times the load that it can run."""

import time

import numpy as np
import typer

from adaptive.bench.report import ratio
from adaptive.config import DEFAULT_CONFIG, Config
from benchmarks.common import serving, target, totals
from benchmarks.vllm_serve import vllm_bench, vllm_serve
from tests.support.servers import stopped
from tests.support.streams import Streams

LOADS = {1: (6, 32), 32: (64, 48)}  # By streams: requests, and tokens in each.


def first_tokens_inside_vllm(url):
    """The total of their seconds, and their count, from when vLLM's app takes a request to when it has the token."""
    return totals(url, "vllm:time_to_first_token_seconds_sum", "vllm:time_to_first_token_seconds_count")


def compare(ours, plain, streams, rounds):
    """Neither speculates, so the engines do the same work, and any gap is Serve's and ours."""

    def run(url, seed):
        requests, length = LOADS[streams]
        options = f"--max-concurrency {streams} --num-prompts {requests} --random-output-len {length}"
        options += f" --random-input-len 32 --ignore-eos --temperature 0 --seed {1000 * streams + seed}"
        # Or Ray's housekeeping would slow the plain server too.
        with stopped(ours.processes() if url == plain else []):
            return vllm_bench(url, DEFAULT_CONFIG.model, options)

    runs, before = {ours.url: [], plain: []}, {}
    for url in runs:
        run(url, rounds)  # To warm up.
        before[url] = first_tokens_inside_vllm(url)
    for seed in range(rounds):
        for url in list(runs)[:: (-1) ** seed]:
            runs[url].append(run(url, seed))
    speeds, medians, means = (
        np.array([[result[key] for result in own] for own in runs.values()])
        for key in ("output_throughput", "median_ttft_ms", "mean_ttft_ms")
    )
    outside = means.mean(axis=1) - [1e3 * np.divide(*(first_tokens_inside_vllm(url) - before[url])) for url in runs]
    share, delay = ratio(*speeds), ratio(np.subtract(*medians), np.ones(rounds))
    print(
        f"{streams}: {share:.3f} of {speeds[1].mean():.1f} tokens/s; {delay:.1f} ms more than {medians[1].mean():.0f}"
    )
    print(f"of the mean wait for a first token, {outside[0]:.1f} and {outside[1]:.1f} ms are outside vLLM")
    target("tokens/s over vllm serve's", share.mean, at_least=0.95)
    target("more ms to the first token", delay.mean, at_most=10)


def overload(server):
    capacity, speeds, slowest = DEFAULT_CONFIG.engine_options["max_num_seqs"], {}, 0
    request = {"prompt": "Once upon a time", "max_tokens": 48, "temperature": 0}
    for clients in (capacity, 10 * capacity):
        server.run("rollout", "start", "--policy", "off", "--now")
        with Streams(server.url, clients, request, patience=300) as streams:
            time.sleep(6)
            speeds[clients] = streams.speed(20)
            answers = [server.http.get(path) for path in ("/health", "/metrics") * 5]
            answers.append(server.admin.request("POST", "/rollouts/undo"))
            slowest = max(answer.raise_for_status().elapsed.total_seconds() for answer in answers)
        print(f"{clients} clients: {speeds[clients]:.1f} tokens/s, {dict(streams.ends)}")
    target("throughput at ten times capacity, over its peak", speeds[10 * capacity] / speeds[capacity], at_least=0.9)
    target("slowest of undo, /health and /metrics, s", slowest, at_most=2)


def main(rounds: int = 12, only: str = ""):
    if only != "overload":
        config = Config(**DEFAULT_CONFIG.model_dump(exclude={"speculation"}))
        with serving("off") as ours, vllm_serve(config) as (plain, _):
            for streams in LOADS:
                compare(ours, plain, streams, rounds)
    if only != "plain":
        with serving() as server:
            overload(server)


if __name__ == "__main__":
    typer.run(main)
