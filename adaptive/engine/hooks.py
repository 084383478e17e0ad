"""Where we reach into vLLM's model runner. Its private names that run on a GPU are all in this file."""

import inspect
from typing import Any

import numpy as np
import torch
import vllm
from torch import Tensor
from vllm.distributed.parallel_state import get_tp_group
from vllm.v1.worker.gpu.model_runner import GPUModelRunner
from vllm.v1.worker.gpu.spec_decode import adaptive_verification
from vllm.v1.worker.gpu.spec_decode.adaptive_verification import AdaptiveVerificationManager

from adaptive.budget.allocation import calibrate_on_device
from adaptive.budget.cost import CostModel, CostProfile
from adaptive.budget.curve import Curve, Points
from adaptive.budget.tap import Tap
from adaptive.engine.steering import Batch, Decision, Steering

VLLM_VERSION = "0.36.0"
LEADING_PARAMETERS = {
    (AdaptiveVerificationManager, "add_request"): "req_idx",
    (AdaptiveVerificationManager, "get_num_tokens"): "scheduled_tokens scheduled_drafts slots",
    (AdaptiveVerificationManager, "record_confidences"): "confidence_probs input_batch",
    (AdaptiveVerificationManager, "set_cost_curves"): "draft_curve verify_curve",
    (GPUModelRunner, "execute_model"): "scheduler_output intermediate_tensors dummy_run",
    (GPUModelRunner, "postprocess_sampled"): "idx_mapping sampled_tokens num_sampled num_rejected",
}


def check_vllm() -> None:
    """Another version is refused even if these names held: what they mean may have changed."""
    changed = []
    for (owner, name), expected in LEADING_PARAMETERS.items():
        found = list(inspect.signature(getattr(owner, name)).parameters)[1:] if hasattr(owner, name) else []
        if found[: len(expected.split())] != expected.split():
            changed.append(f"{owner.__name__}.{name}({', '.join(found)}) was ({expected.replace(' ', ', ')})")
    if changed or vllm.__version__.partition("+")[0] != VLLM_VERSION:
        raise RuntimeError(f"Adaptive Verify needs vLLM {VLLM_VERSION}, not {vllm.__version__}. {'; '.join(changed)}")


class SteeredManager(AdaptiveVerificationManager):
    """vLLM's manager. Until `Runner.steer` is called it only keeps its curves and makes confidences finite."""

    steering: Steering | None = None
    decision: Decision | None = None
    drafts_proposed = 0

    def set_cost_curves(self, draft_curve: Points, verify_curve: Points) -> None:
        super().set_cost_curves(draft_curve, verify_curve)
        self.startup_curves = draft_curve, verify_curve

    def add_request(self, req_idx: int) -> None:
        super().add_request(req_idx)
        if self.steering:
            self.steering.add_request(req_idx)

    def decide(self, tokens: np.ndarray, drafts: np.ndarray, slots: np.ndarray) -> tuple[int | None, np.ndarray]:
        assert self.steering
        lengths = self.req_states.num_computed_tokens_np[slots], self.req_states.prefill_len.np[slots]
        self.decision, drafts = self.steering.decide(Batch(slots, tokens, drafts, *lengths))
        return self.decision.budget, drafts

    def get_num_tokens(self, scheduled_tokens: np.ndarray, scheduled_drafts: np.ndarray, slots: np.ndarray) -> int:
        if not self.steering:
            return int(super().get_num_tokens(scheduled_tokens, scheduled_drafts, slots))
        tokens = scheduled_tokens - scheduled_drafts
        budget, drafts = self.decide(tokens, scheduled_drafts, slots)
        if budget is None:
            return int(super().get_num_tokens(tokens + drafts, drafts, slots))
        self._batch_budget = drafts, tokens, budget
        return int(tokens.sum()) + budget

    def record_confidences(self, confidence_probs: Tensor, input_batch: Any) -> None:
        confidences = confidence_probs[: input_batch.num_reqs]
        if self.steering:
            slots = input_batch.idx_mapping, input_batch.idx_mapping_np
            confidences = self.steering.proposed(
                confidences, *slots, self.drafts_proposed, input_batch.num_draft_tokens
            )
        else:
            confidences = calibrate_on_device(confidences, None)
        super().record_confidences(confidences, input_batch)


def _head_of(runner: Any) -> dict[str, Tensor]:
    if not getattr(runner.speculator, "use_confidence_head", False):
        return {}
    return dict(runner.speculator.model.model.confidence_head.proj.named_parameters())


