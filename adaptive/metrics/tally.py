"""A replica's running totals of its steps, and a summary of the last few seconds."""

import time
from collections import deque
from typing import Any

import numpy as np

from adaptive.budget.calibration import calibrated, logit
from adaptive.budget.steps import labels
from adaptive.metrics.journal import Steps

BUDGET_BOUNDS = (0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096)
CONTEXT_BOUNDS = (256, 1024, 4096, 16384, 65536, 262144)
LIMITS = ("drafts", "policy", "graph_size", "logits_cap")
CONFIDENCE_BINS = 10
RECENT_SECONDS = 10
CALIBRATION_HALF_LIFE = 5000  # Labels. Over fewer, sampling noise alone would read as an error of several percent.

Totals = dict[str, Any]


def _step_totals(steps: np.ndarray, graph_limit: int) -> Totals:
    elapsed = (steps["verify_ms"] + steps["draft_ms"]) / 1e3
    offers, decoding = steps[steps["offered"] > 0], steps["tokens"] == steps["sampling"]
    made = steps["sampling"] + steps["accepted"]
    causes = {
        "drafts": offers["budget"] == offers["offered"],
        "logits_cap": offers["budget"] == offers["max_budget"],
        "graph_size": offers["tokens"] + offers["budget"] == graph_limit,
    }
    limits = np.select(list(causes.values()), [LIMITS.index(cause) for cause in causes], LIMITS.index("policy"))
    return {
        "steps": len(steps),
        "requests": steps["requests"].sum(),
        "tokens": made.sum(),
        "offered": offers["offered"].sum(),
        "budget": offers["budget"].sum(),
        "budgets": np.bincount(np.searchsorted(BUDGET_BOUNDS, offers["budget"]), minlength=len(BUDGET_BOUNDS) + 1),
        "limits": np.bincount(limits, minlength=len(LIMITS)),
        "seconds": elapsed.sum(),
        "drafter_seconds": steps["draft_ms"].sum() / 1e3,
        "predicted_seconds": steps["predicted_ms"].sum() / 1e3,
        "error_seconds": np.abs(steps["predicted_ms"] / 1e3 - elapsed).sum(),
        "not_drafting_seconds": elapsed[steps["drafted"] == 0].sum(),
        "decode_seconds": elapsed[decoding].sum(),
        "plain_seconds": (steps["plain_ms"] / 1e3 * made / np.maximum(steps["sampling"], 1))[decoding].sum(),
    }


def _block_totals(drained: Steps, calibration: np.ndarray) -> Totals:
    positions = drained.confidences.shape[1]
    judged, passed = labels(drained.verified, drained.accepted, positions)
    head = np.clip(drained.confidences, 0, 1)
    contexts = np.searchsorted(CONTEXT_BOUNDS, drained.context)
    offering = drained.steps["offering"]
    block_lengths = drained.steps["offered"] // np.maximum(offering, 1)
    totals = {
        "drafted": offering @ (np.arange(positions) < block_lengths[:, None]),
        "judged": judged.sum(axis=0),
        "passed": passed.sum(axis=0),
        "context_judged": np.bincount(contexts, judged.sum(axis=1), len(CONTEXT_BOUNDS) + 1),
        "context_passed": np.bincount(contexts, drained.accepted, len(CONTEXT_BOUNDS) + 1),
    }
    for source, predicted in (("head", head), ("calibrated", calibrated(logit(head), calibration))):
        bins = np.minimum(predicted[judged] * CONFIDENCE_BINS, CONFIDENCE_BINS - 1).astype(int)
        totals[f"{source}_expected"] = (predicted * judged).sum(axis=0, dtype=float)
        totals[f"{source}_excess"] = np.bincount(bins, passed[judged] - predicted[judged], CONFIDENCE_BINS)
    return totals


def _share(part: Any, whole: Any) -> float | None:
    return float(part / whole) if whole else None


class Tally:
    def __init__(self, positions: int, graph_limit: int) -> None:
        self._positions, self._graph_limit = positions, graph_limit
        # As of the drain before, so that the calibration is scored on labels that it had not yet seen.
        self._calibration = np.repeat([[1.0], [0.0]], positions, axis=1)
        self.totals = self._zero = self._totals_of(Steps.empty(positions))
        self.faults: dict[str, int] = {}
        self._earlier: deque[tuple[float, Totals]] = deque([(time.monotonic(), self.totals)])
        self._labels, self._excess = 0.0, {source: np.zeros(CONFIDENCE_BINS) for source in ("head", "calibrated")}

    def _totals_of(self, drained: Steps) -> Totals:
        return _step_totals(drained.steps, self._graph_limit) | _block_totals(drained, self._calibration)

    def add(self, drained: Steps, calibration: list[list[float]], faults: dict[str, int]) -> None:
        added = self._totals_of(drained) if len(drained.steps) else self._zero
        self.totals = {name: total + added[name] for name, total in self.totals.items()}
        self._calibration, self.faults = np.array(calibration), faults
        kept = 0.5 ** (added["judged"].sum() / CALIBRATION_HALF_LIFE)
        self._labels = self._labels * kept + added["judged"].sum()
        self._excess = {source: excess * kept + added[f"{source}_excess"] for source, excess in self._excess.items()}
        self._earlier.append((time.monotonic(), self.totals))
        while self._earlier[1][0] < time.monotonic() - RECENT_SECONDS:
            self._earlier.popleft()

    def calibration_error(self, source: str) -> float | None:
        """The expected calibration error, over equal bins of confidence."""
        return _share(np.abs(self._excess[source]).sum(), self._labels)

    def recent(self) -> dict[str, Any]:
        (since, before), until = self._earlier[0], self._earlier[-1][0]
        new = {name: total - before[name] for name, total in self.totals.items()}
        return {
            "tokens_per_second": _share(new["tokens"], until - since),
            "requests": _share(new["requests"], new["steps"]),
            "budget": _share(new["budget"], new["budgets"].sum()),
            "budget_share": _share(new["budget"], new["offered"]),
            "acceptance_by_position": [_share(*counts) for counts in zip(new["passed"], new["judged"], strict=True)],
            "not_drafting_share": _share(new["not_drafting_seconds"], new["seconds"]),
            "gain": _share(new["plain_seconds"], new["decode_seconds"]),
            "cost_error": _share(new["error_seconds"], new["seconds"]),
            "cost_drift": _share(new["seconds"] - new["predicted_seconds"], new["predicted_seconds"]),
            "head_calibration_error": self.calibration_error("head"),
        }
