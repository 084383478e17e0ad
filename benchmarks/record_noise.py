"""Records the CPU engine's step-time noise, for the simulated trials in the tests."""

import json
import os
from pathlib import Path

import numpy as np

from adaptive.config import DEFAULT_CONFIG
from adaptive.draft import TARGET_MODEL
from benchmarks.common import mixed_prompts
from benchmarks.cpu_step import ENGINE, tokenized
from tests.support import engines


def record():
    """Each step's time over a straight line in its context, at 8 requests and one draft each."""
    llm = engines.start(TARGET_MODEL, DEFAULT_CONFIG.speculation, **ENGINE)
    llm.collective_rpc("adaptive_attach")
    engines.steer(llm, "fixed:1")
    engines.generate(llm, tokenized(llm, mixed_prompts(None)[:8]), max_tokens=1000)
    steps = engines.drain(llm)[0].steps
    steps = steps[(steps["tokens"] == 8) & (steps["budget"] == 8)]
    times = steps["verify_ms"] + steps["draft_ms"]
    return times / np.polyval(np.polyfit(steps["context"], times, 1), steps["context"])


if __name__ == "__main__":
    os.environ.update(ADAPTIVE_DEVICE="cpu", TRITON_INTERPRET="1", VLLM_LOGGING_LEVEL="ERROR")
    noise = engines.isolated(record)
    (Path(__file__).parents[1] / "tests/data/cpu-step-noise.json").write_text(
        json.dumps(noise.round(3).tolist()) + "\n"
    )
    print(f"{len(noise)} steps, with a standard deviation of {noise.std():.1%}")