def _tap_head(runner: Any) -> None:
    runner.adaptive_tap = None
    if (head := _head_of(runner)) and get_tp_group().rank_in_group == 0:
        sizes = runner.max_num_reqs, runner.num_speculative_steps, head["weight"].shape[1]
        tap = runner.adaptive_tap = Tap(*sizes, runner.device)
        compute_confidence = runner.speculator.model.compute_confidence

        def tapped(hidden: Tensor, markov_embed: Tensor) -> Tensor:
            tap.read(hidden, markov_embed, runner.speculator.num_speculative_steps)
            return compute_confidence(hidden, markov_embed)

        runner.speculator.model.compute_confidence = tapped


def install(runner: Any) -> None:
    """Before the runner loads its models and builds its manager."""
    check_vllm()
    adaptive_verification.AdaptiveVerificationManager = SteeredManager
    load_model = runner.load_model

    def load_and_tap(*args: Any, **kwargs: Any) -> None:
        load_model(*args, **kwargs)
        _tap_head(runner)  # Before graphs are captured, since nothing can be added to one.

    runner.load_model = load_and_tap


class Runner:
    """What the extension needs of a started model runner."""

    def __init__(self, runner: Any) -> None:
        self._runner, self._manager = runner, runner.adaptive_verification
        states = self._manager.req_states
        self.positions: int = states.num_speculative_steps
        self.limits: tuple[int, int] = states.max_num_reqs, states.max_num_batched_tokens
        self.device: torch.device = runner.device
        self.startup_tables = self._manager.cost_tables
        draft_curve, verify_curve = self._manager.startup_curves
        has_graphs = bool(runner.cudagraph_manager.graphs)
        self._may_shorten: bool = getattr(runner, "drafts_short_blocks", False)  # The CPU platform sets it.
        self.startup_profile = CostProfile(
            verify_curve,
            draft_curve,
            self._manager._cudagraph_limit * has_graphs,
            measured_tokens=[size for size, _ in verify_curve],
            measured_requests=[size for size, _ in draft_curve],
        ).with_short_blocks(self.positions * self._may_shorten)
        # Data-parallel ranks of an MoE drafter meet in collectives, so none may skip it alone.
        self.may_skip: bool = runner.dp_size == 1
        self.head = _head_of(runner)

    def cost_tables(self, profile: CostProfile) -> Any:
        """vLLM's two tables, with each size priced as `learned` would price it."""
        curves = zip(profile.as_two_curves(), (0, profile.cudagraph_limit), self.limits, strict=True)
        return tuple(np.maximum.accumulate(Curve(*curve).table(curve[2])) for curve in curves)

    @torch.inference_mode()
    def put_in_place(self, head: dict[str, Tensor], cost_tables: Any) -> None:
        for name, parameter in self.head.items():
            parameter.copy_(head[name])  # Captured graphs keep the parameter's address.
        self._manager.cost_tables = cost_tables

    def steer(self, live_costs: CostModel) -> Steering:
        runner, manager, group = self._runner, self._manager, get_tp_group()
        sizes = self.limits[0], self.positions, manager._max_total_logits
        steering = Steering(*sizes, self.device, live_costs, group.broadcast_object, group.rank_in_group == 0)
        steering.tap = runner.adaptive_tap
        execute_model, postprocess_sampled = runner.execute_model, runner.postprocess_sampled

        def steered_execute_model(scheduler_output: Any, *args: Any, **kwargs: Any) -> Any:
            if kwargs.get("dummy_run") or not scheduler_output.total_num_scheduled_tokens or not steering.arms:
                return execute_model(scheduler_output, *args, **kwargs)
            manager.steering, manager.decision = steering, None
            steering.begin(continues=bool(scheduler_output.scheduled_cached_reqs.req_ids))
            output = execute_model(scheduler_output, *args, **kwargs)
            state = runner.execute_model_state
            if manager.decision is None:  # vLLM asks for a budget only if drafts are scheduled.
                tokens = state.input_batch.num_scheduled_tokens
                manager.decide(tokens, np.zeros_like(tokens), state.input_batch.idx_mapping_np)
            drafts = manager.decision.drafts
            if drafts < state.num_spec_tokens_to_schedule and self.may_skip and (self._may_shorten or not drafts):
                state = runner.execute_model_state = state._replace(num_spec_tokens_to_schedule=drafts)
            manager.drafts_proposed = state.num_spec_tokens_to_schedule
            return output

        def steered_postprocess(slots: Tensor, tokens: Tensor, sampled: Tensor, rejected: Tensor, *args: Any) -> None:
            postprocess_sampled(slots, tokens, sampled, rejected, *args)
            steering.verified(slots, sampled, rejected)

        runner.execute_model, runner.postprocess_sampled = steered_execute_model, steered_postprocess
        return steering
