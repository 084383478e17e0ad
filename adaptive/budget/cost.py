"""What a step costs, by its requests, tokens and context."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from adaptive.budget.curve import SHORTEST_MS, Curve, Points
from adaptive.budget.steps import Outcome, Shape

# How far each linear term might have to go before it adds a whole small step. Only their order of magnitude matters.
DOUBLING_REQUESTS, DOUBLING_CONTEXT, DOUBLING_ATTENDED, DOUBLING_TOKENS = 400, 30_000, 300_000, 200
DOUBLING_POSITIONS = 20


@dataclass(frozen=True)
class CostProfile:
    """Milliseconds. The curves are vLLM's: verification by tokens, drafting by requests. The rest adds to them."""

    verify_curve: Points
    draft_curve: Points
    cudagraph_limit: int = 0
    skip_curve: Points = ((1, 0.0),)  # By tokens: a drafter that drafts nothing still keeps its cache.
    verify_per_request: float = 0.0
    verify_per_context_token: float = 0.0
    verify_per_attended_token: float = 0.0  # The step's tokens times the mean context.
    verify_per_prompt_token: float = 0.0  # Negative as a rule, as these need no logits.
    draft_per_token: float = 0.0
    draft_per_context_token: float = 0.0
    draft_per_omitted_position: float = 0.0  # Negative as a rule.
    # If set, `draft_curve` is for blocks this long, and a shorter block costs what as many tokens in whole ones would.
    draft_block_length: int = 0
    typical_context: int = 0  # Of one request.
    # The sizes of the two curves that were timed. The rest are extrapolated.
    measured_tokens: Sequence[int] = ()
    measured_requests: Sequence[int] = ()

    def with_short_blocks(self, whole: int) -> "CostProfile":
        """For a start-up profile, which times whole blocks only: a hopeful guess, so that shorter ones get tried."""
        saving = self.draft_curve[0][1] / (whole + 1)
        return replace(self, draft_block_length=whole, draft_per_omitted_position=-saving) if whole else self

    def as_two_curves(self) -> tuple[Points, Points]:
        """The draft and verify curves that vLLM takes, with the linear terms added in at the typical context."""
        per_context_token = self.verify_per_context_token + self.draft_per_context_token
        per_request = self.verify_per_request + per_context_token * self.typical_context
        per_token = self.draft_per_token + self.verify_per_attended_token * self.typical_context
        return (
            [(requests, ms + per_request * requests) for requests, ms in self.draft_curve],
            [(tokens, ms + per_token * tokens) for tokens, ms in self.verify_curve],
        )


def _verify_terms(shape: Shape, budget: int | np.ndarray) -> tuple[Any, ...]:
    attended = (shape.tokens + budget) * shape.context / shape.requests
    return shape.requests, shape.context, attended, shape.tokens - shape.sampling


