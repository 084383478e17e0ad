"""CPU: `learned` beside separately started servers of vLLM's own no speculation, fixed K and adaptive verification."""

import asyncio
import contextlib
import json
import os
import tempfile
from pathlib import Path

import typer

from adaptive.bench import recording
from adaptive.bench.live import Arm, Sweep, run_sweep
from adaptive.bench.load import Workload
from adaptive.bench.replay import Replay
from adaptive.bench.scenario import load_scenario
from benchmarks.common import PromptFiles, mixed_prompts, serving, target
from benchmarks.turns import take_turns

SERVERS_AT_ONCE = 3  # Beside ours, in 24 GB.
CONFIDENCES = {"as the head has them": "", "all 0.9": "0.9"}


def collapse(servers, workload, streams, switch):
    """Each phase is timed over its first 10 s, so the time to adapt counts."""
    for name, confidence in CONFIDENCES.items():
        switch.write_text(confidence)
        during = take_turns(servers, workload, streams, 10)
        switch.unlink()
        target(f"in a collapse, confidences {name}, over stock", during["learned"] / during["stock"], at_least=2)
        target("over no speculation", during["learned"] / during["off"], at_least=0.93)
        after = take_turns(servers, workload, streams, 10)
        target("after it, over the better of them", after.pop("learned") / max(after.values()), at_least=0.97)


def check_replay(ours, workload, speeds, folder):
    path = asyncio.run(recording.record(ours.admin, workload, list(speeds), 30, folder))
    replayed = Replay(load_scenario(path), path).run(["learned"])
    for load, own in speeds.items():
        live, simulated = own["learned"], replayed.speeds(load)["learned"]
        target(f"replay's error at {load} ({simulated:.1f}, live {live:.1f})", abs(simulated / live - 1), at_most=0.1)


def collapsible(arm, switch):
    if arm not in ("learned", "stock"):
        return serving(arm)
    environment = {"COLLAPSE_SWITCH": str(switch)}
    return serving(arm, environment, worker_cls="benchmarks.collapsing_worker.CollapsingWorker")


def main(
    files: PromptFiles = None,
    baselines: str = "off,stock,fixed:1,fixed:2,fixed:3,fixed:4,fixed:5,fixed:6,fixed:7",
    concurrency: str = "1,4,16,32",
    seconds: float = 12,
    collapse_at: str = "16,32",
    record: Path | None = None,
):
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])  # For the collapsing worker.
    workload, names, loads = Workload(mixed_prompts(files)), baselines.split(","), json.loads(f"[{concurrency}]")
    ratios = {load: {} for load in loads}
    with tempfile.TemporaryDirectory() as folder, collapsible("learned", switch := Path(folder, "collapse")) as ours:
        warm_up = Sweep(loads, rounds=1, seconds=3)
        asyncio.run(run_sweep([Arm("warm-up", ours.admin)], Workload(mixed_prompts(None)), warm_up, lambda: None))
        for first in range(0, len(names), SERVERS_AT_ONCE):
            with contextlib.ExitStack() as stack:
                batch = names[first : first + SERVERS_AT_ONCE]
                others = {name: stack.enter_context(collapsible(name, switch)) for name in batch}
                servers = {"learned": ours, **others}
                speeds = {load: take_turns(servers, workload, load, seconds) for load in loads}
                for load, own in speeds.items():
                    ratios[load] |= {name: own["learned"] / own[name] for name in others}
                if {"stock", "off"} <= others.keys():
                    check_replay(ours, workload, speeds, record or Path(folder))
                    three = {name: servers[name] for name in ("learned", "stock", "off")}
                    for streams in json.loads(f"[{collapse_at}]"):
                        collapse(three, workload, streams, switch)
    for load, own in ratios.items():
        if "off" in own:
            target(f"at {load}, over no speculation", own.pop("off"), at_least=0.95)
        target(f"at {load}, over the best other ({min(own, key=own.get)})", min(own.values()), at_least=0.97)
        if load >= 16 and "stock" in own:
            target(f"at {load}, over stock", own["stock"], at_least=1.15)


if __name__ == "__main__":
    typer.run(main)
