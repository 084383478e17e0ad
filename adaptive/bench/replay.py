"""Runs the engine's own policies on a scenario's costs and acceptance, step by step."""

import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from adaptive.artifacts.profile import Costs
from adaptive.bench.blocks import Blocks, load_blocks
from adaptive.bench.report import Report, Result, Sample
from adaptive.bench.scenario import Change, Scenario
from adaptive.budget.acceptance import AcceptanceModel
from adaptive.budget.allocation import allocate
from adaptive.budget.calibration import logit
from adaptive.budget.cost import CostModel, CostProfile
from adaptive.budget.learned import LearnedPolicy
from adaptive.budget.pace import Pace
from adaptive.budget.policy import Policy
from adaptive.budget.steps import Outcome, Plan, Shape
from adaptive.budget.stock import StockRule
from adaptive.errors import Refusal

SAMPLES = 10
FEEDBACK_DELAY = 2  # Steps: with async scheduling the host plans that far ahead of the results.
PACE_EVERY = 50


def _profile(costs: Costs) -> CostProfile:
    return CostProfile(**costs.costs())


@dataclass(frozen=True)
class World:
    """What is true from some step on."""

    costs: CostModel
    blocks: Blocks
    context: int
    startup: CostProfile | None  # Set where the engine starts.


class Oracle:
    """Knows the true costs and probabilities. Like any lossless policy, it sets the budget blind to the drafts."""

    def __init__(self, world: World) -> None:
        self._costs, self._survival = world.costs, world.blocks.probabilities.cumprod(axis=1)
        self._yields: dict[tuple[int, int], np.ndarray] = {}
        self._tables: dict[tuple[Shape, int], tuple[np.ndarray, np.ndarray]] = {}

    def _options(self, shape: Shape, drafts: int) -> tuple[np.ndarray, np.ndarray]:
        requests = max(shape.offering, 1)
        if (key := (requests, shape.length)) not in self._yields:
            rows = np.random.default_rng(0).integers(len(self._survival), size=(max(64, 16384 // requests), requests))
            batches = np.sort(self._survival[rows, : shape.length].reshape(len(rows), -1))
            self._yields[key] = np.r_[0, batches.mean(0)[::-1].cumsum()]
        if (shape, drafts) not in self._tables:
            times = np.array([self._costs.step_ms(shape, budget, drafts) for budget in range(shape.max_budget + 1)])
            self._tables[shape, drafts] = shape.sampling + self._yields[key][: len(times)], times
        return self._tables[shape, drafts]

    def plan(self, shape: Shape, capped: Callable[[int], int]) -> Plan:
        def rate(length: int) -> float:
            steady = shape.decoding(shape.requests, length)
            return float(np.divide(*self._options(steady._replace(max_budget=capped(steady.max_budget)), length)).max())

        whole = self._survival.shape[1]
        rates = {length: rate(length) for length in (range(whole + 1) if self._costs.block_length else (0, whole))}
        length = max(rates, key=rates.__getitem__)
        tokens, times = self._options(shape, length)
        return Plan(int((tokens - rates[length] * times).argmax()), length)


class Run:
    """One arm at one concurrency, in a closed loop."""

    def __init__(self, replay: Replay, arm: str, concurrency: int) -> None:
        self._replay, self._scenario, self._arm = replay, replay.scenario, arm
        self._policy = Policy.named(arm, replay.positions)
        rng = np.random.default_rng([replay.scenario.seed, concurrency])
        self._first_blocks = rng.integers(1 << 30, size=concurrency)
        self._noise = rng.lognormal(-(replay.scenario.noise**2) / 2, replay.scenario.noise, (replay.scenario.steps, 2))
        self._length = replay.scenario.output_tokens or 1 << 60
        self._remaining = rng.integers(1, self._length + 1, concurrency)
        self._drafts = np.zeros(concurrency, np.int64)
        self._stale = np.ones((concurrency, replay.positions), np.float32)
        self._feedback: deque[Outcome] = deque()
        self._streams, limit = concurrency, replay.scenario.max_time_per_token_ms
        self._pace = Pace(limit, concurrency) if limit and arm == "learned" else None

    def _enter(self, world: World) -> None:
        self._world, self._oracle = world, Oracle(world)
        if world.startup:
            limits = self._replay.limits
            self._learned = LearnedPolicy(CostModel(world.startup, *limits), AcceptanceModel(self._replay.positions))
            self._stock = StockRule(world.startup, *limits)

    def _plan(self, shape: Shape, drafts: np.ndarray) -> Plan:
        if self._arm == "oracle":
            return self._oracle.plan(shape, self._capped)
        plan = self._policy.plan(shape, self._learned)
        if plan.budget is None:
            return plan._replace(budget=self._stock.budget(shape, self._stale[: len(drafts)], drafts))
        return plan

    def _capped(self, drafts: int) -> int:
        return max(0, min(drafts, self._scenario.max_logits - self._streams))

    def _ranking(self, rows: np.ndarray) -> np.ndarray:
        if self._arm == "oracle":
            return self._world.blocks.probabilities[rows]
        confidences = self._world.blocks.confidences[rows]
        return (
            self._learned.acceptance.calibration.probabilities(logit(confidences))
            if self._arm == "learned"
            else confidences
        )

    def _step(self, step: int, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
        world, streams = self._world, self._streams
        remaining, drafts = self._remaining[:streams], self._drafts[:streams]
        if starting := int(np.count_nonzero(finished := remaining <= 0)):
            remaining[finished], drafts[finished] = self._length, 0
        tokens = streams + starting * (self._scenario.prompt_tokens - 1)
        offered = int(drafts.sum())
        offer = int(np.count_nonzero(drafts)), self._capped(offered), int(drafts.max())
        shape = Shape(streams, streams, tokens, streams * world.context, *offer)
        plan = self._plan(shape, drafts)
        budget = plan.budget or 0

        rows = (self._first_blocks[:streams] + step) % len(world.blocks.accepted)
        verified = drafts * (budget > 0)
        if 0 < budget < offered:
            verified = allocate(torch.from_numpy(self._ranking(rows)), torch.from_numpy(drafts), budget).numpy()
        accepted = np.minimum(verified, world.blocks.accepted[rows])
        verify_ms = world.costs.verify_ms(shape, budget) * self._noise[step, 0]
        # `off` stands for a server with no drafter at all.
        draft_ms = world.costs.drafter_ms(shape, budget, plan.drafts) * self._noise[step, 1] * (self._arm != "off")

        if self._arm == "stock":
            self._stale[:streams] = np.where(drafts[:, None], world.blocks.confidences[rows], 1)
        elif self._arm == "learned":
            had = drafts > 0
            self._learn(
                step,
                Outcome(
                    shape, plan, verify_ms, draft_ms, world.blocks.confidences[rows[had]], verified[had], accepted[had]
                ),
            )
        seconds, made = (verify_ms + draft_ms) / 1e3, int(np.minimum(accepted + 1, remaining).sum())
        remaining -= accepted + 1
        drafts[:] = plan.drafts
        sample.seconds += seconds
        sample.tokens += made
        sample.user_seconds += seconds * (streams - starting)
        sample.user_tokens += made - starting
        sample.blocks += shape.offering
        sample.first_token_seconds += [seconds] * starting
        return verified, accepted

    def _learn(self, step: int, outcome: Outcome) -> None:
        self._feedback.append(outcome)
        if len(self._feedback) >= FEEDBACK_DELAY:
            self._learned.learn(outcome := self._feedback.popleft())
            if self._pace:
                self._pace.learn(outcome)
                if step % PACE_EVERY == 0:
                    self._streams = self._pace.max_streams(self._learned)

    def samples(self) -> list[Sample]:
        """The warm-up, then equal shares of the measured steps."""
        scenario, positions = self._scenario, self._replay.positions
        bounds = [0, *np.linspace(scenario.warm_up_steps, scenario.steps, SAMPLES + 1).astype(int).tolist()]
        samples = []
        for start, end in itertools.pairwise(bounds):
            samples.append(sample := Sample())
            counts = np.zeros((2, positions + 1), np.int64)
            for step in range(start, end):
                if step in self._replay.worlds:
                    self._enter(self._replay.worlds[step])
                for total, lengths in zip(counts, self._step(step, sample), strict=True):
                    total += np.bincount(lengths, minlength=positions + 1)
            sample.verified, sample.accepted = counts[:, :0:-1].cumsum(axis=1)[:, ::-1].tolist()
        return samples


class Replay:
    def __init__(self, scenario: Scenario, path: Path) -> None:
        self.scenario, self._name = scenario, path.stem
        blocks = load_blocks(scenario.acceptance, path.parent, scenario.seed)
        self.positions, streams = blocks.confidences.shape[1], max(scenario.concurrency)
        self.limits = streams, streams * max(self.positions + 1, scenario.prompt_tokens)
        truth = _profile(scenario.costs)
        curves = CostProfile(truth.verify_curve, truth.draft_curve, truth.cudagraph_limit)
        curves = curves.with_short_blocks(truth.draft_block_length)
        startup = _profile(scenario.startup_costs) if scenario.startup_costs else curves
        world = World(CostModel(truth, *self.limits), blocks, scenario.context, startup)
        self.worlds = {0: world}
        for change in scenario.changes:
            world = self.worlds[change.step] = self._changed(world, change, path)

    def _changed(self, world: World, change: Change, path: Path) -> World:
        blocks = load_blocks(change.acceptance, path.parent, self.scenario.seed) if change.acceptance else world.blocks
        if (positions := blocks.confidences.shape[1]) != self.positions:
            raise Refusal(f"{path}: the change at step {change.step} has {positions} positions, not {self.positions}")
        costs = CostModel(_profile(change.costs), *self.limits) if change.costs else world.costs
        startup = _profile(change.startup_costs) if change.startup_costs else None
        return World(costs, blocks, change.context or world.context, startup)

    @property
    def all_arms(self) -> list[str]:
        return ["learned", "stock", "oracle", "off", *(f"fixed:{k}" for k in range(1, self.positions + 1))]

    def run(self, arms: list[str], on_result: Callable[[], None] = lambda: None) -> Report:
        results = []
        for concurrency in self.scenario.concurrency:
            for arm in arms:
                results.append(Result.of(arm, concurrency, Run(self, arm, concurrency).samples()[1:]))
                on_result()
        return Report("simulated", self._name, "concurrency", results)
