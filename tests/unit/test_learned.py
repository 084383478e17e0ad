"""The learned policy and its parts, on made-up costs and acceptance."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from adaptive.bench.replay import Replay, Run
from adaptive.bench.scenario import Scenario
from adaptive.budget.acceptance import AcceptanceModel
from adaptive.budget.allocation import allocate, calibrate_on_device
from adaptive.budget.calibration import Calibration, logit
from adaptive.budget.cost import CostModel, CostProfile
from adaptive.budget.learned import LearnedPolicy
from adaptive.budget.steps import Outcome, Plan, Shape

GRAPHS = [(size, 5 + size / 20) for size in (1, 2, 4, 8, 16, 32, 64, 128)]
PROFILE = CostProfile([*GRAPHS, (256, 40.0)], [(1, 1.0), (32, 2.0)], cudagraph_limit=128)
COSTS = {"verify_curve": [[1, 5], [16, 6], [1024, 100]], "draft_curve": [[1, 1], [128, 8]]}
SHORT_BLOCKS = {**COSTS, "draft_curve": [[1, 3], [32, 12]], "draft_block_length": 7, "draft_per_omitted_position": -0.2}
HEALTHY = {"rates": [0.75] * 7}
COLLAPSED = {"rates": [0.02] * 7, "head_rates": HEALTHY["rates"]}


def decoding(requests, context=100):
    return Shape(requests, requests, requests, requests * context, requests, 7 * requests, 7)


def timed(shape, budget, verify_ms):
    return Outcome(shape, Plan(budget, 7), verify_ms, 1.0, np.zeros((0, 7)), np.zeros(0), np.zeros(0))


def replay(**scenario):
    defaults = {"costs": COSTS, "acceptance": HEALTHY, "concurrency": [16], "steps": 700, "warm_up_steps": 300}
    return Replay(Scenario(**defaults | scenario), Path("made-up"))


def speeds(simulation, *arms):
    return simulation.run(list(arms)).speeds(simulation.scenario.concurrency[0]).values()


@given(st.lists(st.tuples(st.integers(1, 32), st.integers(0, 7), st.floats(0.1, 500)), max_size=30))
def test_costs_stay_positive_and_monotone_in_tokens(steps):
    costs = CostModel(PROFILE, 32, 256)
    for requests, drafts, ms in steps:
        costs.learn(timed(decoding(requests), requests * drafts, ms))
    for times in (costs.options(decoding(1), 7)[1], costs.options(decoding(32), 7)[1]):
        assert times[0] > 0
        assert (np.diff(times) >= 0).all()


def test_the_staircase_is_kept_and_context_is_learned():
    def truth(shape, budget):
        return 2 * next(ms for size, ms in GRAPHS if size >= shape.tokens + budget) + shape.context / 1e4

    costs, rng = CostModel(PROFILE, 32, 256), np.random.default_rng(0)
    for _ in range(600):
        shape = decoding(int(rng.integers(1, 17)), int(rng.integers(100, 8000)))
        budget = int(rng.integers(shape.max_budget + 1))
        costs.learn(timed(shape, budget, truth(shape, budget) * rng.normal(1, 0.02)))
    for shape, budget in [
        (decoding(12, 200), 21),
        (decoding(12, 200), 52),
        (decoding(12, 200), 53),
        (decoding(2, 7000), 3),
    ]:
        assert costs.verify_ms(shape, budget) == pytest.approx(truth(shape, budget), rel=0.03)


def test_one_slow_step_hardly_counts_even_at_a_new_size():
    costs, shape = CostModel(PROFILE, 32, 256), decoding(16)
    for _ in range(50):
        costs.learn(timed(shape, 16, 6.6))
    before = costs.verify_ms(shape, 48)
    costs.learn(timed(shape, 48, 2000.0))
    assert costs.verify_ms(shape, 48) == pytest.approx(before, rel=0.02)


def test_costs_are_still_learned_when_every_third_step_stalls():
    costs, shape, rng = CostModel(PROFILE, 32, 256), decoding(16), np.random.default_rng(0)
    for ms in (6.6, 5.5):
        for step in range(300):
            costs.learn(timed(shape, 16, ms * rng.normal(1, 0.02) + 1000 * (step % 3 == 0)))
        assert costs.verify_ms(shape, 16) == pytest.approx(ms, rel=0.02)


def test_a_pinned_profile_is_used_as_written():
    costs = CostModel(PROFILE, 32, 256, pinned=True)
    costs.learn(timed(decoding(8), 8, 50.0))
    assert costs.verify_ms(decoding(8), 8) == 5.8


def test_calibration_recovers_each_positions_truth_from_censored_labels():
    rng, calibration, shifts = np.random.default_rng(0), Calibration(4), np.array([-1.0, 0.0, 0.5, -0.5])
    for _ in range(200):
        logits, verified = rng.normal(1, 2, (64, 4)).astype(np.float32), rng.integers(0, 5, 64)
        accepted = (rng.random((64, 4)) < expit(0.6 * logits + shifts)).cumprod(axis=1).sum(axis=1)
        calibration.learn(logits, verified, np.minimum(accepted, verified), age=16)
    probes = np.array([[-1.0], [1.0], [3.0]], np.float32)
    assert calibration.probabilities(probes) == pytest.approx(expit(0.6 * probes + shifts), abs=0.06)


@given(st.lists(st.floats(width=32), min_size=3, max_size=3), st.booleans())
def test_the_device_never_sees_anything_but_probabilities(values, calibrates):
    parameters = torch.tensor([[0.5, 1, 4], [-7, 0, 7]]) if calibrates else None
    result = calibrate_on_device(torch.tensor([values]), parameters)
    assert ((result >= 0) & (result <= 1)).all()


def test_the_device_and_the_host_calibrate_alike():
    calibration, confidences = Calibration(3), torch.rand(5, 3)
    calibration.parameters = np.float32([[0.5, 1, 2], [-1, 0, 1]])
    on_device = calibrate_on_device(confidences, torch.from_numpy(calibration.parameters))
    assert on_device.numpy() == pytest.approx(calibration.probabilities(logit(confidences.numpy())), abs=1e-5)


def first_token_is_a(choose_budget):
    """The DSpark paper's appendix A: the share of A, where the target has 0.7 and the draft 0.5."""
    rng, count, trials = np.random.default_rng(0), 0, 4000
    for _ in range(trials):
        is_a = rng.random() < 0.5
        confidences = np.float32([[0.8, 0.9 if is_a else 0.0]])
        is_accepted = is_a or rng.random() < 0.3 / 0.5
        budget = choose_budget(confidences, is_accepted * (1 + (rng.random() < confidences[0, 1])))
        is_verified = allocate(torch.from_numpy(confidences), torch.tensor([2]), budget).item() > 0
        count += (is_a or not is_accepted) if is_verified else rng.random() < 0.7
    return count / trials


