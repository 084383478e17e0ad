"""Judges a trial from pairs of windows, by time per output token. It may be asked after every pair."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel
from scipy.special import ndtr, stdtrit

MIN_PAIRS, MAX_PAIRS = 10, 200
ERROR_RATE = 0.05  # Of the interval ever missing the truth, over all looks.
TIGHTEST_AT_PAIRS = 100
MARGIN = 0.02
NOTABLE_GAIN = 0.04  # While a gain this large is possible, "no worse" waits for "better".
LEAST_BINDING = 0.05


class Pair(NamedTuple):
    log_speedup: float  # Of the candidate's window over the baseline's.
    baseline_load: int  # Requests as each window began.
    candidate_load: int
    binding: float  # The share of steps in which some drafts were verified and some were not.


class Verdict(BaseModel):
    outcome: Literal["better", "no worse", "worse", "inconclusive"]
    reason: str
    windows: int
    effect: float | None = None  # The candidate's speed for each user, over the baseline's, less one.
    interval: tuple[float, float] | None = None

    def __str__(self) -> str:
        effect = "no effect measured"
        if self.effect is not None and self.interval:
            effect = f"speed {self.effect:+.1%} (95% interval {self.interval[0]:+.1%} to {self.interval[1]:+.1%})"
        return f"{self.outcome}: {effect} over {self.windows} windows; {self.reason}"


def _estimate(pairs: Sequence[Pair]) -> tuple[float, float]:
    """The log speed-up at equal load, and the half-width of its confidence sequence (Robbins' normal mixture)."""
    speedup, baseline, candidate, _ = np.array(pairs).T
    baseline, candidate = np.log(baseline), np.log(candidate)
    design = np.column_stack([np.ones(len(pairs)), candidate - baseline, candidate**2 - baseline**2])
    # If load always differs the same way, it can't be told from the arm; the little ridge makes that a wide interval.
    inverse = np.linalg.inv(design.T @ design + np.diag([0, 1e-6, 1e-6]))
    coefficients = inverse @ design.T @ speedup
    freedom = len(pairs) - 3
    error = math.sqrt(((speedup - design @ coefficients) ** 2).sum() / freedom * inverse[0, 0])
    scaled = 8 * len(pairs) / TIGHTEST_AT_PAIRS
    z = math.sqrt((1 + 1 / scaled) * math.log((1 + scaled) / ERROR_RATE**2))
    return float(coefficients[0]), float(-stdtrit(freedom, ndtr(-z)) * error)


def judge(pairs: Sequence[Pair], is_last_look: bool, only_head_differs: bool) -> Verdict:
    """Before the last look, `inconclusive` means that the trial goes on."""
    windows = 2 * len(pairs)
    if len(pairs) < MIN_PAIRS:
        reason = f"too little traffic for the {2 * MIN_PAIRS} windows that a verdict needs"
        return Verdict(outcome="inconclusive", reason=reason, windows=windows)
    mean, half_width = _estimate(pairs)
    low, effect, high = (math.expm1(min(x, 10)) for x in (mean - half_width, mean, mean + half_width))

    def verdict(outcome: Literal["better", "no worse", "worse", "inconclusive"], reason: str) -> Verdict:
        return Verdict(outcome=outcome, reason=reason, windows=windows, effect=effect, interval=(low, high))

    if high < 0 and low <= -MARGIN:
        return verdict("worse", "the whole interval is below zero")
    if only_head_differs and np.mean([pair.binding for pair in pairs]) < LEAST_BINDING:
        return verdict("inconclusive", "the budget hardly ever binds, so this traffic does not test a head")
    if low > 0:
        return verdict("better", "the whole interval is above zero")
    if low > -MARGIN and (high < NOTABLE_GAIN or is_last_look):
        return verdict("no worse", f"any loss is under the margin of {MARGIN:.0%}")
    return verdict("inconclusive", "the interval is still too wide to decide")
