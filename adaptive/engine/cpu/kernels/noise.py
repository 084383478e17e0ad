"""vLLM's counter-based random numbers, so that a seed draws here what it draws on a GPU."""

import numba
import numpy as np
from numba import uint32

WORD = 0xFFFFFFFF
LN_2 = np.float32(np.log(2))
SMALLEST_UNIFORM = 4.6566127342e-10


def step_seed(seed: int, step: int) -> int:
    """Each draft position has a stream of its own."""
    return seed ^ (step << 32)


def uniform(seed: int, counter: int) -> float:
    """Triton's `rand`, never zero: Philox-4x32 with ten rounds (Salmon et al., 2011)."""
    c0, c1, c2, c3 = counter & WORD, (counter >> 32) & WORD, 0, 0
    k0, k1 = seed & WORD, (seed >> 32) & WORD
    for _ in range(10):
        a, b = 0xD2511F53 * c0, 0xCD9E8D57 * c2
        c0, c1, c2, c3 = (b >> 32) ^ c1 ^ k0, b & WORD, (a >> 32) ^ c3 ^ k1, a & WORD
        k0, k1 = (k0 + 0x9E3779B9) & WORD, (k1 + 0xBB67AE85) & WORD
    return max((c0 ^ WORD if c0 >> 31 else c0) * SMALLEST_UNIFORM, SMALLEST_UNIFORM)


@numba.njit("u4(u4, u4)", cache=True)
def _murmur_mix(state: int, word: int) -> int:
    word = uint32(word * 0xCC9E2D51)
    word = uint32(uint32((word << 15) | (word >> 17)) * 0x1B873593)
    state = uint32(state ^ word)
    return uint32(uint32((state << 13) | (state >> 19)) * 5 + 0xE6546B64)


@numba.njit("f4(u4, u4)", cache=True)
def _token_uniform(state: int, token: int) -> np.float32:
    """MurmurHash3 of (seed, position, token), as a number in (0, 1]."""
    h = uint32(_murmur_mix(state, token) ^ 16)
    h = uint32(uint32(h ^ (h >> 16)) * 0x85EBCA6B)
    h = uint32(uint32(h ^ (h >> 13)) * 0xC2B2AE35)
    return (np.float32(uint32(h ^ (h >> 16))) + np.float32(0.5)) * np.float32(2.0**-32)


@numba.njit("f4(u4, u4)", cache=True)
def _gumbel(state: int, token: int) -> np.float32:
    return -np.log(-np.log1p(-min(np.float64(_token_uniform(state, token)), 1 - 2.0**-24)))


@numba.njit("i8(f4[::1], i8, i8, i8)", cache=True)
def _noisy_argmax(logits: np.ndarray, likeliest: int, seed: int, position: int) -> int:
    state = _murmur_mix(_murmur_mix(_murmur_mix(uint32(0), uint32(seed)), uint32(seed >> 32)), uint32(position))
    # The noise is below -log(u), which u's exponent bounds at no cost. Few tokens then need their two logarithms.
    ceilings = np.empty_like(logits)
    for token in range(len(logits)):
        exponent = np.int32(np.float32(_token_uniform(state, uint32(token))).view(np.int32) >> 23)
        ceilings[token] = logits[token] + np.float32(np.int32(128 - exponent)) * LN_2
    winner, best = likeliest, logits[likeliest] + _gumbel(state, uint32(likeliest))
    for token in range(len(logits)):
        if ceilings[token] > best:
            score = logits[token] + _gumbel(state, uint32(token))
            if score > best:
                winner, best = token, score
    return winner


def sample(logits: np.ndarray, seed: int, position: int) -> int:
    """A draw from the softmax of `logits`, by the Gumbel-max trick."""
    return int(_noisy_argmax(np.ascontiguousarray(logits), logits.argmax(), seed, position))
