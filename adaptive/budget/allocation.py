"""Hands a budget of verified tokens out to requests, on the device."""

import torch
from torch import Tensor


def allocate(confidences: Tensor, drafts: Tensor, budget: int | Tensor) -> Tensor:
    """How many of each request's `drafts` [R] are among the `budget` slots with the highest survival.

    `confidences` is [R, K], within [0, 1]. Ties go to the earlier request, then the earlier position, so the winners
    are a prefix of each request. Shapes don't depend on values: nothing is read back to the host.
    """
    requests, positions = confidences.shape
    # One position at a time: `cumprod` accumulates in double precision on a CPU, which breaks ties differently.
    running = [confidences[:, 0]]
    for position in range(1, positions):
        running.append(running[-1] * confidences[:, position])
    offered = torch.arange(positions, device=drafts.device) < drafts[:, None]
    survival = torch.where(offered, torch.stack(running, dim=1), -1.0)
    order = survival.flatten().argsort(descending=True, stable=True)
    wins = torch.arange(requests * positions, device=drafts.device) < budget
    admitted = torch.empty_like(wins).scatter(0, order, wins).view(requests, positions)
    return (admitted & offered).sum(dim=1, dtype=drafts.dtype)
