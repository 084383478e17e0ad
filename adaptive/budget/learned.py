"""The `learned` policy: the block length and budget with the most tokens per millisecond, or no drafting at all."""

from typing import NamedTuple

import numpy as np

from adaptive.budget.acceptance import AcceptanceModel
from adaptive.budget.cost import CostModel
from adaptive.budget.steps import Outcome, Plan, Shape

WARM_UP_STEPS = 8  # Of drafting, whatever the start-up profile says.
SWITCH_MARGIN = 0.005
# Shares of the running time that may be lost to each kind of learning.
PROBE_SHARE, EXPLORATION_SHARE, LABEL_SHARE, WHOLE_BLOCK_SHARE = 0.012, 0.02, 0.001, 0.002
OPTIMISM = 2.0  # Standard errors.
EXPLORE_EVERY, LABEL_EVERY, PROBE_EVERY = 8, 64, 12  # Steps, at the least.
PROBE_BUDGET = 8
REUSE_STEPS, LENGTH_EVERY = 4, 8  # For how long prospects and a block length stand, to save the host's time.
WHOLE_BLOCKS_FIRST = 16
PROMISING_SURPRISE = 2.0


class Prospects(NamedTuple):
    budgets: np.ndarray
    tokens: np.ndarray
    times: np.ndarray
    best: int

    @property
    def rate(self) -> float:
        return self.tokens.item(self.best) / self.times.item(self.best)


