import numpy as np
import pytest

from adaptive.budget.cost import CostProfile
from adaptive.budget.steps import Shape
from adaptive.budget.stock import StockRule
from tests.support.bare_manager import bare_manager


def random_curve(rng, largest):
    sizes = np.unique(rng.integers(1, largest, rng.integers(1, 12)))
    return list(zip(sizes.tolist(), (1 + sizes * rng.random() / 20 + rng.random(len(sizes))).tolist(), strict=True))


@pytest.mark.parametrize("seed", range(20))
def test_the_replays_stock_rule_is_vllms(seed):
    rng = np.random.default_rng(seed)
    profile = CostProfile(random_curve(rng, 400), random_curve(rng, 40), int(rng.choice([0, 64, 200, 1000])))
    max_logits = int(rng.choice([40, 100, 10_000]))
    manager, rule = bare_manager(profile, 32, 7, 1024, max_logits), StockRule(profile, 32, 1024)
    for _ in range(30):
        requests = int(rng.integers(1, 33))
        confidences = manager._stale_confidences[manager._stale_idx].np
        confidences[:] = rng.random((32, 7)) ** rng.random()
        in_prompt = rng.random(requests) < 0.1
        manager.req_states.prefill_len.np[:requests] = np.where(in_prompt, 500, 50)
        tokens, drafts = np.where(in_prompt, 20, 1), rng.integers(0, 8, requests) * ~in_prompt
        theirs = manager.get_num_tokens(tokens + drafts, drafts, np.arange(requests)) - tokens.sum()
        shape = Shape(requests, (~in_prompt).sum(), tokens.sum(), 0, 0, min(drafts.sum(), max_logits - requests))
        assert rule.budget(shape, confidences[:requests], drafts) == theirs
