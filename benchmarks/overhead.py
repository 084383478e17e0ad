"""CPU: the default model beside plain `vllm serve`, by `vllm bench serve`; and ten times the load that it can run."""

import statistics
import time

import typer

from adaptive.config import DEFAULT_CONFIG, Config
from benchmarks.common import serving, target
from benchmarks.vllm_serve import vllm_bench, vllm_serve
from tests.support.streams import Streams

LOADS = {1: (12, 32), 32: (64, 48)}  # By streams: requests, and tokens in each.


def compare(ours, rounds):
    """Neither speculates, so the engines do the same work, and any gap is Serve's and ours."""
    with vllm_serve(Config(**DEFAULT_CONFIG.model_dump(exclude={"speculation"}))) as (plain, _):
        for streams, (requests, length) in LOADS.items():
            runs = {ours.url: [], plain: []}
            for seed in range(rounds):
                options = f"--max-concurrency {streams} --num-prompts {requests} --random-output-len {length}"
                options += (
                    f" --random-input-len 32 --ignore-eos --temperature 0 --num-warmups 1 --seed {streams + seed}"
                )
                for url in list(runs)[:: (-1) ** seed]:
                    runs[url].append(vllm_bench(url, DEFAULT_CONFIG.model, options))
            (speed, plain_speed), (first, plain_first) = (
                [statistics.mean(run[key] for run in own) for own in runs.values()]
                for key in ("output_throughput", "median_ttft_ms")
            )
            print(f"{streams}: {speed:.1f} and {plain_speed:.1f} tokens/s; {first:.0f} and {plain_first:.0f} ms TTFT")
            target("tokens/s over vllm serve's", speed / plain_speed, at_least=0.95)
            target("more ms to the first token", first - plain_first, at_most=10)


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


def main(rounds: int = 2, only: str = ""):
    if only != "overload":
        with serving("off") as ours:
            compare(ours, rounds)
    if only != "plain":
        with serving() as server:
            overload(server)


if __name__ == "__main__":
    typer.run(main)
