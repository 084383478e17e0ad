"""The schedule of a trial: baseline (arm 0) and candidate (arm 1) take short turns, in pairs of random order."""

import random
import time
from typing import NamedTuple

from adaptive.budget.steps import Shape

DISCARDED_STEPS = 3  # After a switch, drafts and stale confidences are still the other arm's.
# A window's noise comes mostly from acceptance, so it lasts for a number of blocks rather than for a time.
WINDOW_STEPS, WINDOW_BLOCKS = 8, 360
WARM_UP_WINDOWS = 4


class Turn(NamedTuple):
    arm: int = 0
    window: int = -1  # Windows 2n and 2n + 1 are a pair. -1 outside a trial and during its warm-up.
    counts: bool = False
    switched: bool = False


class WindowSchedule:
    def __init__(self, seed: int | None = None) -> None:
        self._random = random.Random(seed)
        self._window, self._arm = -WARM_UP_WINDOWS - 1, 0
        self._steps, self._counted_steps, self._blocks = 0, WINDOW_STEPS, WINDOW_BLOCKS
        self._deadline = 0.0

    def renew(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds

    @property
    def has_lapsed(self) -> bool:
        return time.monotonic() > self._deadline

    def turn(self, shape: Shape) -> Turn:
        before = self._arm
        if self._counted_steps >= WINDOW_STEPS and self._blocks >= WINDOW_BLOCKS:
            self._window += 1
            self._arm = 1 - self._arm if self._window % 2 else self._random.getrandbits(1)
            self._steps = self._counted_steps = self._blocks = 0
        self._steps += 1
        # A prompt's time dwarfs what the arms can change, and would drown it.
        counts = self._steps > DISCARDED_STEPS and shape.tokens == shape.sampling
        self._counted_steps += counts
        self._blocks += counts * shape.sampling
        return Turn(self._arm, max(self._window, -1), counts, self._arm != before)
