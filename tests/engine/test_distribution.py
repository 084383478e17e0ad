"""At temperature 1 the output follows the target's distribution, however the budget trims the drafts."""

import json

import numpy as np
import pytest
from scipy.stats import chi2

from tests.support import engines
from tests.support.tiny_models import VOCABULARY, dspark

STREAMS, DRAFTS, LENGTH = 3, 2, 250
SIGNIFICANCE = 1e-3
PROMPTS = [[first, second] for first in range(VOCABULARY) for second in range(6)]
# Verifying anything costs a lump, and up to four drafts fit in it: the budget is 0 or 4 of 6, as confidence goes.
COSTS = [(STREAMS, 1.0), (STREAMS + 4, 1.53), (128, 100.0)]


def peek_at_current_confidences(worker):
    """The mutant: the budget then depends on the very tokens that it decides to verify."""
    manager = worker.model_runner.adaptive_verification
    honest = manager.get_num_tokens

    def peeking(*args):
        manager._stale_confidences[manager._stale_idx].np[:] = manager._confidence_probs.numpy()
        return honest(*args)

    manager.get_num_tokens = peeking


def sample_honestly_then_mutated(model, draft, method):
    speculation = dspark(
        draft, draft_sample_method="probabilistic", rejection_sample_method=method, num_speculative_tokens=DRAFTS
    )
    llm = engines.start(model, speculation, max_num_seqs=STREAMS, seed=0)
    llm.collective_rpc(engines.set_costs, args=(COSTS,))
    honest, counters = engines.generate(llm, PROMPTS, temperature=1, max_tokens=LENGTH), engines.counters(llm)
    llm.collective_rpc(peek_at_current_confidences)
    return honest, counters, engines.generate(llm, PROMPTS, temperature=1, max_tokens=LENGTH)


def p_value(model, prompts, outputs):
    """At the target's odds: of every token's count, and of the count of even tokens that follow even ones."""
    pairs = list(zip(prompts, outputs, strict=True))
    p = np.concatenate([engines.reference_logits(model, *pair).softmax(-1).double().numpy() for pair in pairs])
    residual = np.eye(VOCABULARY)[np.concatenate(outputs)] - p
    excess, covariance = residual.sum(0)[1:], (np.diag(p.sum(0)) - p.T @ p)[1:, 1:]
    of_counts = chi2.sf(excess @ np.linalg.solve(covariance, excess), VOCABULARY - 1)

    after_even = np.concatenate([[prompt[-1], *output[:-1]] for prompt, output in pairs]) % 2 == 0
    p_even = p[after_even, ::2].sum(axis=1)
    of_parity = chi2.sf(residual[after_even, ::2].sum() ** 2 / (p_even @ (1 - p_even)), 1)
    print(f"p = {of_counts:.2g} and {of_parity:.2g}")
    return 2 * min(of_counts, of_parity)


@pytest.mark.parametrize("method", ["standard", "block"])
def test_sampling_is_lossless_and_a_peeking_budget_is_caught(tiny_target, tiny_draft, method):
    honest, counters, mutated = engines.isolated(sample_honestly_then_mutated, tiny_target, tiny_draft, method)
    assert counters["spec_decode_num_accepted_tokens"] > 1000
    assert counters["spec_decode_num_verified_tokens"] < 0.6 * counters["spec_decode_num_draft_tokens"]
    assert p_value(tiny_target, PROMPTS, honest) > SIGNIFICANCE
    assert p_value(tiny_target, PROMPTS, mutated) < SIGNIFICANCE


def sample_in_a_trial(model, draft):
    llm = engines.start(model, dspark(draft, draft_sample_method="probabilistic"), max_num_seqs=STREAMS, seed=0)
    llm.collective_rpc("adaptive_attach")
    verify_curve = [[STREAMS, 1.0], [STREAMS + 4, 1.2], [128, 100.0]]
    profile = {"verify_curve": verify_curve, "draft_curve": [[1, 0]], "cudagraph_limit": 128}
    cost = engines.stage(llm, "profile", json.dumps(profile).encode())
    engines.steer(llm, "off", "learned", cost=cost)
    return engines.generate(llm, PROMPTS, temperature=1, max_tokens=LENGTH), engines.drain(llm)[0].steps


def test_sampling_is_lossless_under_learned_and_across_switches(tiny_target, tiny_draft):
    outputs, steps = engines.isolated(sample_in_a_trial, tiny_target, tiny_draft)
    assert steps["switched"].sum() > 10
    assert ((steps["budget"] > 0) & (steps["budget"] < steps["offered"])).sum() > 500
    assert p_value(tiny_target, PROMPTS, outputs) > SIGNIFICANCE
