"""CPU: the host's time per step at 256 requests and K=7, in our hooks and in vLLM's `get_num_tokens`."""

import os
import time
from collections import Counter

os.environ.update(ADAPTIVE_DEVICE="cpu", TRITON_INTERPRET="1")

import numpy as np
import torch

from adaptive.bench.scenario import BUILT_IN, load_scenario
from adaptive.budget.acceptance import AcceptanceModel
from adaptive.budget.cost import CostModel, CostProfile
from adaptive.budget.learned import LearnedPolicy
from adaptive.budget.policy import Policy
from adaptive.engine.cpu.worker import WallClockEvent
from adaptive.engine.hooks import SteeredManager
from adaptive.engine.steering import Arm, Steering
from benchmarks.common import target
from tests.support.bare_manager import bare_manager

REQUESTS, K, STEPS, STEPS_PER_DRAIN = 256, 7, 6000, 40


def main():
    torch.set_num_threads(1)
    torch.Event = WallClockEvent
    profile = CostProfile(**load_scenario(BUILT_IN / "accurate-table.yaml").costs.costs())
    stock, ours = (bare_manager(profile, REQUESTS, K, 16384, cls=cls) for cls in (None, SteeredManager))
    costs, truth = CostModel(profile, REQUESTS, 16384), CostModel(profile, REQUESTS, 16384)
    steering = ours.steering = Steering(REQUESTS, K, 1 << 20, torch.device("cpu"), costs, lambda value: value, True)
    steering.run([Arm(Policy.named("learned", K), LearnedPolicy(costs, AcceptanceModel(K)), lambda: None)], None)
    rng, seconds, observe = np.random.default_rng(0), Counter(), steering._observe
    # No model runs, so the steps are given the times that the profile says.
    steering._observe = lambda note, _, __, rows: observe(note, note.ms, 5.4, rows)
    slots, drafts = np.arange(REQUESTS), np.full(REQUESTS, K, np.int32)
    device_slots, confidences = torch.from_numpy(slots), torch.zeros(REQUESTS, K)

    def timed(name, function, *args):
        began = time.perf_counter()
        result = function(*args)
        seconds[name] += time.perf_counter() - began
        return result

    for step in range(STEPS):
        if step == STEPS // 6:
            seconds.clear()
        ours.req_states.num_computed_tokens_np[:] = 1000 + step % 100
        stock._stale_confidences[stock._stale_idx].np[:] = confidences.numpy()
        timed("vLLM", stock.get_num_tokens, drafts + 1, drafts, slots)
        timed("observe and learn", steering.begin, True)
        budget = timed("plan", ours.get_num_tokens, drafts + 1, drafts, slots) - REQUESTS
        type(steering._note).ms = truth.verify_ms(steering._note.shape, budget) * rng.normal(1, 0.02)
        accepted = (torch.rand(REQUESTS, K) < confidences).cumprod(dim=1).sum(dim=1).int().clamp(max=budget // REQUESTS)
        timed("device calls", steering.verified, device_slots, accepted + 1, budget // REQUESTS - accepted)
        confidences = torch.sigmoid(1.4 + 1.5 * torch.randn(REQUESTS, K))
        timed("device calls", steering.proposed, confidences, device_slots, slots, K, budget)
        if step % STEPS_PER_DRAIN == 0:
            assert timed("drain", steering.journal.drain)["faults"] == {}
    micros = {name: 1e6 * total / (STEPS - STEPS // 6) for name, total in seconds.items()}
    print(", ".join(f"{name} {value:.0f} µs" for name, value in micros.items()))
    target("ours less vLLM's, µs", sum(micros.values()) - 2 * micros["vLLM"], at_most=100)


if __name__ == "__main__":
    main()
