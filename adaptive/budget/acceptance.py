"""How many drafted tokens a budget can expect to have accepted."""

import numpy as np

from adaptive.budget.calibration import Calibration, logit
from adaptive.budget.steps import Outcome

WINDOW = 256  # Recent blocks. One request's last block says little about its next; this many say enough.
POOLED = 32  # With this many requests in a step, only the budget per request matters.
BLOCKS_PER_LESSON = 8
LABELS_PER_STEP = 16  # At most, for ageing: a large batch makes the estimate sharper, not shorter-lived.


class AcceptanceModel:
    """Knows only blocks that were already verified, so a budget can't depend on the tokens that it is spent on."""

    def __init__(self, positions: int) -> None:
        self.positions = positions
        self.calibration = Calibration(positions)
        self._logits = np.zeros((0, positions), np.float32)  # Newest first.
        self._whole = self._logits  # The recent blocks that were drafted in full.
        self._waiting: list[Outcome] = []
        self._waiting_blocks, self._age = 0, 0.0
        self._curves: dict[tuple[int, int], np.ndarray] = {}
        self._survival = np.ones((1, positions))

    @property
    def is_known(self) -> bool:
        return len(self._logits) > 0

    @property
    def whole_blocks(self) -> int:
        return len(self._whole)

    def learn(self, outcome: Outcome, steps: int) -> None:
        """`outcome` stands for the last `steps` steps."""
        self._age += steps * min(2 * outcome.shape.requests, LABELS_PER_STEP)
        if len(outcome.accepted):
            self._waiting.append(outcome)
            self._waiting_blocks += len(outcome.accepted)
            if self._waiting_blocks >= BLOCKS_PER_LESSON or outcome.plan.exploring or not self.is_known:
                self._take_lesson()

    def _completed(self, outcome: Outcome) -> np.ndarray:
        """Its logits. A short block goes on as the whole one did whose start was most like it."""
        logits, length = logit(outcome.confidences), outcome.shape.length
        if length == self.positions:
            self._whole = np.concatenate([logits, self._whole])[:WINDOW]
        elif self.whole_blocks:
            own, theirs = (np.logaddexp(0, -blocks[:, :length]).sum(axis=1) for blocks in (logits, self._whole))
            logits[:, length:] = self._whole[np.abs(own[:, None] - theirs).argmin(axis=1), length:]
        return logits

    def _take_lesson(self) -> None:
        columns = zip(*((self._completed(o), o.verified, o.accepted) for o in reversed(self._waiting)), strict=True)
        logits, verified, accepted = map(np.concatenate, columns)
        self.calibration.learn(logits, verified, accepted, self._age)
        self._logits = np.concatenate([logits, self._logits])[: max(WINDOW, len(logits))]
        self._survival = self.calibration.probabilities(self._logits).cumprod(axis=1)
        self._waiting, self._waiting_blocks, self._age = [], 0, 0.0
        self._curves.clear()

    def expected(self, requests: int, length: int, budgets: np.ndarray) -> np.ndarray:
        """For each budget, the sum of that many best survivals among `requests` blocks like the recent ones."""
        blocks = len(self._survival)
        together = blocks if requests >= POOLED else min(requests, blocks)
        if (key := (together, length)) not in self._curves:
            batches = np.sort(self._survival[: blocks - blocks % together, :length].reshape(blocks // together, -1))
            self._curves[key] = np.concatenate(((0.0,), batches.sum(axis=0)[::-1].cumsum() / len(batches)))
        curve, scale = self._curves[key], together / requests
        if together == requests:
            return curve[budgets]
        return np.interp(budgets * scale, np.arange(len(curve)), curve) / scale
