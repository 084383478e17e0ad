"""CPU: `learned` beside separately started servers of vLLM's own no speculation, fixed K and adaptive verification."""

import asyncio
import functools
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

COLLAPSED_CONFIDENCES = {"the head's own": "", "all 0.9": "0.9"}
IN_A_COLLAPSE = {"stock": 2, "off": 0.93}


def ratio(ours, other, workload, streams, seconds):
    speeds = take_turns({"learned": ours, "other": other}, workload, streams, seconds)
    return speeds["learned"] / speeds["other"]


def collapse(name, compare, switch):
    """Each phase is timed over its first 10 s, so the time to adapt counts."""
    for confidences, content in COLLAPSED_CONFIDENCES.items():
        switch.write_text(content)
        target(f"over {name} in a collapse, with {confidences}", compare(10), at_least=IN_A_COLLAPSE[name])
    switch.unlink()
    target(f"over {name} just after it", compare(10), at_least=0.97)


def check_replay(ours, workload, loads, seconds, folder):
    live = {load: take_turns({"learned": ours}, workload, load, seconds)["learned"] for load in loads}
    path = asyncio.run(recording.record(ours.admin, workload, loads, 30, folder))
    replayed = Replay(load_scenario(path), path).run(["learned"])
    for load, speed in live.items():
        simulated = replayed.speeds(load)["learned"]
        target(f"replay's error at {load} ({simulated:.1f}, live {speed:.1f})", abs(simulated / speed - 1), at_most=0.1)


def collapsible(arm, switch):
    if arm not in ("learned", "stock"):
        return serving(arm)
    return serving(arm, {"COLLAPSE_SWITCH": str(switch)}, worker_cls="benchmarks.collapsing_worker.CollapsingWorker")


def main(
    files: PromptFiles = None,
    baselines: str = "off,stock,fixed:1,fixed:2,fixed:3,fixed:4,fixed:5,fixed:6,fixed:7",
    concurrency: str = "1,4,16,32",
    seconds: float = 12,
    collapse_at: str = "16,32",
    replay: bool = True,
):
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])  # For the collapsing worker.
    workload, loads = Workload(mixed_prompts(files)), json.loads(f"[{concurrency}]")
    with tempfile.TemporaryDirectory() as folder, collapsible("learned", switch := Path(folder, "collapse")) as ours:
        warm_up = Sweep(loads, rounds=1, seconds=3)
        asyncio.run(run_sweep([Arm("warm-up", ours.admin)], Workload(mixed_prompts(None)), warm_up, lambda: None))
        for name in filter(None, baselines.split(",")):
            with collapsible(name, switch) as other:
                for load in loads:
                    least = 0.95 if name == "off" else 1.15 if name == "stock" and load >= 16 else 0.97
                    target(f"over {name} at {load}", ratio(ours, other, workload, load, seconds), at_least=least)
                for streams in json.loads(f"[{collapse_at}]") if name in IN_A_COLLAPSE else ():
                    collapse(name, functools.partial(ratio, ours, other, workload, streams), switch)
        if replay:
            check_replay(ours, workload, loads, seconds, Path(folder))


if __name__ == "__main__":
    typer.run(main)
