"""Turns a replica's steps into a trial's pairs of windows."""

import math
from dataclasses import dataclass

import numpy as np

from adaptive.rollout.trial import MAX_PAIRS, Pair


@dataclass
class _Window:
    arm: int
    load: int
    user_ms: float = 0.0
    tokens: int = 0
    steps: int = 0
    binding_steps: int = 0


class Pairing:
    def __init__(self) -> None:
        self.pairs: list[Pair] = []
        self._open: dict[int, _Window] = {}

    def add(self, steps: np.ndarray) -> None:
        """`steps` are rows of the journal, in order."""
        steps = steps[steps["window"] >= 0]
        for number in np.unique(steps["window"]).tolist():
            own = steps[steps["window"] == number]
            window = self._open.setdefault(number, _Window(int(own["arm"][0]), int(own["requests"][0])))
            counted = own[own["counts"]]
            window.user_ms += float((counted["verify_ms"] + counted["draft_ms"]) @ counted["sampling"])
            window.tokens += int(counted["sampling"].sum() + counted["accepted"].sum())
            window.steps += len(counted)
            window.binding_steps += int(((counted["budget"] > 0) & (counted["budget"] < counted["offered"])).sum())
            # A pair is whole once a later window has begun.
            for first in [earlier for earlier in self._open if earlier % 2 == 0 and earlier + 1 < number]:
                self._close(self._open.pop(first), self._open.pop(first + 1, None))

    def _close(self, first: _Window, second: _Window | None) -> None:
        if second is None or not (first.tokens and second.tokens) or len(self.pairs) >= MAX_PAIRS:
            return
        baseline, candidate = (second, first) if first.arm else (first, second)
        speedup = (baseline.user_ms / baseline.tokens) / (candidate.user_ms / candidate.tokens)
        binding = (first.binding_steps + second.binding_steps) / (first.steps + second.steps)
        self.pairs.append(Pair(round(math.log(speedup), 5), baseline.load, candidate.load, round(binding, 2)))
