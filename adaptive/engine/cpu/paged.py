"""Attention for short queries, read straight from the paged cache: [block, KV head, token, key then value].

Decoding touches every cached token once a layer. PyTorch's attention would first copy them out of their pages.
"""

import functools
from collections.abc import Callable

import numba
import numpy as np

LOG2_E = np.float32(1.4426950408889634)
# 2^f on [-0.5, 0.5] by its Taylor series, highest power first: within 2e-7.
EXP2_SERIES = tuple(np.float32(np.log(2) ** power / np.prod(range(1, power + 1))) for power in range(6, -1, -1))


@numba.njit("void(f4[:, :, :], f4[:, :, :], f4[:, :, :, ::1], i8[:])", cache=True)
def store(keys: np.ndarray, values: np.ndarray, cache: np.ndarray, slots: np.ndarray) -> None:
    """Writes each token's key and value to its slot. A negative slot is padding."""
    block_size, head_size = cache.shape[2], keys.shape[2]
    for token in range(min(len(slots), len(keys))):
        if slots[token] >= 0:
            for head in range(keys.shape[1]):
                entry = cache[slots[token] // block_size, head, slots[token] % block_size]
                for i in range(head_size):
                    entry[i] = keys[token, head, i]
                    entry[head_size + i] = values[token, head, i]


@numba.njit(fastmath=True, cache=True)
def _softmax(scores: np.ndarray) -> None:
    """In place, with an exponential that vectorises: the C library's would take longer than both products."""
    # The maximum of floats doesn't vectorise; that of their bits, made to sort alike, does.
    bits = scores.view(np.int32)
    top = np.int32(-(2**31))
    for i in range(len(bits)):
        top = max(top, np.int32(bits[i] ^ ((bits[i] >> 31) & 0x7FFFFFFF)))
    highest = np.int32(top ^ ((top >> 31) & 0x7FFFFFFF)).view(np.float32)
    total = np.float32(0)
    for i in range(len(scores)):
        power = max((scores[i] - highest) * LOG2_E, np.float32(-100))
        whole = np.rint(power)
        value = EXP2_SERIES[0]
        for coefficient in EXP2_SERIES[1:]:
            value = value * (power - whole) + coefficient
        value *= np.int32((np.int32(whole) + 127) << 23).view(np.float32)
        scores[i] = value
        total += value
    scale = np.float32(1) / total
    for i in range(len(scores)):
        scores[i] *= scale


@functools.cache
def short_query_attention(head_size: int) -> Callable[..., None]:
    """The kernel for one head size. With that a constant, the inner loops unroll into a few vector instructions."""

    @numba.njit(
        "void(f4[:, :, :], f4[:, :, :, ::1], f4[:, :, :], i8[:, ::1], i4[:, :], f4, b1, i8)",
        parallel=True,
        fastmath=True,
        cache=True,
    )
    def attend(
        queries: np.ndarray,
        cache: np.ndarray,
        out: np.ndarray,
        spans: np.ndarray,
        block_table: np.ndarray,
        scale: float,
        causal: bool,
        window: int,
    ) -> None:
        """Each row of `spans` is a request's (row in the block table, first query, query count, length)."""
        kv_heads, block_size = cache.shape[1], cache.shape[2]
        group = queries.shape[1] // kv_heads
        for job in numba.prange(len(spans) * kv_heads):
            span, kv_head = np.int64(job) % len(spans), np.int64(job) // len(spans)
            request, first, count, length = spans[span, 0], spans[span, 1], spans[span, 2], spans[span, 3]
            rows, blocks = count * group, (length + block_size - 1) // block_size
            first_block = max(0, length - count - window + 1) // block_size
            query = np.empty((rows, head_size), np.float32)
            mixed = np.empty((rows, head_size), np.float32)
            scores = np.empty((rows, blocks * block_size), np.float32)
            for row in range(rows):
                for i in range(head_size):
                    query[row, i] = queries[first + row // group, kv_head * group + row % group, i] * scale
                    mixed[row, i] = 0

            for block in range(first_block, blocks):
                page, base = cache[block_table[request, block], kv_head], block * block_size
                for row in range(rows):
                    for t in range(0, min(block_size, length - base), 4):
                        s0 = s1 = s2 = s3 = np.float32(0)
                        for i in range(head_size):
                            s0 += query[row, i] * page[t, i]
                            s1 += query[row, i] * page[t + 1, i]
                            s2 += query[row, i] * page[t + 2, i]
                            s3 += query[row, i] * page[t + 3, i]
                        at = base + t
                        scores[row, at], scores[row, at + 1], scores[row, at + 2], scores[row, at + 3] = s0, s1, s2, s3

            for row in range(rows):
                position = length - count + row // group
                start = max(0, position - window + 1)
                end = position + 1 if causal else min(length, position + window)
                _softmax(scores[row, start:end])
                for block in range(start // block_size, (end + block_size - 1) // block_size):
                    page, base = cache[block_table[request, block], kv_head], block * block_size
                    t, stop = max(start - base, 0), min(end - base, block_size)
                    while t + 4 <= stop:
                        at = base + t
                        p0, p1, p2, p3 = scores[row, at], scores[row, at + 1], scores[row, at + 2], scores[row, at + 3]
                        for i in range(head_size):
                            v = head_size + i
                            mixed[row, i] += (
                                p0 * page[t, v] + p1 * page[t + 1, v] + p2 * page[t + 2, v] + p3 * page[t + 3, v]
                            )
                        t += 4
                    for rest in range(t, stop):
                        p0 = scores[row, base + rest]
                        for i in range(head_size):
                            mixed[row, i] += p0 * page[rest, head_size + i]
                for i in range(head_size):
                    out[first + row // group, kv_head * group + row % group, i] = mixed[row, i]

    return attend
