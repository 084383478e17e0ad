"""Simulated: fits a scenario to the plain and fixed-K arms of a published sweep, and predicts its adaptive arm.

The sweep is DeepSeek-V4-Pro on 8 B300, read off figure 3 of the vLLM blog post of 2026-08-14.
"""

from pathlib import Path

import numpy as np
import typer
import yaml
from scipy.optimize import least_squares

from adaptive.bench.replay import Replay
from adaptive.bench.scenario import Scenario
from benchmarks.common import target

CONCURRENCY = np.array([1, 16, 32, 64, 128, 256])
TOKENS_PER_SECOND = {
    0: [101, 1124, 1664, 2774, 4406, 6323],
    1: [153, 1408, 2384, 3864, 5912, 8619],
    3: [231, 1906, 3112, 4856, 7402, 9728],
    5: [251, 1939, 3071, 4931, 6846, 8766],
    6: [258, 1931, 3029, 4804, 6623, 8176],
    7: [251, 1878, 2939, 4611, 6250, 7609],
}
ADAPTIVE = [269, 2037, 3361, 5197, 7417, 9719]
SIZES = 2 ** np.arange(12)
PADDED = 8  # vLLM captures graphs of 1, 2, 4 and 8 tokens. Above that they are dense enough to interpolate.


def unpack(x):
    """Verification rises from size to size, drafting is linear in requests, and acceptance falls evenly."""
    *rises, draft_ms, draft_per_request, first_rate, last_rate = x
    return np.cumsum(rises), draft_ms + draft_per_request * CONCURRENCY, np.linspace(first_rate, last_rate, 7)


def errors(x):
    verify, draft, rates = unpack(x)
    fits = []
    for k, published in TOKENS_PER_SECOND.items():
        tokens = CONCURRENCY * (k + 1)
        step_ms = np.interp(
            np.where(tokens <= PADDED, SIZES[SIZES.searchsorted(tokens)], tokens), SIZES, verify
        ) + draft * (k > 0)
        fits.append(np.log(1e3 * CONCURRENCY * (1 + rates[:k].cumprod().sum()) / step_ms / published))
    return np.concatenate([*fits, 0.05 * np.diff(np.log(verify), 2)])


def main(write: Path | None = None):
    start = [10, *[1] * 11, 1, 0.02, 0.75, 0.7]
    verify, draft, rates = unpack(least_squares(errors, start, bounds=(0, [np.inf] * 14 + [1, 1])).x)
    scenario = {
        "description": "DeepSeek-V4-Pro on 8 B300, fitted by benchmarks/fit_sweep.py to the vLLM blog's sweep.",
        "costs": {
            "cudagraph_limit": PADDED,
            "verify_curve": [[size, round(ms, 2)] for size, ms in zip(SIZES.tolist(), verify.tolist(), strict=True)],
            "draft_curve": [
                [size, round(ms, 2)] for size, ms in zip(CONCURRENCY.tolist(), draft.tolist(), strict=True)
            ],
        },
        "acceptance": {"rates": rates.round(3).tolist()},
        "max_logits": 2076,
        "concurrency": CONCURRENCY.tolist(),
    }
    if write:
        write.write_text(yaml.safe_dump(scenario, sort_keys=False, default_flow_style=None, width=116))
    report = Replay(Scenario(**scenario), Path("fitted")).run(["stock", "learned"])
    for concurrency, published in zip(CONCURRENCY.tolist(), ADAPTIVE, strict=True):
        speeds = report.speeds(concurrency)
        print(f"{concurrency}: published {published}, stock {speeds['stock']:.0f}, learned {speeds['learned']:.0f}")
        target("error", abs(speeds["stock"] / published - 1), at_most=0.1)


if __name__ == "__main__":
    typer.run(main)
