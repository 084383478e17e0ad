"""Our device code on a GPU, with PyTorch and NumPy alone: `pytest -m gpu`. CI runs the same tests on the CPU."""

import contextlib

import numpy as np
import pytest
import torch

from adaptive.budget.acceptance import AcceptanceModel
from adaptive.budget.allocation import allocate
from adaptive.budget.cost import CostModel, CostProfile
from adaptive.budget.learned import LearnedPolicy
from adaptive.budget.policy import Policy
from adaptive.budget.recorder import Recorder
from adaptive.budget.steps import Outcome, Plan, Shape
from adaptive.budget.tap import Tap
from adaptive.engine.steering import Arm, Batch, Steering

REQUESTS, K, HIDDEN, RANK = 32, 7, 64, 16


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    if request.param == "cpu":
        from adaptive.engine.cpu.worker import WallClockEvent

        monkeypatch.setattr(torch, "Event", WallClockEvent)
    elif not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    torch.manual_seed(0)
    return torch.device(request.param)


def synchronize(device):
    if device.type == "cuda":
        torch.cuda.synchronize()


def captured(device, work):
    """A function that replays `work`."""
    work()
    if device.type == "cpu":
        return work
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        work()
    return graph.replay


@contextlib.contextmanager
def no_waiting(device):
    if device.type == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        if device.type == "cuda":
            torch.cuda.set_sync_debug_mode("default")


def test_the_compiled_allocation_equals_the_cpus(device):
    compiled = torch.compile(allocate, fullgraph=True, backend="inductor" if device.type == "cuda" else "aot_eager")
    for confidences in (torch.rand(256, K), torch.randint(0, 3, (256, K)) / 2):
        drafts = torch.randint(0, K + 1, (256,), dtype=torch.int32)
        for budget in torch.tensor([0, 1, 300, 256 * K]):
            found = compiled(confidences.to(device), drafts.to(device), budget.to(device))
            assert found.tolist() == allocate(confidences, drafts, budget).tolist()


@torch.inference_mode()
def test_a_replayed_graph_sees_a_swapped_head_and_feeds_the_tap(device):
    head, tap = torch.nn.Linear(HIDDEN + RANK, 1, device=device), Tap(REQUESTS, K, HIDDEN + RANK, device)
    inputs, confidences = (
        torch.zeros(REQUESTS * K, HIDDEN + RANK, device=device),
        torch.zeros(REQUESTS * K, device=device),
    )

    def draft():
        tap.read(inputs[:, :HIDDEN], inputs[:, HIDDEN:], K)
        confidences.copy_(head(inputs).sigmoid()[:, 0])

    replay = captured(device, draft)  # While sampling is off, as at a real start.
    features, weight = torch.randn(inputs.shape), torch.randn(1, HIDDEN + RANK) / 8
    inputs.copy_(features)
    head.weight.copy_(weight)
    tap.switch(60, whole_blocks=False)
    replay()
    tap.proposed(np.arange(REQUESTS), step=1)
    synchronize(device)
    tap.judged(np.arange(REQUESTS), np.full(REQUESTS, K), np.full(REQUESTS, K), step=2)
    expected = (features @ weight.T + head.bias.cpu()).sigmoid()[:, 0]
    torch.testing.assert_close(confidences.cpu(), expected, atol=2e-3, rtol=0)
    assert tap.take(1 << 30)["features"] == features.bfloat16().view(torch.uint16).numpy().tobytes()


def test_a_step_never_waits_for_the_device(device):
    costs = CostModel(CostProfile([(1, 1.0), (512, 2.0)], [(1, 0.1)]), REQUESTS, 512)
    steering = Steering(REQUESTS, K, 1 << 20, device, costs, lambda decision: decision, is_leader=True)
    learned, temperatures = LearnedPolicy(costs, AcceptanceModel(K)), torch.ones(K, device=device)
    steering.run([Arm(Policy.named("learned", K), learned, lambda: None, temperatures)], None)
    steering.tap = Tap(REQUESTS, K, HIDDEN, device)
    steering.tap.switch(60, whole_blocks=False)
    slots, ones = np.arange(REQUESTS), np.ones(REQUESTS, np.int32)
    device_slots, device_ones = torch.arange(REQUESTS, device=device), torch.from_numpy(ones).to(device)
    for _ in range(200):
        with no_waiting(device):
            steering.begin(continues=True)
            decision, _ = steering.decide(Batch(slots, ones, K * ones, 100 * ones, 50 * ones))
            steering.verified(device_slots, 2 * device_ones, device_ones)
            steering.proposed(torch.rand(REQUESTS, K, device=device), device_slots, slots, K, decision.budget or 0)
        synchronize(device)  # As vLLM does, for a step's output.
    drained = steering.journal.drain()
    assert drained["faults"] == {}  # A sync would have raised, and been counted here.
    assert len(drained["accepted"]) > 100 * REQUESTS


def test_the_cost_model_learns_a_real_staircase(device):
    """From a flat start-up table. Each size is padded to the next graph, as in vLLM."""
    sizes, width = (256, 512, 1024, 2048), 8192 if device.type == "cuda" else 256
    x, weights = torch.randn(sizes[-1], width, device=device), torch.randn(width, width, device=device)
    graphs = {size: captured(device, lambda size=size: x[:size] @ weights) for size in sizes}
    recorder, none = Recorder(1, 1, device), torch.zeros(0, device=device)

    def timed(tokens):
        recorder.begin(continues=False)
        graphs[padded := next(size for size in sizes if size >= tokens)]()
        recorder.verdicts(none, none, none, had_drafts=False)
        recorder.end(padded)
        synchronize(device)
        return next(recorder.finished())[:2]

    flat = np.median([timed(512)[1] for _ in range(5)])
    costs = CostModel(CostProfile([(size, flat) for size in sizes], [(1, 0.01)], sizes[-1]), 1, sizes[-1])
    shape, times = Shape(1, 1, 1, 1), {size: [] for size in sizes}
    for budget in np.random.default_rng(0).integers(0, sizes[-1], 600).tolist():
        padded, ms = timed(1 + budget)
        times[padded].append(ms)
        costs.learn(Outcome(shape, Plan(budget, 1), ms, 0.01, np.zeros((0, 1)), np.zeros(0), np.zeros(0)))
    predicted = [costs.verify_ms(shape, size - 1) for size in sizes]
    assert costs.verify_ms(shape, 1100) == pytest.approx(predicted[-1], rel=0.1)
    assert predicted[-1] > 2 * predicted[0]
    if device.type == "cuda":  # A shared processor's times wander.
        assert predicted == pytest.approx([np.median(own) for own in times.values()], rel=0.15)
