"""What happens in a worker on every step. Rank 0 decides and observes; every rank follows."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from adaptive.budget.allocation import calibrate_on_device
from adaptive.budget.calibration import EPSILON
from adaptive.budget.cost import CostModel
from adaptive.budget.learned import LearnedPolicy
from adaptive.budget.pace import Pace
from adaptive.budget.policy import Policy
from adaptive.budget.recorder import Recorder
from adaptive.budget.steps import Outcome, Plan, Shape
from adaptive.budget.tap import Tap
from adaptive.budget.windows import Turn, WindowSchedule
from adaptive.metrics.journal import Journal

logger = logging.getLogger("vllm.adaptive")  # Under vLLM's name, to use its handlers.


@dataclass(frozen=True, eq=False)
class Arm:
    """A revision, ready to run."""

    policy: Policy
    learned: LearnedPolicy  # Under every policy it keeps learning, for the metrics and for the next switch.
    install: Callable[[], None]  # Puts the head and the cost tables in place.
    temperatures: Tensor | None = None


class Batch(NamedTuple):
    """By request, on the host."""

    slots: np.ndarray
    tokens: np.ndarray  # Other than drafts.
    drafts: np.ndarray  # As scheduled, placeholders included.
    contexts: np.ndarray
    prompt_lengths: np.ndarray


class Decision(NamedTuple):
    """The one broadcast of a step."""

    arm: int
    max_drafts: int
    budget: int | None
    drafts: int


class Note(NamedTuple):
    step: int
    arm: Arm
    shape: Shape
    plan: Plan
    turn: Turn
    drafts: np.ndarray
    contexts: np.ndarray
    requests: np.ndarray


class Steering:
    def __init__(
        self,
        max_requests: int,
        positions: int,
        max_logits: int,
        device: torch.device,
        live_costs: CostModel,
        broadcast: Callable[[Any], Any],
        is_leader: bool,
    ) -> None:
        self._positions, self._max_logits, self._device = positions, max_logits, device
        self._live_costs, self._broadcast, self._is_leader = live_costs, broadcast, is_leader
        self.arms: list[Arm] = []
        self.schedule: WindowSchedule | None = None
        self.pace: Pace | None = None
        self.tap: Tap | None = None
        self.journal = Journal()
        self._recorder: Recorder[Note] = Recorder(max_requests, positions, device)
        # After a step that drafted nothing, the async scheduler still schedules K placeholders.
        self._real_drafts = np.zeros(max_requests, np.int32)
        self._request_numbers, self._requests_seen = np.zeros(max_requests, np.int64), 0
        self._running: Arm | None = None
        self._calibration: tuple[np.ndarray, Tensor] | None = None
        self._note: Note | None = None
        self._steps, self._faulted = 0, False

    def run(self, arms: list[Arm], schedule: WindowSchedule | None) -> None:
        """Between two steps, on every rank."""
        self.arms, self.schedule = arms, schedule
        self._activate(arms[0])

    def _activate(self, arm: Arm) -> None:
        if arm is not self._running:
            arm.install()
            self._running = arm

    def _fault(self, hook: str) -> None:
        """The next decision is left to vLLM."""
        if not self.journal.faults["exception"]:
            logger.exception("Adaptive Verify failed in `%s` and falls back to the stock rule. Logged once.", hook)
        self.journal.faults["exception"] += 1
        self._faulted, self._note = True, None

    def add_request(self, slot: int) -> None:
        self._real_drafts[slot] = 0
        self._requests_seen += 1
        self._request_numbers[slot] = self._requests_seen

    def begin(self, continues: bool) -> None:
        self._steps += 1
        if self._is_leader:
            try:
                self._recorder.begin(continues)
            except Exception:
                self._fault("begin")
            self.collect()

    def decide(self, batch: Batch) -> tuple[Decision, np.ndarray]:
        """Every rank calls this once a step. Also returns the drafts that each request may have verified."""
        drafts, decision = np.minimum(batch.drafts, self._real_drafts[batch.slots]), None
        if self._is_leader:
            try:
                decision = self._plan(batch, drafts)
            except Exception:
                self._fault("plan")
            if self._faulted:
                decision = Decision(0, self._positions, None, self._positions)
                self._faulted, self._note = False, None
        agreed = Decision(*self._broadcast(decision and tuple(decision)))
        self._activate(self.arms[agreed.arm])
        return agreed, drafts if agreed.max_drafts == self._positions else np.minimum(drafts, agreed.max_drafts)

    def _plan(self, batch: Batch, drafts: np.ndarray) -> Decision:
        requests = len(drafts)
        sampling = int(np.count_nonzero(batch.contexts + batch.tokens >= batch.prompt_lengths))
        sizes = requests, sampling, int(batch.tokens.sum()), int(batch.contexts.sum())
        if self.schedule and self.schedule.has_lapsed:
            self.schedule = None
        turn = self.schedule.turn(Shape(*sizes)) if self.schedule else Turn()
        arm = self.arms[turn.arm]
        if arm is not self._running or (self._note and self._note.arm is not arm):
            turn = turn._replace(switched=True)
        if arm.policy.max_drafts < self._positions:
            drafts = np.minimum(drafts, arm.policy.max_drafts)
        max_budget = max(0, min(int(drafts.sum()), self._max_logits - requests))
        shape = Shape(*sizes, int(np.count_nonzero(drafts)), max_budget, int(drafts.max()))
        plan = arm.policy.plan(shape, arm.learned)
        if not 0 <= (plan.budget or 0) <= max_budget:
            raise ValueError(f"a budget of {plan.budget} for {max_budget} drafts")
        self._note = Note(
            self._steps, arm, shape, plan, turn, drafts, batch.contexts, self._request_numbers[batch.slots]
        )
        return Decision(turn.arm, arm.policy.max_drafts, plan.budget, plan.drafts)

    def verified(self, slots: Tensor, num_sampled: Tensor, num_rejected: Tensor) -> None:
        if self._note:
            try:
                self._recorder.verdicts(slots, num_sampled, num_rejected, self._note.shape.offering > 0)
            except Exception:
                self._fault("verified")

    def proposed(self, confidences: Tensor, slots: Tensor, host_slots: np.ndarray, drafts: int, budget: int) -> Tensor:
        """Ends the step. Returns the confidences that rank the new drafts."""
        self._real_drafts[host_slots] = drafts
        if 0 < drafts < self._positions:
            confidences[:, drafts:] = 0  # Left over from an earlier block.
        try:
            if drafts and self._is_leader:
                confidences = self._calibrated(confidences, slots)
                if self.tap and self.tap.is_on:
                    self.tap.proposed(self._request_numbers[host_slots], self._steps)
            else:
                confidences = calibrate_on_device(confidences, None)
            if note := self._note:
                self._recorder.end(note._replace(plan=Plan(budget, drafts, note.plan.exploring)))
            return confidences
        except Exception:
            self._fault("proposed")
            return calibrate_on_device(confidences, None)

    def _calibrated(self, confidences: Tensor, slots: Tensor) -> Tensor:
        arm = self._running
        assert arm is not None
        if arm.temperatures is not None:
            confidences = (confidences.logit(EPSILON) / arm.temperatures).sigmoid()
        self._recorder.proposed(slots, confidences)
        if arm.policy.name != "learned":
            return calibrate_on_device(confidences, None)
        parameters = arm.learned.acceptance.calibration.parameters
        if self._calibration is None or self._calibration[0] is not parameters:
            host = torch.from_numpy(parameters)
            self._calibration = (
                parameters,
                host if host.device == self._device else host.pin_memory().to(self._device, non_blocking=True),
            )
        return calibrate_on_device(confidences, self._calibration[1])

    def collect(self) -> None:
        try:
            for finished in self._recorder.finished():
                self._observe(*finished)
        except Exception:
            self._fault("collect")

    def _observe(self, note: Note, verify_ms: float, draft_ms: float, rows: np.ndarray) -> None:
        if not (math.isfinite(verify_ms + draft_ms) and verify_ms > 0 and draft_ms >= 0):
            self.journal.faults["timing"] += 1
            return
        usable = note.drafts[: len(rows)] > 0
        if not math.isfinite(rows.sum()):
            broken = usable & ~np.isfinite(rows).all(axis=1)
            self.journal.faults["confidence"] += int(broken.sum())
            usable &= ~broken
        kept = usable.nonzero()[0]
        rows = rows.take(kept, axis=0)
        accepted = np.maximum(rows[:, -2] - 1, 0)
        shape, plan, learned = note.shape, note.plan, note.arm.learned
        outcome = Outcome(shape, plan, verify_ms, draft_ms, rows[:, :-2], accepted + rows[:, -1], accepted)
        predictions = learned.costs.step_ms(shape, plan.budget or 0, plan.drafts), self._live_costs.verify_ms(shape, 0)
        self.journal.add(
            outcome, note.turn, int(note.drafts.sum()), predictions, note.contexts[kept], note.requests[kept]
        )
        if not note.turn.switched:  # Otherwise the confidences are another head's.
            learned.learn(outcome)
            if learned.costs is not self._live_costs:
                self._live_costs.learn(outcome)
        if self.pace:
            self.pace.learn(outcome)
        if self.tap and self.tap.is_on:
            self.tap.judged(note.requests[kept], outcome.verified, accepted, note.step)
