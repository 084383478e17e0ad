"""The worker's record of recent steps, and its form on the way to the replica: plain values and bytes."""

from collections import Counter, deque
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from adaptive.budget.steps import Outcome
from adaptive.budget.windows import Turn

MAX_STEPS = 4096  # The replica drains about once a second. If it stops, the oldest steps go.

STEP = np.dtype(
    [(name, "i8") for name in ("requests", "sampling", "tokens", "context", "offering", "max_budget", "length")]
    + [("budget", "i8"), ("drafted", "i8"), ("exploring", "?")]
    + [("arm", "i1"), ("window", "i8"), ("counts", "?"), ("switched", "?")]
    + [("offered", "i8"), ("blocks", "i8"), ("accepted", "i8")]
    + [(name, "f8") for name in ("verify_ms", "draft_ms", "predicted_ms", "plain_ms")]
)
BLOCK_COLUMNS = {"confidences": "f4", "verified": "i4", "accepted": "i4", "context": "i4", "request": "i8"}


@dataclass(frozen=True)
class Steps:
    """Drained steps. Each owns the next `blocks` rows of the other arrays."""

    steps: np.ndarray
    confidences: np.ndarray
    verified: np.ndarray
    accepted: np.ndarray
    context: np.ndarray
    request: np.ndarray

    @classmethod
    def unpack(cls, drained: dict[str, Any], positions: int) -> Self:
        columns = {name: np.frombuffer(drained[name], dtype) for name, dtype in BLOCK_COLUMNS.items()}
        columns["confidences"] = columns["confidences"].reshape(-1, positions)
        return cls(np.frombuffer(drained["steps"], STEP), **columns)

    @classmethod
    def empty(cls, positions: int) -> Self:
        return cls.unpack(Journal().drain(), positions)


class Journal:
    def __init__(self) -> None:
        self._entries: deque[tuple[tuple[Any, ...], tuple[np.ndarray, ...]]] = deque(maxlen=MAX_STEPS)
        self.faults: Counter[str] = Counter()

    def add(
        self,
        outcome: Outcome,
        turn: Turn,
        offered: int,
        predictions: tuple[float, float],
        contexts: np.ndarray,
        requests: np.ndarray,
    ) -> None:
        counts = offered, len(contexts), 0
        step = *outcome.shape, *outcome.plan, *turn, *counts, outcome.verify_ms, outcome.draft_ms, *predictions
        self._entries.append((step, (outcome.confidences, outcome.verified, outcome.accepted, contexts, requests)))

    def drain(self) -> dict[str, Any]:
        steps = np.array([step for step, _ in self._entries], STEP)
        by_column = zip(*(blocks for _, blocks in self._entries), strict=True)
        columns = {name: np.zeros(0, dtype) for name, dtype in BLOCK_COLUMNS.items()}
        for (name, dtype), parts in zip(BLOCK_COLUMNS.items(), by_column, strict=False):
            columns[name] = np.concatenate(parts).astype(dtype, copy=False)
        running = np.concatenate(((0,), columns["accepted"].cumsum()))
        steps["accepted"] = np.diff(running[steps["blocks"].cumsum()], prepend=0)
        self._entries.clear()
        arrays = {"steps": steps, **columns}
        return {**{name: array.tobytes() for name, array in arrays.items()}, "faults": dict(self.faults)}
