"""Keeps each user's time per token within a limit.

At a given number of streams, time per token is that number over the throughput, so the budget with the most throughput
is also the fastest for users. What is left to choose is how many streams run at once.
"""

from adaptive.budget.learned import LearnedPolicy
from adaptive.budget.steps import Outcome, Shape

MEMORY_MS = 10_000
HEADROOM = 0.97


class Pace:
    def __init__(self, max_time_per_token_ms: float, max_requests: int) -> None:
        self._target_ms, self._max_requests = max_time_per_token_ms * HEADROOM, max_requests
        self._shape: Shape | None = None
        self._user_ms = self._tokens = self._elapsed_ms = 0.0

    def learn(self, outcome: Outcome) -> None:
        elapsed = outcome.verify_ms + outcome.draft_ms
        kept, self._shape = 0.5 ** (elapsed / MEMORY_MS), outcome.shape
        self._elapsed_ms = self._elapsed_ms * kept + elapsed
        self._user_ms = self._user_ms * kept + elapsed * outcome.shape.sampling
        self._tokens = self._tokens * kept + outcome.shape.sampling + int(outcome.accepted.sum())

    def max_streams(self, learned: LearnedPolicy) -> int:
        """At least one. The model gives the trend, and measured speed its level, with prompts' time in it."""
        if (shape := self._shape) is None or not self._tokens:
            return self._max_requests

        def modelled_ms(streams: int) -> float:
            return streams / learned.best_rate(shape, streams)

        usual_streams = max(1, round(self._user_ms / self._elapsed_ms))
        correction = self._user_ms / self._tokens / modelled_ms(usual_streams)
        low, high = 1, self._max_requests
        while low < high:
            middle = (low + high + 1) // 2
            low, high = (middle, high) if modelled_ms(middle) * correction <= self._target_ms else (low, middle - 1)
        return low
