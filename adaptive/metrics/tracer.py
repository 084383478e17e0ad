"""Keeps blocks for a trace, on request and for a bounded time."""

import time
from typing import Any

from adaptive.metrics.journal import Steps

MAX_BLOCKS = 100_000


class Tracer:
    def __init__(self) -> None:
        self._until = 0.0
        self._blocks: list[tuple[int, dict[str, Any]]] = []

    def add(self, steps: Steps) -> None:
        if time.monotonic() > self._until:
            self._blocks.clear()
            return
        # A trimmed block doesn't say how much would have been accepted.
        whole = (steps.verified == steps.confidences.shape[1]).nonzero()[0][: MAX_BLOCKS - len(self._blocks)]
        confidences = steps.confidences[whole].astype(float).clip(0, 1).round(5)
        columns = steps.request[whole], confidences, steps.accepted[whole], steps.context[whole]
        for request, *values in zip(*(column.tolist() for column in columns), strict=True):
            self._blocks.append((request, dict(zip(("confidences", "accepted", "context_len"), values, strict=True))))

    def restart(self, seconds: float) -> list[dict[str, Any]]:
        """Returns the blocks so far, request by request, and keeps new ones for `seconds`."""
        blocks, self._blocks, self._until = self._blocks, [], time.monotonic() + seconds
        return [block for _, block in sorted(blocks, key=lambda numbered: numbered[0])]
