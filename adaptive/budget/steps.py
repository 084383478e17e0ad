"""What a policy is told before a step, what it decides, and what it learns afterwards."""

from typing import NamedTuple

import numpy as np

# Of a drafted token that is sampled for fitting a head.
SAMPLE_COLUMNS = {"features": "u2", "position": "i2", "judged": "?", "passed": "?", "request": "i8"}


class Shape(NamedTuple):
    """A step before any draft is added to it."""

    requests: int
    sampling: int  # Requests that yield a token: all but those in the middle of a prompt.
    tokens: int
    context: int  # Cached tokens, over all requests.
    offering: int = 0  # Requests that have drafts.
    max_budget: int = 0  # Their drafts, or as many as the sampler can take.
    length: int = 0  # The most drafts that one of them has.

    def decoding(self, requests: int, length: int) -> "Shape":
        """A step with no prompt in it, at this one's context length."""
        context = self.context * requests // self.requests
        return Shape(requests, requests, requests, context, requests, requests * length, length)


class Plan(NamedTuple):
    budget: int | None  # None leaves it to vLLM's own rule.
    drafts: int  # For each request, for the next step. 0 skips the drafter.
    exploring: bool = False


class Outcome(NamedTuple):
    """A finished step. The arrays have a row for each request that had drafts."""

    shape: Shape
    plan: Plan
    verify_ms: float  # From the end of the step before, so scheduling and sampling count.
    draft_ms: float
    confidences: np.ndarray  # [rows, K], before calibration. Those past `shape.length` mean nothing.
    verified: np.ndarray
    accepted: np.ndarray


def labels(verified: np.ndarray, accepted: np.ndarray, positions: int) -> tuple[np.ndarray, np.ndarray]:
    """Which slots got a verdict, and which were accepted. Those trimmed, or after a rejection, get none."""
    position = np.arange(positions)
    return position < np.minimum(verified, accepted + 1)[:, None], position < accepted[:, None]
