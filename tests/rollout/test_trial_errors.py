"""Simulated: how often a trial's verdict is wrong, with step-time noise recorded from the CPU engine."""

import json
from collections import Counter
from pathlib import Path

import numpy as np

from adaptive.artifacts.trace import read_trace
from adaptive.bench.scenario import BUILT_IN
from adaptive.budget.windows import DISCARDED_STEPS, WINDOW_BLOCKS, WINDOW_STEPS
from adaptive.rollout.trial import MAX_PAIRS, MIN_PAIRS, judge

TRIALS = 1000
NOISE = np.array(json.loads((Path(__file__).parents[1] / "data/cpu-step-noise.json").read_text()))
TOKENS = np.array([1 + block.accepted for block in read_trace(BUILT_IN / "smollm2-trace.jsonl")])
REQUEST_TOKENS, PROMPT_MS, MAX_LOAD = 200, 150, 32


def windows_of(speedup, seed):
    """All trials side by side, step by step. Returns each window's log time per token, load and arm."""
    rng, trial = np.random.default_rng(seed), np.arange(TRIALS)
    load, clock = rng.integers(4, 16, TRIALS), rng.uniform(0, 600, TRIALS)
    noise_at, token_at = rng.integers(len(NOISE), size=TRIALS), rng.integers(len(TOKENS), size=(TRIALS, MAX_LOAD))
    first_arms = rng.integers(2, size=(TRIALS, MAX_PAIRS + 1))
    arms = np.stack([first_arms, 1 - first_arms], axis=-1).reshape(TRIALS, -1)
    window, age, counted, blocks, arrived = np.zeros((5, TRIALS), int)
    user_ms, tokens, loads = np.zeros((3, *arms.shape))
    while window.min() < 2 * MAX_PAIRS:
        loads[trial, window] = np.where(age == 0, load, loads[trial, window])
        noise_at, age = noise_at + 1, age + 1
        ms = (28 + 4 * load) * NOISE[noise_at % len(NOISE)] / np.where(arms[trial, window], 1 + speedup, 1)
        token_at += 1  # Each stream reads on through the trace, from a place of its own.
        made = TOKENS.take(token_at, mode="wrap").cumsum(axis=1)[trial, load - 1]
        counts = (age > DISCARDED_STEPS) & (arrived == 0)
        user_ms[trial, window] += counts * ms * load
        tokens[trial, window] += counts * made
        counted, blocks = counted + counts, blocks + counts * load

        # Open loop: the rate drifts over minutes, and one arrival in twenty brings four more with it.
        seconds = (ms + PROMPT_MS * arrived) / 1e3
        clock += seconds
        arrived = rng.poisson(seconds * (0.9 + 0.5 * np.sin(clock / 60)))
        arrived += 4 * rng.binomial(arrived, 0.05)
        load = np.clip(load + arrived - rng.binomial(load, made / load / REQUEST_TOKENS), 1, MAX_LOAD)
        ends = (counted >= WINDOW_STEPS) & (blocks >= WINDOW_BLOCKS) & (window < 2 * MAX_PAIRS)
        window = window + ends
        age, counted, blocks = (np.where(ends, 0, count) for count in (age, counted, blocks))
    kept = slice(2 * MAX_PAIRS)
    return np.log(user_ms[:, kept] / tokens[:, kept]), loads[:, kept].astype(int), arms[:, kept]


def outcomes(speedup, seed):
    counts = Counter()
    for times, loads, arms in zip(*windows_of(speedup, seed), strict=True):
        columns = times[arms == 0] - times[arms == 1], loads[arms == 0], loads[arms == 1], np.ones(MAX_PAIRS)
        pairs = np.column_stack(columns)  # Each row is a Pair. Lists of them take far longer to judge.
        for looked in range(MIN_PAIRS, MAX_PAIRS + 1):
            if (outcome := judge(pairs[:looked], looked == MAX_PAIRS, False).outcome) != "inconclusive":
                break
        counts[outcome] += 1
    print(f"{speedup:+.0%}: {dict(counts)}")
    return counts


def test_identical_arms_are_rarely_called_different():
    counts = outcomes(0, seed=0)
    assert counts["better"] + counts["worse"] <= 0.05 * TRIALS


def test_a_slowdown_is_hardly_ever_promoted():
    counts = outcomes(-0.05, seed=1)
    assert counts["better"] + counts["no worse"] <= 0.01 * TRIALS


def test_a_gain_is_found():
    assert outcomes(0.05, seed=2)["better"] >= 0.9 * TRIALS
