"""The worker extension on the real engine. Whatever it does, greedy output stays the target's."""

import hashlib
import itertools
import json

import numpy as np
import pytest

from adaptive.artifacts.head import Head
from adaptive.artifacts.importing import import_head
from adaptive.artifacts.samples import Samples
from adaptive.artifacts.scoring import confidences_of
from adaptive.budget.steps import labels
from tests.support import engines
from tests.support.tiny_models import BLOCK, HIDDEN, RANK, dspark, save_dspark

PROMPTS = [[1, 2, 3], [4, 4, 0, 7, 2] * 9, [5], [6, 1] * 4]
POLICIES = ["off", "stock", "off", "fixed:2", "learned", "off", "fixed:7", "off", "learned"]
SLOPED = json.dumps({"verify_curve": [[1, 10], [128, 100]], "draft_curve": [[1, 0.1]]}).encode()


def generate_while_switching(llm, switches, **sampling):
    """Switches every third step, with requests under way and others arriving."""
    from vllm import SamplingParams

    engine, outputs = llm.llm_engine, {}
    for step in range(1000):
        if step % 3 == 0:
            policies, artifacts = switches[step // 3 % len(switches)]
            engines.steer(llm, *policies, **artifacts)
        if step % 4 == 0 and step // 4 < len(PROMPTS):
            parameters = SamplingParams(temperature=0, max_tokens=60, ignore_eos=True, **sampling)
            engine.add_request(str(step // 4), {"prompt_token_ids": PROMPTS[step // 4]}, parameters)
        outputs |= {out.request_id: list(out.outputs[0].token_ids) for out in engine.step() if out.finished}
        if len(outputs) == len(PROMPTS):
            break
    return [outputs[str(number)] for number in range(len(PROMPTS))]


def switch_policies(model, draft, **options):
    llm = engines.start(model, dspark(draft), **options)
    (described, *_) = llm.collective_rpc("adaptive_attach")
    cost = engines.stage(llm, "profile", SLOPED)
    outputs = generate_while_switching(llm, [([policy], {"cost": cost}) for policy in POLICIES])
    return outputs, *engines.drain(llm), described


def check_switching(model, outputs, journal, faults):
    engines.assert_greedy(model, PROMPTS, outputs)
    steps = journal.steps
    assert faults == {}
    assert set(steps["drafted"]) >= {0, 2, BLOCK}
    assert (steps["length"][1:] <= steps["drafted"][:-1]).all()  # Nothing is offered that wasn't drafted.
    assert (steps["budget"] <= steps["offering"] * steps["length"]).all()
    assert ((steps["budget"] > 0) & (steps["budget"] < steps["offered"])).any()
    assert journal.verified.sum() == steps["budget"].sum()
    assert 0 < journal.accepted.sum() == steps["accepted"].sum()
    assert (steps["verify_ms"] > 0).all()


@pytest.mark.parametrize("is_async", [True, False])
def test_skipping_then_switching(tiny_target, tiny_draft, is_async):
    *result, described = engines.isolated(switch_policies, tiny_target, tiny_draft, async_scheduling=is_async)
    check_switching(tiny_target, *result)
    assert (described["positions"], described["head"]["width"]) == (BLOCK, HIDDEN + RANK)


def test_a_drafter_on_the_online_estimator(tiny_target, tmp_path):
    *result, described = engines.isolated(switch_policies, tiny_target, save_dspark(tmp_path, head=False))
    check_switching(tiny_target, *result)
    assert described["head"] is None
    journal = result[1]
    lengths = journal.steps["length"].repeat(journal.steps["blocks"])
    drafted = journal.confidences[np.arange(BLOCK) < lengths[:, None]]
    assert 0 < drafted.min() < drafted.max() < 1


def draft_two(model, draft, configured):
    llm = engines.start(model, dspark(draft, num_speculative_tokens=configured, draft_sample_method="probabilistic"))
    llm.collective_rpc("adaptive_attach")
    engines.steer(llm, "fixed:2")
    return engines.generate(llm, PROMPTS, temperature=1, seed=0), engines.drain(llm)[0].confidences[:, :2]


def test_a_short_block_is_what_a_drafter_configured_for_that_length_makes(tiny_target, tiny_draft):
    shortened, configured = (engines.isolated(draft_two, tiny_target, tiny_draft, length) for length in (BLOCK, 2))
    assert shortened[0] == configured[0]
    assert shortened[1] == pytest.approx(configured[1], abs=1e-5)


def break_on_rank(worker, rank, path):
    """Makes the method at `path` raise on every other call."""
    if worker.rank != rank:
        return
    *owners, name = path.split(".")
    owner, calls = worker._adaptive, itertools.count()
    for attribute in owners:
        owner = getattr(owner, attribute)
    sound = getattr(owner, name)

    def broken(*args):
        if next(calls) % 2 == 0:
            raise ZeroDivisionError("broken on purpose")
        return sound(*args)

    setattr(owner, name, broken)


def spoil_head(worker):
    """NaN for the tokens that follow an odd one."""
    import torch

    model = worker.model_runner.speculator.model
    sound = model.compute_confidence
    model.compute_confidence = lambda hidden, markov: torch.where(markov[:, 0] < 0, torch.nan, sound(hidden, markov))


def spoil_clock(worker):
    import torch

    torch.Event.elapsed_time = lambda *_: float("inf")


def constant_head(logit):
    return Head({"weight": np.zeros((1, HIDDEN + RANK)), "bias": np.array([logit])}).to_bytes()


def run_two_ranks(model, draft):
    llm = engines.start(model, dspark(draft), tensor_parallel_size=2, enable_expert_parallel=True)
    llm.collective_rpc("adaptive_attach")
    cost, sure = engines.stage(llm, "profile", SLOPED), engines.stage(llm, "head", constant_head(5))
    doubtful = engines.stage(llm, "head", constant_head(-5))
    switches, results = [([policy], {"cost": cost, "keep": [sure, doubtful]}) for policy in POLICIES], {}
    results["switching"] = generate_while_switching(llm, switches), *engines.drain(llm)
    for name, head in (("sure", sure), ("doubtful", doubtful)):
        engines.steer(llm, "stock", head=head, cost=cost, keep=[sure, doubtful])
        results[name] = engines.generate(llm, PROMPTS), *engines.drain(llm)

    llm.collective_rpc(break_on_rank, args=(1, "stage"))
    content = constant_head(0)
    results["refusals"] = llm.collective_rpc(
        "adaptive_stage", args=("head", hashlib.sha256(content).hexdigest(), content)
    )
    llm.collective_rpc(break_on_rank, args=(0, "steering._plan"))
    results["exception"] = generate_while_switching(llm, switches), *engines.drain(llm)
    llm.llm_engine.engine_core.shutdown()
    return results


@pytest.fixture(scope="module")
def two_ranks(tiny_moe, tiny_draft):
    return engines.isolated(run_two_ranks, tiny_moe, tiny_draft)


def test_switching_on_two_ranks(two_ranks, tiny_moe):
    check_switching(tiny_moe, *two_ranks["switching"])


def test_the_budget_follows_a_swapped_head(two_ranks, tiny_moe):
    shares = {}
    for name in ("sure", "doubtful"):
        outputs, journal, _ = two_ranks[name]
        engines.assert_greedy(tiny_moe, PROMPTS, outputs)
        shares[name] = journal.steps["budget"].sum() / journal.steps["offered"].sum()
    assert shares["doubtful"] < 0.15 < 0.9 < shares["sure"]


def test_one_ranks_refusal_is_heard(two_ranks):
    assert two_ranks["refusals"] == [None, "broken on purpose"]


def test_an_exception_falls_back_on_both_ranks(two_ranks, tiny_moe):
    outputs, _, faults = two_ranks["exception"]
    engines.assert_greedy(tiny_moe, PROMPTS, outputs)
    assert faults["exception"] > 10


def run_with_faults(model, draft):
    llm = engines.start(model, dspark(draft))
    llm.collective_rpc("adaptive_attach")
    cost, results = engines.stage(llm, "profile", SLOPED), {}
    switches = [([policy], {"cost": cost}) for policy in POLICIES]
    llm.collective_rpc(spoil_head)
    results["confidence"] = generate_while_switching(llm, switches), *engines.drain(llm)
    for hook in ("_recorder.begin", "_recorder.verdicts", "_calibrated", "_observe"):
        llm.collective_rpc(break_on_rank, args=(0, f"steering.{hook}"))
        results[hook] = generate_while_switching(llm, switches), *engines.drain(llm)
        llm.collective_rpc(mend, args=(hook,))
    llm.collective_rpc(spoil_clock)
    results["timing"] = generate_while_switching(llm, switches), *engines.drain(llm)
    return results


def mend(worker, hook):
    steering = worker._adaptive.steering
    delattr(steering._recorder if "." in hook else steering, hook.rpartition(".")[2])


def test_faults_are_counted_and_lose_no_request(tiny_target, tiny_draft):
    results, exceptions = engines.isolated(run_with_faults, tiny_target, tiny_draft), 0
    for name, (outputs, journal, faults) in results.items():
        engines.assert_greedy(tiny_target, PROMPTS, outputs)
        assert np.isfinite(journal.confidences).all()
        assert np.isfinite(journal.steps["predicted_ms"]).all()
        if name in ("confidence", "timing"):
            assert faults[name] > 0
        else:
            assert faults["exception"] > exceptions
            exceptions = faults["exception"]


def run_a_trial_that_lapses(model, draft):
    llm = engines.start(model, dspark(draft))
    llm.collective_rpc("adaptive_attach")
    engines.steer(llm, "off", "fixed:3")
    outputs, (during, _) = engines.generate(llm, PROMPTS * 2, max_tokens=200), engines.drain(llm)
    llm.collective_rpc("adaptive_drain", args=(1e-9,))
    engines.generate(llm, PROMPTS)
    return outputs, during.steps, engines.drain(llm)[0].steps


def test_a_trial_alternates_and_returns_to_the_baseline_unless_renewed(tiny_target, tiny_draft):
    outputs, during, after = engines.isolated(run_a_trial_that_lapses, tiny_target, tiny_draft)
    engines.assert_greedy(tiny_target, PROMPTS * 2, outputs)
    assert set(during["arm"]) == {0, 1}
    assert (during["drafted"] == 3 * during["arm"])[:-2].all()  # vLLM itself drafts nothing for the last tokens.
    assert not after["drafted"].any()


def test_another_vllm_is_refused_with_what_changed(monkeypatch):
    from adaptive.engine import hooks

    hooks.check_vllm()
    monkeypatch.setattr(hooks.AdaptiveVerificationManager, "get_num_tokens", lambda self, by_request: 0)
    with pytest.raises(RuntimeError, match=r"get_num_tokens\(by_request\) was \(scheduled_tokens, "):
        hooks.check_vllm()


def sample_head_inputs(model, draft):
    llm = engines.start(model, dspark(draft))
    llm.collective_rpc("adaptive_attach")
    cost, taken = engines.stage(llm, "profile", SLOPED), []
    for seconds in (0, 60, 1e-9):
        llm.collective_rpc("adaptive_sample", args=(seconds, False, 0))
        generate_while_switching(llm, [([policy], {"cost": cost}) for policy in POLICIES])
        taken.append((llm.collective_rpc("adaptive_sample", args=(60, False, 1 << 30))[0], engines.drain(llm)[0]))
    return taken


def test_samples_are_what_the_head_read_and_are_taken_only_on_request(tiny_target, tiny_draft):
    (before, _), (raw, journal), (lapsed, _) = engines.isolated(sample_head_inputs, tiny_target, tiny_draft)
    samples = Samples.from_workers({"replica": raw}, HIDDEN + RANK)
    judged, passed = labels(journal.verified, journal.accepted, BLOCK)
    assert before["features"] == lapsed["features"] == b""
    assert samples.passed.tolist() == passed[judged].tolist() != []
    assert confidences_of(import_head(tiny_draft), samples) == pytest.approx(journal.confidences[judged], abs=0.01)
