"""vLLM 0.36's own rule, for the replay; a test holds it equal to vLLM's. A live engine calls vLLM itself."""

import numpy as np

from adaptive.budget.cost import CostProfile
from adaptive.budget.curve import Points
from adaptive.budget.steps import Shape


def _table(points: Points, largest: int, graph_limit: int) -> np.ndarray:
    sizes, times = np.array(points, float).T
    times, every = np.maximum.accumulate(times), np.arange(largest + 1)
    table = times[np.minimum(sizes.searchsorted(every), len(sizes) - 1)]
    if graph_limit and (eager := sizes > graph_limit).any():
        table = np.where(every > graph_limit, np.interp(every, sizes[eager], times[eager]), table)
    if len(sizes) > 1:
        slope = (times[-1] - times[-2]) / (sizes[-1] - sizes[-2])
        table = np.where(every > sizes[-1], times[-1] + slope * (every - sizes[-1]), table)
    return table


class StockRule:
    def __init__(self, profile: CostProfile, max_requests: int, max_tokens: int) -> None:
        self._draft_ms = _table(profile.draft_curve, max_requests, profile.cudagraph_limit)
        self._verify_ms = np.maximum(_table(profile.verify_curve, max_tokens, profile.cudagraph_limit), 1e-6)

    def budget(self, shape: Shape, stale_confidences: np.ndarray, drafts: np.ndarray) -> int:
        survival = stale_confidences.astype(np.float64).cumprod(axis=1)
        offered = survival[np.arange(survival.shape[1]) < drafts[:, None]]
        tokens = shape.sampling + np.concatenate(((0.0,), np.sort(offered)[::-1][: shape.max_budget].cumsum()))
        times = self._draft_ms[shape.requests] + self._verify_ms[shape.tokens : shape.tokens + len(tokens)]
        return int((tokens / times).argmax())
