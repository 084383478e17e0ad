"""CPU: the time and memory of a fit on 100,000 made-up samples as wide as DeepSeek-V4-Pro's."""

import resource
import time

import numpy as np
import torch

from adaptive.artifacts.fitting import fit_head
from adaptive.artifacts.head import Head
from adaptive.artifacts.samples import Samples
from benchmarks.common import target

CHUNKS, ROWS, WIDTH = 100, 1000, 7680


def main():
    torch.manual_seed(0)
    # Real hidden states are far from white: a few directions and a few coordinates dominate.
    directions, scales = torch.randn(32, WIDTH) / 6, torch.randn(WIDTH).exp()
    truth, chunks = 2 * torch.randn(WIDTH) / scales / WIDTH**0.5, []
    # Made first, or the heap would be left with a hole beside each chunk from the making of it.
    for number, kept in enumerate(torch.empty(CHUNKS, ROWS, WIDTH, dtype=torch.bfloat16)):
        features = (torch.randn(ROWS, WIDTH) + torch.randn(ROWS, 32) @ directions) * scales
        passed = (torch.rand(ROWS) < (features @ truth).sigmoid()).numpy()
        verdicts = np.zeros(ROWS, int), np.ones(ROWS, bool), passed, (number * ROWS + np.arange(ROWS)) // 100
        chunks.append(Samples(kept.copy_(features).view(torch.uint16).numpy(), *verdicts))
    began = time.perf_counter()
    fit = fit_head(Head({"weight": truth.roll(1)[None].numpy()}), chunks)
    target("seconds", time.perf_counter() - began, at_most=60)
    target("GB", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9, at_most=4)
    print(f"AUC {fit.before['auc']:.3f} to {fit.after['auc']:.3f}")


if __name__ == "__main__":
    main()
