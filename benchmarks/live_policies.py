"""CPU: `learned` beside separately started servers of vLLM's own no speculation, fixed K and adaptive verification."""

import asyncio
import contextlib
import json
import tempfile
import time
from pathlib import Path

import typer

from adaptive.bench import recording
from adaptive.bench.live import Arm, Sweep, run_sweep
from adaptive.bench.load import Load, Workload
from adaptive.bench.replay import Replay
from adaptive.bench.scenario import load_scenario
from benchmarks.common import PromptFiles, mixed_prompts, serving, target

SERVERS_AT_ONCE = 3  # Beside ours, in 24 GB.
# Tokens that were used before are now all but forbidden. The draft and its head know nothing of that.
COLLAPSE = {"temperature": 0, "repetition_penalty": 50, "ignore_eos": True}


def compare(ours, others, workload, sweep):
    arms = [Arm("learned", ours.admin), *(Arm(name, server.admin) for name, server in others.items())]
    report = asyncio.run(run_sweep(arms, workload, sweep, lambda: None))
    for load in report.loads:
        speeds = report.speeds(load)
        print(
            f"{load:g}:",
            ", ".join(f"{arm} {speed:.1f} ({speeds['learned'] / speed:.3f}x)" for arm, speed in speeds.items()),
            flush=True,
        )
    return report


async def after_change(server, workload, streams):
    """Tokens a second, from 10 s after the traffic has changed."""
    load, began = Load(server.url, workload, seed=0), time.monotonic()
    async with load.running(streams, None, 0):
        await asyncio.sleep(began + 10 - time.monotonic())
        sample = await load.measure(8)
    return sample.tokens / sample.seconds


def collapse(ours, others, healthy, streams):
    collapsed = Workload(healthy.prompts, healthy.max_tokens, COLLAPSE)
    before = asyncio.run(after_change(ours, healthy, streams))
    during = asyncio.run(after_change(ours, collapsed, streams))
    after = asyncio.run(after_change(ours, healthy, streams))
    stock, off = (asyncio.run(after_change(others[name], collapsed, streams)) for name in ("stock", "off"))
    print(f"collapse at {streams}: learned {before:.1f}, {during:.1f}, {after:.1f}; stock {stock:.1f}; off {off:.1f}")
    target("in a collapse, over stock", during / stock, at_least=2)
    target("in a collapse, over no speculation", during / off, at_least=0.93)
    target("after it, over before", after / before, at_least=0.97)


def check_replay(ours, workload, report):
    with tempfile.TemporaryDirectory() as folder:
        path = asyncio.run(recording.record(ours.admin, workload, report, 40, Path(folder)))
        replayed = Replay(load_scenario(path), path).run(["learned"])
    for load in report.loads:
        live, simulated = (each.speeds(load)["learned"] for each in (report, replayed))
        target(
            f"replay's error at {load:g} ({simulated:.1f} against {live:.1f})", abs(simulated / live - 1), at_most=0.1
        )


def main(
    files: PromptFiles = None,
    baselines: str = "off,stock,fixed:1,fixed:2,fixed:3,fixed:4,fixed:5,fixed:6,fixed:7",
    concurrency: str = "1,4,16,32",
    rounds: int = 2,
    seconds: float = 5,
    collapse_at: str = "16,32",
    replay: bool = True,
):
    workload, names = Workload(mixed_prompts(files)), baselines.split(",")
    sweep = Sweep(json.loads(f"[{concurrency}]"), rounds=rounds, seconds=seconds)
    ratios = {load: {} for load in sweep.loads}
    with serving() as ours:
        asyncio.run(run_sweep([Arm("warm-up", ours.admin)], workload, Sweep(sweep.loads, rounds=1), lambda: None))
        for first in range(0, len(names), SERVERS_AT_ONCE):
            with contextlib.ExitStack() as stack:
                others = {name: stack.enter_context(serving(name)) for name in names[first : first + SERVERS_AT_ONCE]}
                report = compare(ours, others, workload, sweep)
                for load, own in ratios.items():
                    own |= {name: report.speeds(load)["learned"] / report.speeds(load)[name] for name in others}
                if first == 0 and replay:
                    check_replay(ours, workload, report)
                for streams in json.loads(f"[{collapse_at}]") if {"stock", "off"} <= others.keys() else ():
                    collapse(ours, others, workload, streams)
    for load, own in ratios.items():
        if "off" in own:
            target(f"at {load}, over no speculation", own.pop("off"), at_least=0.95)
        target(f"at {load}, over the best other ({min(own, key=own.get)})", min(own.values()), at_least=0.97)
        if load >= 16 and "stock" in own:
            target(f"at {load}, over stock", own["stock"], at_least=1.15)


if __name__ == "__main__":
    typer.run(main)
