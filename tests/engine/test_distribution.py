"""At temperature 1 the output follows the target's distribution, however the budget trims the drafts."""

import json

import numpy as np
import pytest
from scipy.stats import chi2

from tests.support import engines
from tests.support.tiny_models import VOCABULARY, dspark

STREAMS, DRAFTS, LENGTH = 3, 2, 250
PROMPTS = [[first, second] for first in range(VOCABULARY) for second in range(6)]
# Verifying anything costs a lump, and up to four drafts fit in it: the budget is 0 or 4 of 6, as confidence goes.
COSTS = [(STREAMS, 1.0), (STREAMS + 4, 1.75), (128, 100.0)]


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
    """Of each token's count after even and odd ones, and of the count of even ones, at the target's odds."""
    residuals, probabilities, previous = [], [], []
    for prompt, output in zip(prompts, outputs, strict=True):
        p = engines.reference_logits(model, prompt, output).softmax(-1).double().numpy()
        probabilities.append(p)
        residuals.append(np.eye(VOCABULARY)[output] - p)
        previous += (prompt + output)[len(prompt) - 1 : -1]
    residual, p, parity = np.concatenate(residuals), np.concatenate(probabilities), np.array(previous) % 2
    statistic = 0.0
    even = np.arange(VOCABULARY) % 2 == 0
    p_even = p[:, even].sum(axis=1)
    parity_statistic = residual[:, even].sum() ** 2 / (p_even @ (1 - p_even))
    for rows in (parity == 0, parity == 1):
        excess = residual[rows].sum(0)[1:]
        covariance = (np.diag(p[rows].sum(0)) - p[rows].T @ p[rows])[1:, 1:]
        statistic += excess @ np.linalg.solve(covariance, excess)
    return 2 * min(chi2.sf(statistic, 2 * (VOCABULARY - 1)), chi2.sf(parity_statistic, 1))


@pytest.mark.parametrize("method", ["standard", "block"])
def test_sampling_is_lossless_and_a_peeking_budget_is_caught(tiny_target, tiny_draft, method):
    honest, counters, mutated = engines.isolated(sample_honestly_then_mutated, tiny_target, tiny_draft, method)
    assert counters["spec_decode_num_accepted_tokens"] > 1000
    assert counters["spec_decode_num_verified_tokens"] < 0.6 * counters["spec_decode_num_draft_tokens"]
    assert p_value(tiny_target, PROMPTS, honest) > 1e-3
    assert p_value(tiny_target, PROMPTS, mutated) < 1e-6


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
    assert p_value(tiny_target, PROMPTS, outputs) > 1e-3