def test_the_papers_counter_example():
    times = 1 / np.array([1.0, 0.5, 0.45])
    costs = CostModel(CostProfile(list(enumerate(times, 1)), [(1, 0.0)]), 1, 3, pinned=True)
    policy, shape, budgets = LearnedPolicy(costs, AcceptanceModel(2), may_skip=False), Shape(1, 1, 1, 9, 1, 2, 2), set()

    def learned(confidences, accepted):
        plan = policy.plan(shape)
        outcome = np.array([plan.budget]), np.array([min(accepted, plan.budget)])
        policy.learn(Outcome(shape, plan, times[plan.budget], 0.0, confidences, *outcome))
        budgets.add(plan.budget)
        return plan.budget

    def peeking(confidences, _):
        return int((np.r_[1, 1 + confidences.cumprod().cumsum()] / times).argmax())

    assert first_token_is_a(peeking) == pytest.approx(0.85, abs=0.02)
    assert first_token_is_a(learned) == pytest.approx(0.7, abs=0.02)
    assert budgets >= {0, 2}


@pytest.mark.parametrize(
    "scenario",
    [
        {"concurrency": [1]},
        {"startup_costs": {"verify_curve": [[1, 20], [1024, 20]], "draft_curve": [[1, 9]]}},
        {"startup_costs": {"verify_curve": [[1, 5], [16, 6], [20, 60], [1024, 900]], "draft_curve": [[1, 1]]}},
        {"acceptance": {"rates": [0.85] * 7, "head_rates": [0.6, 0.5, 0.1, 0.1, 0.1, 0.1, 0.1], "head_scale": 0.5}},
        {"changes": [{"step": 150, "costs": {**COSTS, "verify_curve": [[1, 5], [16, 6], [1024, 400]]}}]},
        {"prompt_tokens": 200, "output_tokens": 100},
    ],
    ids=["one request", "flat table", "sizes wrongly ruled out", "timid head", "costs change", "prompts"],
)
def test_it_nears_the_oracle(scenario):
    learned, oracle = speeds(replay(**scenario), "learned", "oracle")
    assert learned > 0.97 * oracle


@pytest.mark.parametrize("requests", [1, 16])
def test_blocks_are_short_while_that_pays_and_grow_with_acceptance(requests):
    changes = [{"step": 700, "acceptance": {"rates": [0.95] * 7}}]
    scenario = {"costs": SHORT_BLOCKS, "acceptance": {"rates": [0.55] * 7}, "changes": changes, "steps": 1700}
    simulation = replay(**scenario, warm_up_steps=200, concurrency=[requests])
    learned, oracle, stock = (
        np.array([s.tokens / s.seconds for s in Run(simulation, arm, requests).samples()[1:]])
        for arm in ("learned", "oracle", "stock")
    )
    assert learned[:3].sum() > max(0.97 * oracle[:3].sum(), 1.03 * stock[:3].sum())
    assert learned[6:].sum() > 0.97 * oracle[6:].sum()


def test_it_steps_aside_in_a_collapse_and_comes_back():
    changes = [{"step": 200, "acceptance": COLLAPSED}, {"step": 1000, "acceptance": HEALTHY}]
    simulation = replay(changes=changes, steps=2000, warm_up_steps=0)
    learned, plain = (
        [s.tokens / s.seconds for s in Run(simulation, arm, 16).samples()[1:]] for arm in ("learned", "off")
    )
    assert min(learned[2:5]) > 0.97 * plain[0]
    assert min(learned[6:]) > 0.97 * learned[0] > 1.3 * plain[0]


def test_a_limit_on_time_per_token_is_kept_at_the_most_streams_that_allow_it():
    (limited,) = replay(concurrency=[128], max_time_per_token_ms=8).run(["learned"]).results
    free = replay(concurrency=[24, 32, 40, 48, 128]).run(["learned"]).results
    assert 7 < 1e3 / limited.tokens_per_second_per_user.mean <= 8 < 1e3 / free[-1].tokens_per_second_per_user.mean
    best_within = max(result.tokens_per_second.mean for result in free if result.tokens_per_second_per_user.mean >= 125)
    assert limited.tokens_per_second.mean > 0.97 * best_within