class CostModel:
    """Starts from a profile, and corrects it from live steps unless it is pinned."""

    def __init__(self, profile: CostProfile, max_requests: int, max_tokens: int, pinned: bool = False) -> None:
        self.pinned, self.graph_limit = pinned, profile.cudagraph_limit
        self.block_length, self._typical_context = profile.draft_block_length, float(profile.typical_context)
        verify_ms, draft_ms = profile.verify_curve[0][1], profile.draft_curve[0][1]
        self._verify = Curve(
            profile.verify_curve,
            profile.cudagraph_limit,
            max_tokens,
            (
                profile.verify_per_request,
                profile.verify_per_context_token,
                profile.verify_per_attended_token,
                profile.verify_per_prompt_token,
            ),
            [verify_ms / size for size in (DOUBLING_REQUESTS, DOUBLING_CONTEXT, DOUBLING_ATTENDED, DOUBLING_TOKENS)],
        )
        self._draft = Curve(
            profile.draft_curve,
            0,
            max_requests,
            (profile.draft_per_token, profile.draft_per_context_token, profile.draft_per_omitted_position),
            (draft_ms / DOUBLING_TOKENS, draft_ms / DOUBLING_CONTEXT, draft_ms / DOUBLING_POSITIONS),
            least_error_ms=verify_ms / 20,
        )
        self._skip = Curve(profile.skip_curve, 0, max_tokens, least_error_ms=max(draft_ms, verify_ms / 20))

    def verify_ms(self, shape: Shape, budget: int) -> float:
        return self._verify.predict(shape.tokens + budget, _verify_terms(shape, budget))

    def _draft_point(self, shape: Shape, budget: int, drafts: int) -> tuple[float, tuple[float, ...]]:
        whole = max(self.block_length, drafts)
        return shape.requests * drafts / whole, (shape.tokens + budget, shape.context, whole - drafts)

    def drafter_ms(self, shape: Shape, budget: int, drafts: int) -> float:
        if drafts:
            return self._draft.predict(*self._draft_point(shape, budget, drafts))
        return self._skip.predict(shape.tokens + budget)

    def step_ms(self, shape: Shape, budget: int, drafts: int) -> float:
        return self.verify_ms(shape, budget) + self.drafter_ms(shape, budget, drafts)

    def options(self, shape: Shape, drafts: int) -> tuple[np.ndarray, np.ndarray]:
        """The budgets worth comparing, from 0 up, and the time of a step that verifies each and then drafts."""
        sizes, times = self._verify.between(shape.tokens, shape.tokens + shape.max_budget)
        budgets = sizes - shape.tokens
        attention = self._verify.coefficients.item(2) * shape.context / shape.requests
        fixed = self._verify.linear(_verify_terms(shape, 0)) + self.drafter_ms(shape, 0, drafts)
        times += budgets * (attention + self._draft.coefficients.item(0)) + fixed
        # Monotone by lowering, not by raising as vLLM does: one slow size then doesn't spoil all those above it.
        return budgets, np.maximum(np.minimum.accumulate(times[::-1])[::-1], SHORTEST_MS)

    def doubt_ms(self, shape: Shape, budgets: np.ndarray, reference: int, ratios: np.ndarray) -> np.ndarray:
        """The standard error of time(budget) - ratio * time(budgets[reference]), for each budget and its ratio."""
        if self.pinned:
            return np.zeros(len(budgets))
        rows = self._verify.features((shape.tokens + budgets).tolist(), _verify_terms(shape, budgets))
        return self._verify.deviation(rows - ratios[:, None] * rows[reference])

    def learn(self, outcome: Outcome) -> None:
        if self.pinned:
            return
        shape, budget = outcome.shape, outcome.plan.budget or 0
        self._typical_context += 0.02 * (shape.context / shape.requests - self._typical_context)
        self._verify.learn(shape.tokens + budget, _verify_terms(shape, budget), outcome.verify_ms)
        if outcome.plan.drafts:
            self._draft.learn(*self._draft_point(shape, budget, outcome.plan.drafts), outcome.draft_ms)
        else:
            self._skip.learn(shape.tokens + budget, (), outcome.draft_ms)

    def profile(self) -> CostProfile:
        """What has been learned so far."""

        def points(curve: Curve) -> Points:
            times = np.maximum(np.minimum.accumulate(curve.times[::-1])[::-1], 0)
            return tuple(zip(curve.sizes.tolist(), times.tolist(), strict=True))

        linear = [field.name for field in fields(CostProfile) if "_per_" in field.name]
        terms: dict[str, Any] = dict(
            zip(linear, np.r_[self._verify.coefficients, self._draft.coefficients].tolist(), strict=True)
        )
        return CostProfile(
            verify_curve=points(self._verify),
            draft_curve=points(self._draft),
            cudagraph_limit=self.graph_limit,
            skip_curve=points(self._skip),
            draft_block_length=self.block_length,
            typical_context=round(self._typical_context),
            measured_tokens=self._verify.sizes[self._verify.visits > 0].tolist(),
            measured_requests=self._draft.sizes[self._draft.visits > 0].tolist(),
            **terms,
        )
