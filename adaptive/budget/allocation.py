"""On the device: the confidences that rank drafts, and the split of a budget among requests."""

import torch
from torch import Tensor

from adaptive.budget.calibration import EPSILON


def calibrate_on_device(confidences: Tensor, slopes_and_intercepts: Tensor | None) -> Tensor:
    """Always finite and within [0, 1], since one NaN breaks vLLM's allocation. No position looks at a later one."""
    finite = confidences.nan_to_num(0.0, 0.0, 0.0)
    if slopes_and_intercepts is None:
        return finite.clamp_(0.0, 1.0)
    slopes, intercepts = slopes_and_intercepts.unbind()
    return torch.addcmul(intercepts, finite.logit_(EPSILON), slopes).sigmoid_()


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
