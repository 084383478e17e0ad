"""The worker extension: the same on CUDA, ROCm and the CPU. Calls carry plain values and bytes only."""

import dataclasses
import functools
import hashlib
from typing import Any

import torch
from torch import Tensor
from vllm.platforms import current_platform

from adaptive.artifacts.head import Head
from adaptive.artifacts.names import AUTO, CHECKPOINT
from adaptive.artifacts.profile import read_profile
from adaptive.budget.acceptance import AcceptanceModel
from adaptive.budget.cost import CostModel, CostProfile
from adaptive.budget.learned import LearnedPolicy
from adaptive.budget.pace import Pace
from adaptive.budget.policy import Policy
from adaptive.budget.windows import WindowSchedule
from adaptive.engine import hooks
from adaptive.engine.steering import Arm
from adaptive.rollout.revision import Revision


class Revisions:
    """Builds arms from staged artifacts. Staging may fail and changes nothing; running a staged revision can't fail."""

    def __init__(self, runner: hooks.Runner) -> None:
        self.runner = runner
        self.live_costs = CostModel(runner.startup_profile, *runner.limits)
        self.steering = runner.steer(self.live_costs)
        self.heads = {CHECKPOINT: {name: weights.detach().clone() for name, weights in runner.head.items()}}
        self._costs = {AUTO: (self.live_costs, runner.startup_tables)}
        self._acceptance: dict[str, AcceptanceModel] = {}

    def stage(self, kind: str, digest: str, content: bytes) -> None:
        if hashlib.sha256(content).hexdigest() != digest:
            raise ValueError("the artifact does not match its digest")
        if kind == "profile":
            profile = CostProfile(**read_profile(content).costs())
            self._costs[digest] = CostModel(profile, *self.runner.limits, pinned=True), self.runner.cost_tables(profile)
            return
        tensors = {
            name: torch.tensor(values, device=self.runner.device) for name, values in Head.read(content).tensors.items()
        }
        shapes = {name: weights.shape for name, weights in self.runner.head.items()}
        if "temperatures" in tensors:
            shapes["temperatures"] = torch.Size([self.runner.positions])
        if {name: weights.shape for name, weights in tensors.items()} != shapes:
            raise ValueError("the head's shapes are not those of this draft's")
        self.heads[digest] = tensors

    def run(self, revisions: list[Revision], keep: list[str]) -> None:
        arms: list[Arm] = []
        for revision in revisions:
            # What was learned of a head outlives a change of policy, but a trial's arms share nothing about acceptance.
            acceptance = AcceptanceModel(self.runner.positions)
            if not arms or revision.head != revisions[0].head:
                acceptance = self._acceptance.setdefault(revision.head, acceptance)
            head, (costs, tables) = self.heads[revision.head], self._costs[revision.cost]
            policy = Policy.named(revision.policy, self.runner.positions)
            install = functools.partial(self.runner.put_in_place, head, tables)
            learned = LearnedPolicy(costs, acceptance, self.runner.may_skip)
            arms.append(Arm(policy, learned, install, head.get("temperatures")))
        self.steering.run(arms, WindowSchedule() if len(arms) > 1 else None)
        for staged in (self.heads, self._costs, self._acceptance):
            for digest in staged.keys() - {CHECKPOINT, AUTO, *keep}:
                del staged[digest]


def _digest(head: dict[str, Tensor]) -> str:
    return hashlib.sha256(b"".join(weights.float().cpu().numpy().tobytes() for weights in head.values())).hexdigest()


class AdaptiveExtension:
    """vLLM mixes this into its worker, so every name has a prefix."""

    model_runner: Any

    def init_worker_extension(self) -> None:
        hooks.install(self.model_runner)

    @torch.inference_mode()
    def adaptive_attach(self, max_time_per_token_ms: float | None = None) -> dict[str, Any]:
        """Once the engine is up. Describes it."""
        runner = hooks.Runner(self.model_runner)
        self._adaptive = Revisions(runner)
        if max_time_per_token_ms:
            self._adaptive.steering.pace = Pace(max_time_per_token_ms, runner.limits[0])
        head = self._adaptive.heads[CHECKPOINT]
        return {
            "positions": runner.positions,
            "max_requests": runner.limits[0],
            "graph_limit": runner.startup_profile.cudagraph_limit,
            "device": current_platform.get_device_name(),
            "head": {"digest": _digest(head), "width": head["weight"].shape[1], "has_bias": "bias" in head}
            if head
            else None,
        }

    def adaptive_stage(self, kind: str, digest: str, content: bytes) -> str | None:
        """Returns the reason if this rank refuses. Raising would leave the other ranks' replies unread."""
        try:
            self._adaptive.stage(kind, digest, content)
        except Exception as error:
            return str(error)
        return None

    def adaptive_run(self, revisions: list[dict[str, str]], keep: list[str], lease_seconds: float = 0) -> None:
        """One revision, or a trial's baseline and candidate. Staged artifacts that are not in `keep` are dropped."""
        self._adaptive.run([Revision(**revision) for revision in revisions], keep)
        if schedule := self._adaptive.steering.schedule:
            schedule.renew(lease_seconds)

    def adaptive_drain(self, lease_seconds: float = 0) -> dict[str, Any]:
        """The steps since the last call. A trial ends by itself unless this keeps renewing it."""
        steering = self._adaptive.steering
        steering.collect()
        if steering.schedule and lease_seconds:
            steering.schedule.renew(lease_seconds)
        if steering.tap and not steering.tap.is_on:
            steering.tap.switch(0, False)  # Deletes what a lapsed sampler left.
        learned = steering.arms[0].learned
        return {
            **steering.journal.drain(),
            "calibration": learned.acceptance.calibration.parameters.tolist(),
            "max_streams": steering.pace and steering.pace.max_streams(learned),
            "in_trial": steering.schedule is not None,
        }

    def adaptive_profile(self, startup: bool) -> dict[str, Any]:
        profile = self._adaptive.runner.startup_profile if startup else self._adaptive.live_costs.profile()
        return dataclasses.asdict(profile)

    def adaptive_checkpoint_head(self) -> dict[str, list[Any]]:
        return {name: weights.tolist() for name, weights in self._adaptive.heads[CHECKPOINT].items()}

    def adaptive_sample(self, seconds: float, whole_blocks: bool, max_bytes: int) -> dict[str, Any] | None:
        """The samples so far, from rank 0. Sampling then goes on for `seconds`."""
        if (tap := self._adaptive.steering.tap) is None:
            return None
        self._adaptive.steering.collect()
        tap.switch(seconds * tap.is_on, whole_blocks)  # Deletes what a lapsed sampler left.
        tap.switch(seconds, whole_blocks)
        return tap.take(max_bytes)