class LearnedPolicy:
    def __init__(self, costs: CostModel, acceptance: AcceptanceModel, may_skip: bool = True) -> None:
        self.costs, self.acceptance, self._may_skip = costs, acceptance, may_skip
        self.drafting = True
        self._steps = self._unlearned_steps = 0
        self._next_exploration = self._next_labels = self._last_probe = 0
        self._probing = False
        self._recent: dict[Shape, tuple[Prospects, float]] = {}
        self._length, self._length_chosen_for, self._last_whole_block = acceptance.positions, (0, 0), 0

    def prospects(self, shape: Shape, drafts: int) -> Prospects:
        budgets, times = self.costs.options(shape, drafts)
        tokens = shape.sampling + self.acceptance.expected(max(shape.offering, 1), shape.length, budgets)
        return Prospects(budgets, tokens, times, int((tokens / times).argmax()))

    def _plain_rate(self, decoding: Shape) -> float:
        return decoding.requests / self.costs.step_ms(decoding, 0, 0)

    def _with_and_without_drafts(self, decoding: Shape) -> tuple[Prospects, float]:
        if (key := decoding._replace(context=0)) not in self._recent:
            self._recent[key] = self.prospects(decoding, decoding.length), self._plain_rate(decoding)
        return self._recent[key]

    def _rates_by_length(self, shape: Shape, requests: int) -> dict[int, float]:
        whole = self.acceptance.positions
        may_shorten = self.costs.block_length and self._may_skip and self.acceptance.whole_blocks >= WHOLE_BLOCKS_FIRST
        lengths = range(whole, 0, -1) if may_shorten else [whole]
        return {length: self.prospects(shape.decoding(requests, length), length).rate for length in lengths}

    def best_rate(self, shape: Shape, requests: int) -> float:
        """Tokens per millisecond of that many decoding requests, with drafts or without."""
        return max(self._plain_rate(shape.decoding(requests, 0)), *self._rates_by_length(shape, requests).values())

    def _choose_length(self, shape: Shape) -> int:
        occasion = shape.sampling, self._steps // LENGTH_EVERY
        if self.costs.block_length and occasion != self._length_chosen_for:
            rates = self._rates_by_length(shape, shape.sampling)
            self._length, self._length_chosen_for = max(rates, key=rates.__getitem__), occasion
        return self._length

    def _next_block(self, decoding: Shape, steady: Prospects) -> int:
        """Now and then a whole one, to know what the positions that are left out would bring."""
        whole, length = self.acceptance.positions, decoding.length
        if length < whole:
            extra_ms = self.costs.drafter_ms(decoding, 0, whole) - self.costs.drafter_ms(decoding, 0, length)
            lost_steps = extra_ms / steady.times.item(steady.best)
            if self._steps - self._last_whole_block < max(LENGTH_EVERY, lost_steps / WHOLE_BLOCK_SHARE):
                return length
        self._last_whole_block = self._steps
        return whole

    def plan(self, shape: Shape) -> Plan:
        self._steps += 1
        if self._steps % REUSE_STEPS == 0:
            self._recent.clear()
        if not shape.sampling:
            return Plan(0, 0 if self._may_skip else self.acceptance.positions)
        if not self.acceptance.is_known:
            return Plan(min(shape.max_budget, 2 * shape.offering), self.acceptance.positions, exploring=True)
        length, is_decoding = self._choose_length(shape), shape.tokens == shape.offering
        decoding = shape if is_decoding and shape.length == length else shape.decoding(shape.sampling, length)
        steady, plain_rate = self._with_and_without_drafts(decoding)
        margin = -SWITCH_MARGIN if self.drafting else SWITCH_MARGIN
        pays = steady.rate > plain_rate * (1 + margin)
        self.drafting = pays or not self._may_skip or self._steps <= WARM_UP_STEPS

        budget, exploring = 0, False
        if shape.max_budget:
            # Time is worth what decoding would make of it. A step's own ratio would make drafts beside a prompt free.
            rate = steady.rate if self.drafting else plain_rate
            now = steady if decoding is shape else self.prospects(shape, length)
            choice = best = int((now.tokens - rate * now.times).argmax())
            if self._probing:
                choice = max(
                    self._optimistic(shape, now, now.best)[0], int(now.budgets[:-1].searchsorted(PROBE_BUDGET))
                )
            elif is_decoding and self.drafting:
                choice = self._explore(shape, now, best, plain_rate)
            budget, exploring = now.budgets.item(choice), self._probing or choice != best
        self._probing = not self.drafting and self._is_time_to_probe(steady, plain_rate)
        drafts = self._next_block(decoding, steady) if self.drafting or self._probing else 0
        return Plan(budget, drafts, exploring or self._probing)

    def _optimistic(self, shape: Shape, now: Prospects, best: int, plain_ms: float | None = None) -> tuple[int, float]:
        """The option that might be best, given the doubt about its cost, and by what share it might win."""
        times = now.times if plain_ms is None else np.r_[plain_ms, now.times[1:]]
        ratios = now.tokens / now.tokens[best]
        doubt = self.costs.doubt_ms(shape, now.budgets, best, ratios)
        # The cost that an option would need to break even, against the least that it might have.
        hopes = (ratios * now.times[best] - times + OPTIMISM * doubt) / (ratios * now.times[best])
        return int(hopes.argmax()), float(hopes.max())

    def _explore(self, shape: Shape, now: Prospects, best: int, plain_rate: float) -> int:
        """Now and then, a size whose cost is in doubt, or a deeper one whose drafts would otherwise get no verdict."""
        if self._steps < min(self._next_exploration, self._next_labels):
            return best
        losses = 1 - now.tokens / now.times / now.rate  # In steps.
        if self._steps >= self._next_exploration:
            choice, hope = self._optimistic(shape, now, best, shape.requests / plain_rate if self._may_skip else None)
            wait = max(EXPLORE_EVERY, losses[choice] / EXPLORATION_SHARE)
            self._next_exploration = self._steps + (
                2 if hope > 0.1 else 4 * EXPLORE_EVERY if choice == best else int(wait)
            )
            return choice
        self._next_labels = self._steps + LABEL_EVERY
        return int(np.flatnonzero(losses <= LABEL_SHARE * LABEL_EVERY).max(initial=best))

    def _is_time_to_probe(self, steady: Prospects, plain_rate: float) -> bool:
        waited = self._steps - self._last_probe
        probe = max(steady.best, int(steady.budgets[:-1].searchsorted(PROBE_BUDGET)))
        lost_steps = (steady.times.item(probe) * plain_rate - steady.tokens.item(probe)) / steady.tokens.item(0)
        is_promising = self.acceptance.calibration.surprise > PROMISING_SURPRISE
        if waited < (4 if is_promising else max(PROBE_EVERY, lost_steps / PROBE_SHARE)):
            return False
        self._last_probe = self._steps
        return True

    def learn(self, outcome: Outcome) -> None:
        """A large batch teaches plenty, so most of its steps are passed over to save the host's time."""
        self._unlearned_steps += 1
        is_news = outcome.plan.exploring or abs(self.acceptance.calibration.surprise) > 2 * PROMISING_SURPRISE
        if is_news:
            self._recent.clear()
        if is_news or self._unlearned_steps >= min(outcome.shape.requests // 32, 8):
            self.costs.learn(outcome)
            self.acceptance.learn(outcome, self._unlearned_steps)
            self._unlearned_steps = 0
