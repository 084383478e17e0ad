import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from adaptive.budget.allocation import allocate

requests = st.tuples(st.lists(st.sampled_from([0, 0.25, 0.3, 0.9, 1]), min_size=4, max_size=4), st.integers(0, 4))


@given(st.lists(requests, min_size=1, max_size=9), st.integers(0, 40))
def test_the_best_slots_win_and_ties_go_by_request_then_position(batch, budget):
    confidences, drafts = zip(*batch, strict=True)
    survival = np.cumprod(np.float32(confidences), axis=1)
    slots = sorted((-survival[r, k], r, k) for r, count in enumerate(drafts) for k in range(count))
    expected = np.bincount([r for _, r, _ in slots[:budget]], minlength=len(batch))
    assert allocate(torch.tensor(confidences).float(), torch.tensor(drafts), budget).tolist() == expected.tolist()


def test_it_compiles_whole():
    arguments = torch.rand(6, 7), torch.full((6,), 7, dtype=torch.int32), torch.tensor(11)
    assert torch.equal(torch.compile(allocate, fullgraph=True, backend="aot_eager")(*arguments), allocate(*arguments))


def test_it_reads_nothing_back():
    """Meta tensors have no values, so any read would raise."""
    with torch.device("meta"):
        assert allocate(torch.rand(6, 7), torch.full((6,), 7), torch.tensor(11)).shape == (6,)
