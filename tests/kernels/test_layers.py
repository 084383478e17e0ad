"""Attention, norms, rotary embeddings and matmuls, against their definitions in plain PyTorch."""

from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from vllm.model_executor.layers.rotary_embedding import RotaryEmbedding

from adaptive.engine.cpu import layers
from adaptive.engine.cpu.attention import PagedAttention, PagedMetadataBuilder


@pytest.mark.parametrize("window", [None, 21])
@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize(("heads", "kv_heads", "size"), [(9, 3, 64), (2, 2, 16)])
def test_attention_over_scattered_pages(window, causal, heads, kv_heads, size):
    torch.manual_seed(0)
    shapes = [(1, 1), (1, 33), (8, 8), (5, 127), (0, 0), (40, 40), (17, 100)]  # Queries, and length.
    table = torch.randperm(len(shapes) * 8, dtype=torch.int32).view(-1, 8)
    cache = torch.full((table.numel(), kv_heads, 16, 2 * size), torch.nan)  # Whatever is unwritten must not count.
    attention = PagedAttention(heads, size, 0.3, kv_heads, sliding_window=window)
    queries, expected = [], []
    for row, (count, length) in enumerate(shapes):
        query, key, value = torch.randn(count, heads, size), *torch.randn(2, length, kv_heads, size)
        at = torch.arange(length)
        attention.do_kv_cache_update(None, key, value, cache, table[row, at // 16].long() * 16 + at % 16)
        distance = at[length - count :, None] - at
        hidden = (distance.abs() >= (window or length)) | (causal & (distance < 0))
        key, value = (x.repeat_interleave(heads // kv_heads, dim=1) for x in (key, value))
        weights = (torch.einsum("qhd,khd->hqk", query, key) * 0.3).masked_fill(hidden, -torch.inf).softmax(-1)
        queries.append(query)
        expected.append(torch.einsum("hqk,khd->qhd", weights, value))
    counts, lengths = torch.tensor([(0, 0), *shapes], dtype=torch.int32).T
    batch = SimpleNamespace(
        num_reqs=len(shapes),
        query_start_loc=counts.cumsum(0),
        seq_lens=lengths[1:],
        block_table_tensor=table,
        causal=causal,
    )
    metadata, query = PagedMetadataBuilder.build(None, 0, batch), torch.cat(queries)
    output = attention.forward(None, query, None, None, cache, metadata, torch.empty_like(query))
    torch.testing.assert_close(output, torch.cat(expected), atol=2e-5, rtol=1e-5)


@pytest.mark.parametrize("is_neox", [True, False])
@pytest.mark.parametrize("rotary_dim", [16, 8])
def test_rotary_embedding_of_views(is_neox, rotary_dim):
    query, key, _ = torch.randn(5, 96).split([64, 16, 16], dim=-1)
    positions, cos_sin = torch.randint(0, 50, (5,)), torch.randn(50, rotary_dim)
    expected = RotaryEmbedding.forward_static(positions, query, key, 16, rotary_dim, cos_sin, is_neox)
    layers.rotary_embedding(positions, query, key, 16, cos_sin, is_neox)
    torch.testing.assert_close((query, key), expected)


def test_rms_norm():
    x, residual, weight = torch.randn(3, 4, 80)[..., :40], torch.randn(3, 4, 40), torch.randn(40)
    norm = SimpleNamespace(variance_size_override=None, hidden_size=40, weight=weight, variance_epsilon=1e-5)
    torch.testing.assert_close(layers.FusedRMSNorm.forward(norm, x), F.rms_norm(x, (40,), weight, 1e-5))
    expected = F.rms_norm(x + residual, (40,), weight, 1e-5), x + residual
    torch.testing.assert_close(layers.FusedRMSNorm.forward(norm, x, residual), expected)


@pytest.mark.parametrize("tokens", [1, 7, 300])
def test_packed_matmul(tokens):
    layer, x = torch.nn.Linear(48, 70).requires_grad_(False), torch.randn(tokens, 48)
    expected = layer(x)
    layers.pack_linear(layer, remove_weight=True)
    torch.testing.assert_close(layer.cpu_linear(x, layer.weight, layer.bias), expected)
    assert layer.weight.numel() == 0


def test_a_confidence_head_sees_weights_copied_into_it():
    head = torch.nn.Linear(48, 1, bias=False).requires_grad_(False)
    layers.pack_linear(head, remove_weight=True)
    head.weight.fill_(1)
    assert head.cpu_linear(torch.ones(1, 48), head.weight, None).item() == 48
