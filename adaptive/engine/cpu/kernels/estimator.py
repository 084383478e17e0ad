"""vLLM's online acceptance estimator, for drafters with no confidence head: sigmoid(slope * f + intercept[position]).

f is the log-odds of the draft's likeliest token.
"""

from typing import Any

import torch
from torch import Tensor


def summarize_logits(
    maxima: Tensor,
    maxima_stride: int,
    others: Tensor,
    others_stride: int,
    logits: Tensor,
    logits_stride: int,
    idx_mapping: Tensor,
    idx_stride: int,
    temperature: Tensor,
    num_tokens: int,
    *_: Any,
    **__: Any,
) -> None:
    """Leaves, in the first column of `others`, the odds of all other tokens against the likeliest."""
    temperatures = temperature[idx_mapping[:num_tokens].long(), None]
    scaled = logits / torch.where(temperatures > 0, temperatures, 1.0)
    highest, likeliest = scaled.max(dim=1, keepdim=True)
    odds = (scaled - highest).exp_().scatter_(1, likeliest, 0.0).sum(dim=1)
    others[:, 0] = torch.where(highest[:, 0].isfinite(), odds, torch.nan)


def predict(
    features: Tensor,
    features_stride: int,
    predictions: Tensor,
    predictions_stride: int,
    valid: Tensor,
    valid_stride: int,
    confidences: Tensor,
    confidences_stride: int,
    slope: Tensor,
    intercepts: Tensor,
    maxima: Tensor,
    maxima_stride: int,
    others: Tensor,
    others_stride: int,
    idx_mapping: Tensor,
    idx_stride: int,
    step: Tensor,
    num_tokens: int,
    num_blocks: int,
    per_token_step: bool,
    NUM_SPECULATIVE_STEPS: int,
    MAX_LOG_ODDS: float,
    **_: Any,
) -> None:
    tokens = (idx_mapping[:num_tokens] >= 0).nonzero()[:, 0]
    slots, odds = idx_mapping[tokens].long(), others[tokens, 0]
    steps, rows = (step[tokens].long(), tokens // NUM_SPECULATIVE_STEPS) if per_token_step else (step.long(), tokens)
    valid[slots, steps] = usable = odds.isfinite()
    features[slots, steps] = feature = -torch.where(usable, odds, 1.0).log().clamp(-MAX_LOG_ODDS, MAX_LOG_ODDS)
    predictions[slots, steps] = confidences[rows, steps] = usable * (slope * feature + intercepts[steps]).sigmoid()


def accumulate(
    information: Tensor,
    gradient: Tensor,
    idx_mapping: Tensor,
    num_sampled: Tensor,
    num_rejected: Tensor,
    features: Tensor,
    features_stride: int,
    predictions: Tensor,
    predictions_stride: int,
    valid: Tensor,
    valid_stride: int,
    counts: Tensor,
    num_reqs: int,
    **_: Any,
) -> None:
    position, accepted = torch.arange(len(counts)), (num_sampled[:num_reqs, None] - 1).clamp(min=0)
    judged = valid[idx_mapping] & (position <= accepted) & (position < accepted + num_rejected[:num_reqs, None])
    f, p = features[idx_mapping], predictions[idx_mapping]
    weight, residual = judged * p * (1 - p), judged * ((position < accepted).float() - p)
    information += torch.stack([weight * f * f, weight * f, weight], dim=-1).sum(dim=0)
    gradient += torch.stack([residual * f, residual], dim=-1).sum(dim=0)
    counts += judged.sum(dim=0)


def refit(
    slope: Tensor,
    intercepts: Tensor,
    information: Tensor,
    information_stride: int,
    gradient: Tensor,
    gradient_stride: int,
    counts: Tensor,
    L2: float,
    DAMPING: float,
    **_: Any,
) -> None:
    """One damped Newton step, with the intercepts eliminated first."""
    (ff, f, one), (by_slope, by_intercept) = information.T, gradient.T
    one = one + L2
    move = (by_slope - f * by_intercept / one).sum() / ((ff - f * f / one).sum() + L2)
    move = move * counts.sum() / (counts.sum() + DAMPING)
    move = torch.where(move.isfinite() & (slope + move >= 0), move, 0.0)
    slope += move
    intercepts += ((by_intercept - f * move) / one * counts / (counts + DAMPING)).nan_to_num(0.0, 0.0, 0.0)
    for total in (information, gradient, counts):
        total.zero_()
