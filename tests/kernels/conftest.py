import copy
import pkgutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import vllm.v1.worker.cpu.shm  # noqa: F401

from adaptive.engine.cpu.kernels import REPLACEMENTS

SLOTS, DRAFTS, VOCABULARY, MAX_LENGTH = 8, 4, 200, 96


def assert_same(ours, theirs):
    if isinstance(theirs, torch.Tensor):
        torch.testing.assert_close(ours, theirs)
    elif isinstance(theirs, SimpleNamespace):
        assert_same(list(vars(ours).values()), list(vars(theirs).values()))
    elif isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)


def full_name(name):
    (match,) = [full for full in REPLACEMENTS if full.endswith("." + name)]
    return match


@pytest.fixture
def agree():
    """Calls a launcher and its replacement on copies of the arguments. Results and side effects must match."""

    def check(name, *args, view=lambda result: result, scratch=(), **kwargs):
        outcomes = []
        for function in (REPLACEMENTS[full_name(name)], pkgutil.resolve_name(full_name(name))):
            own_args, own_kwargs = copy.deepcopy((args, kwargs))
            with torch.compiler.set_stance("force_eager"):
                result = view(function(*own_args, **own_kwargs))
            kept = [argument for index, argument in enumerate(own_args) if index not in scratch]
            outcomes.append((result, kept, list(own_kwargs.values())))
        assert_same(*outcomes)
        return outcomes[0][0]

    return check


@pytest.fixture
def agree_within(monkeypatch):
    """Runs vLLM code with its own kernels, then with the named ones replaced. The results must match."""
    from vllm.triton_utils.dispatcher import KernelOverride

    def check(names, run):
        theirs = copy.deepcopy(run())
        with monkeypatch.context() as patch, torch.compiler.set_stance("force_eager"):
            for name in map(full_name, names):
                patch.setattr(name, KernelOverride(pkgutil.resolve_name(name), REPLACEMENTS[name]))
            assert_same(run(), theirs)

    return check


def ints(values, dtype=torch.int32):
    return torch.as_tensor(np.asarray(values), dtype=dtype)


@pytest.fixture(params=range(6))
def batch(request):
    """A step that mixes verification, plain decoding, and first, middle and last chunks of prompts."""
    rng = np.random.default_rng(request.param)
    torch.manual_seed(request.param)
    requests = int(rng.integers(1, SLOTS + 1))
    slots = rng.permutation(SLOTS)[:requests]
    prefill_len = rng.integers(4, 40, SLOTS)
    decoding = rng.random(SLOTS) < 0.7
    computed = np.where(decoding, prefill_len + rng.integers(0, 20, SLOTS), rng.integers(0, prefill_len))
    drafts = (rng.integers(0, DRAFTS + 1, SLOTS) * decoding)[slots]
    chunks = np.minimum(rng.integers(1, 20, SLOTS), prefill_len - computed)
    counts = np.where(decoding, 1, chunks)[slots] + drafts
    sampled = np.where((computed < prefill_len)[slots] & ((computed + chunks) < prefill_len)[slots], 0, 1)
    sampled += rng.integers(0, drafts + 1)
    offsets, logit_offsets = np.r_[0, counts.cumsum()], np.r_[0, (drafts + 1).cumsum()]
    places = np.concatenate([np.arange(count + 1) for count in drafts])
    positions = np.concatenate([computed[slot] + np.arange(count) for slot, count in zip(slots, counts, strict=True)])
    logits_indices = ints(np.repeat(offsets[1:] - drafts - 1, drafts + 1) + places, torch.int64)
    return SimpleNamespace(
        rng=rng,
        num_reqs=requests,
        idx_mapping=ints(slots, torch.int64),
        expanded=ints(slots.repeat(drafts + 1), torch.int64),
        places=ints(places),
        query_start_loc=ints(offsets),
        cu_num_logits=ints(logit_offsets),
        num_scheduled_tokens=counts,
        prefill_len=ints(prefill_len),
        computed=ints(computed),
        seq_lens=ints(computed[slots] + counts),
        positions=ints(positions, torch.int64),
        logits_indices=logits_indices,
        logit_positions=ints(positions, torch.int64)[logits_indices],
        num_sampled=ints(sampled),
        num_rejected=ints(np.where(sampled, drafts + 1 - sampled, 0)),
        all_tokens=ints(rng.integers(0, 6, (SLOTS, MAX_LENGTH))),
        logits=torch.randn(len(places), VOCABULARY) * 3,
        temperature=torch.tensor(rng.choice([0, 0.6, 1, 1.5], SLOTS), dtype=torch.float32),
        seeds=ints(rng.integers(-(2**63), 2**63, SLOTS), torch.int64),
    )
