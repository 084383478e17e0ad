"""Sampling kernels, against vLLM's under Triton's interpreter. The same seeds must draw the same tokens."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p_pytorch
from vllm.v1.worker.gpu.sample.logprob import compute_topk_scores
from vllm.v1.worker.gpu.spec_decode import rejection_sampler, rejection_sampler_utils
from vllm.v1.worker.gpu.structured_outputs import StructuredOutputsWorker

from adaptive.engine.cpu.kernels import sampling
from tests.kernels.conftest import DRAFTS, SLOTS, VOCABULARY, ints

# The interpreter has none.
DEVICE_LIBRARY = SimpleNamespace(log1p=lambda x: rejection_sampler_utils.tl.log(1 + x), isnan=lambda x: x != x)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:triton")


def test_temperature_and_min_p(agree, batch):
    agree("apply_temperature", batch.logits, batch.expanded, batch.temperature)
    agree("apply_min_p", batch.logits, batch.expanded, batch.temperature / 10)


def test_nan_is_counted_and_never_drafted(agree, batch, monkeypatch):
    monkeypatch.setattr("vllm.v1.worker.gpu.metrics.logits.libdevice", DEVICE_LIBRARY)
    batch.logits[0, :3] = torch.nan
    assert agree("get_num_nans", batch.logits, scratch=[0])[0] == 3
    assert agree("greedy_argmax", batch.logits, scratch=[0])[0] >= 3


@pytest.mark.parametrize(("use_k", "use_p"), [(True, False), (False, True), (True, True)])
def test_top_k_and_top_p(batch, use_k, use_p):
    """Against vLLM's PyTorch version: its Triton one synchronises across the grid, which the interpreter can't."""
    rows = len(batch.logits)
    k = ints(batch.rng.choice([1, 5, 50, VOCABULARY], rows)) if use_k else None
    p = torch.tensor(batch.rng.choice([1e-6, 0.3, 0.9, 0.999, 1.0], rows)).float() if use_p else None
    expected = apply_top_k_top_p_pytorch(batch.logits.clone(), k, p)
    torch.testing.assert_close(sampling.apply_top_k_top_p(batch.logits, k, p), expected)


@pytest.mark.parametrize("scale", [1, 0.01])
def test_target_sampling(agree, batch, scale):
    request = batch.expanded, batch.temperature, batch.seeds, batch.logit_positions
    agree("gumbel_sample", batch.logits * scale, *request, apply_temperature=False, is_drafting=False)


@pytest.mark.parametrize("column_per_token", [False, True])
def test_draft_sampling_keeps_its_logits(agree, batch, column_per_token):
    requests = batch.num_reqs
    slots = torch.where(torch.arange(requests) == 2, -1, batch.idx_mapping)
    agree(
        "gumbel_sample",
        *(batch.logits[:requests], slots, batch.temperature, batch.seeds, batch.positions[:requests]),
        apply_temperature=True,
        is_drafting=True,
        logits_cache=torch.zeros(SLOTS, DRAFTS, VOCABULARY),
        logits_cache_col=torch.randint(0, DRAFTS, (requests,) if column_per_token else (), dtype=torch.int32),
        bias=torch.randn(requests, VOCABULARY),
    )


@pytest.mark.parametrize("by_block", [False, True])
@pytest.mark.parametrize("probabilistic", [False, True])
def test_rejection_sampling(agree, batch, by_block, probabilistic, monkeypatch):
    monkeypatch.setattr(rejection_sampler_utils, "tldevice", DEVICE_LIBRARY)
    similar = batch.logits + torch.randn_like(batch.logits)
    cache = torch.zeros(SLOTS, DRAFTS + 1, VOCABULARY)
    cache[batch.expanded, batch.places] = similar * batch.temperature[batch.expanded, None].clamp(min=0.1)
    drafts = similar.argmax(-1).roll(1).int()
    drafts[batch.places >= 3 + batch.expanded % 3] = -1

    def tokens(result):
        sampled, counts = result
        return sampled * (torch.arange(DRAFTS + 1) < counts[:, None]), counts

    agree(
        "rejection_sample",
        batch.logits,
        SimpleNamespace(values=cache, row_mapping=None) if probabilistic else None,
        *(drafts, batch.cu_num_logits, batch.logit_positions, batch.idx_mapping, batch.expanded, batch.places),
        *(batch.temperature, batch.seeds, DRAFTS),
        use_block_verification=by_block,
        view=tokens,
    )


def test_penalties(agree, batch):
    masks = torch.randint(-(2**31), 2**31, (SLOTS, -(-VOCABULARY // 32)), dtype=torch.int32)
    counts = torch.randint(0, 2, (SLOTS, VOCABULARY), dtype=torch.int32)
    agree(
        "bincount",
        batch.idx_mapping,
        batch.all_tokens * 31,
        batch.prefill_len - 3,
        batch.prefill_len,
        masks,
        counts,
        40,
    )
    penalties = [torch.tensor(batch.rng.choice([off, 1.3], SLOTS)).float() for off in (1, 0, 0)]
    inputs = torch.randint(0, 4, (len(batch.logits),), dtype=torch.int32)
    agree("apply_penalties", batch.logits, batch.expanded, inputs, batch.places, *penalties, masks, counts)


def test_bad_words(agree, batch):
    words, offsets = (
        ints(batch.rng.integers(0, 2, (SLOTS, 6)) + np.array([0, 0, 2, 0, 0, 4])),
        ints([[0, 1, 3, 6]] * SLOTS),
    )
    output = batch.all_tokens % 2, batch.prefill_len, torch.maximum(batch.computed, batch.prefill_len)
    inputs = torch.randint(0, 2, (len(batch.logits),), dtype=torch.int32)
    counts = ints(batch.rng.integers(0, 4, SLOTS))
    agree("apply_bad_words", batch.logits, batch.expanded, words, offsets, counts, *output, inputs, batch.places, 3)


@pytest.mark.parametrize("check_all_masked", [False, True])
def test_allowed_tokens_bias_and_min_tokens(agree, batch, check_all_masked):
    def counts():
        return ints(batch.rng.integers(0, 3, SLOTS))

    tokens = ints([[3, 5]] * SLOTS)
    allowed, bias = (counts(), tokens), (counts(), tokens + 2, torch.randn(SLOTS, 2))
    stops = batch.prefill_len + 15, counts(), counts().clamp(max=1), tokens
    agree(
        "apply_logit_bias",
        batch.logits,
        batch.expanded,
        batch.logit_positions,
        *allowed,
        *bias,
        *stops,
        check_all_masked,
    )


def test_grammar(agree_within, batch):
    batch.req_ids = list(range(batch.num_reqs))
    constrained = batch.req_ids[::2]
    bitmask = batch.rng.integers(-(2**31), 2**31, (len(constrained) * (DRAFTS + 1), 7), dtype=np.int32)

    def run():
        logits = batch.logits.clone()
        StructuredOutputsWorker(VOCABULARY, DRAFTS + 1).apply_grammar_bitmask(logits, batch, constrained, bitmask)
        return logits

    agree_within(["_apply_grammar_bitmask_kernel"], run)


@pytest.mark.parametrize("top", [0, 3])
def test_logprobs(agree_within, batch, top):
    requested = SimpleNamespace(
        token_ids=SimpleNamespace(gpu=batch.all_tokens), num_token_ids=SimpleNamespace(gpu=ints([0, 2] * (SLOTS // 2)))
    )
    sampled = torch.randint(0, VOCABULARY, (len(batch.logits),))

    def run():
        return compute_topk_scores(batch.logits, top, sampled, None, requested, batch.expanded, 2)[:3]

    agree_within(["compute_token_logprobs", "_ranks_kernel", "_fill_logprob_token_ids_kernel"], run)


def test_tokens_that_logprobs_describe(agree, agree_within, batch):
    state = batch.query_start_loc, batch.idx_mapping, batch.computed, batch.all_tokens
    agree("get_prompt_logprobs_token_ids", len(batch.positions), *state)
    sampled = torch.randint(1, VOCABULARY, (batch.num_reqs, DRAFTS + 1))

    def run():
        flat = torch.zeros(len(batch.logits), dtype=torch.int64)
        launch = rejection_sampler._flatten_sampled_kernel[(batch.num_reqs,)]
        launch(flat, sampled, sampled.stride(0), batch.num_sampled, batch.cu_num_logits, num_warps=1)
        return flat

    agree_within(["_flatten_sampled_kernel"], run)
