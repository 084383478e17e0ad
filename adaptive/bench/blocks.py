"""The drafted blocks that a replay draws on. Every arm gets the same ones, with the same verdicts."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from adaptive.artifacts.trace import read_trace
from adaptive.bench.scenario import Acceptance
from adaptive.budget.calibration import logit
from adaptive.budget.steps import labels

POOL = 1 << 16
SHARED_DIFFICULTY = 0.3  # The share of a logit's variance that a block's positions have in common.
LABELS_PER_BIN = 150


@dataclass(frozen=True)
class Blocks:
    confidences: np.ndarray  # [blocks, K], as the head reports them.
    probabilities: np.ndarray  # The truth.
    accepted: np.ndarray  # With the whole block verified.


def load_blocks(source: Acceptance, folder: Path, seed: int) -> Blocks:
    return _recorded(folder / source.trace) if source.trace else _generated(source, seed)


def _with_rates(deviations: np.ndarray, rates: list[float]) -> np.ndarray:
    """Logits whose mean acceptance at each position, among blocks that get that far, is that position's rate."""
    logits, reached = deviations.copy(), np.ones(len(deviations))
    for column, rate in zip(logits.T, np.clip(rates, 1e-6, 1 - 1e-6), strict=True):
        column += brentq(
            lambda shift, x, w, r: expit(x + shift) @ w / w.sum() - r, -80, 80, (column, reached, rate), 1e-4
        )
        reached = reached * expit(column) / rate
    return logits


def _generated(source: Acceptance, seed: int) -> Blocks:
    assert source.rates
    rng, shape = np.random.default_rng(seed), (POOL, len(source.rates))
    shared, own = rng.normal(size=(POOL, 1)), rng.normal(size=shape)
    deviations = source.spread * (SHARED_DIFFICULTY**0.5 * shared + (1 - SHARED_DIFFICULTY) ** 0.5 * own)
    truth = _with_rates(deviations, source.rates)
    believed = _with_rates(deviations, source.head_rates) if source.head_rates else truth
    reported = source.head_scale * believed + source.head_noise * rng.normal(size=shape)
    accepted = (rng.random(shape) < expit(truth)).cumprod(axis=1).sum(axis=1)
    return Blocks(expit(reported).astype(np.float32), expit(truth).astype(np.float32), accepted)


def _recorded(path: Path) -> Blocks:
    """A trace has no true probabilities. The acceptance among drafts of like confidence stands in for them."""
    trace = read_trace(path)
    confidences = np.array([block.confidences for block in trace], np.float32)
    accepted, positions = np.array([block.accepted for block in trace]), confidences.shape[1]
    judged, passed = labels(np.full(len(trace), positions), accepted, positions)
    logits, probabilities = logit(confidences), np.zeros_like(confidences)
    for k in np.flatnonzero(judged.any(axis=0)):
        rows = np.flatnonzero(judged[:, k])
        bins = np.array_split(rows[logits[rows, k].argsort()], max(1, len(rows) // LABELS_PER_BIN))
        rates = np.maximum.accumulate([passed[rows, k].mean() for rows in bins])
        probabilities[:, k] = np.interp(logits[:, k], [logits[rows, k].mean() for rows in bins], rates)
    return Blocks(confidences, probabilities, accepted)
