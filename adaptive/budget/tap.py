"""Samples of what the confidence head read, with the verdicts that followed. They derive from users' text."""

import time
from collections import deque
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adaptive.budget.steps import SAMPLE_COLUMNS, labels

BLOCKS_PER_STEP = 32
IN_FLIGHT = 6  # Proposals whose verdicts are still to come.
MAX_BYTES = 64 << 20  # Waiting to be taken. Past this, new samples are dropped.


class Tap:
    """`features` are bfloat16: hidden states before the last norm can overflow float16."""

    def __init__(self, requests: int, positions: int, width: int, device: torch.device) -> None:
        self._latest = torch.zeros(requests, positions, width, dtype=torch.bfloat16, device=device)
        self._is_captured = device.type != "cpu"
        self._until, self._whole_blocks, self._turn = 0.0, False, 0
        self._proposals: deque[tuple[Tensor, dict[int, int], int]] = deque(maxlen=IN_FLIGHT)
        self._samples: deque[tuple[np.ndarray, ...]] = deque()
        self._bytes = 0

    @property
    def is_on(self) -> bool:
        return time.monotonic() < self._until

    def switch(self, seconds: float, whole_blocks: bool) -> None:
        """On for that long, or off. What has not been taken when it goes off is deleted."""
        self._until, self._whole_blocks = time.monotonic() + seconds if seconds else 0.0, whole_blocks
        if not seconds:
            self._proposals.clear()
            self._samples.clear()
            self._bytes = 0

    def read(self, hidden: Tensor, markov: Tensor, length: int) -> None:
        """Called where the head is. A CUDA graph replays the copies that it captured, so there they always run."""
        if self._is_captured or self.is_on:
            blocks, split = self._latest[: len(hidden) // length, :length], hidden.shape[1]
            blocks[..., :split].copy_(hidden.unflatten(0, (-1, length)))
            # Nothing, if the head takes no Markov input.
            blocks[..., split:].copy_(markov[:, : blocks.shape[2] - split].unflatten(0, (-1, length)))

    def proposed(self, requests: np.ndarray, step: int) -> None:
        """Starts the copy of some requests' blocks to the host. It lands before their verdicts do."""
        self._turn += 1
        first = self._turn % -(-len(requests) // BLOCKS_PER_STEP) * BLOCKS_PER_STEP
        chosen = requests[first : first + BLOCKS_PER_STEP].tolist()
        blocks = self._latest[first : first + len(chosen)].to("cpu", non_blocking=True, copy=True)
        self._proposals.append((blocks, {request: row for row, request in enumerate(chosen)}, step))

    def judged(self, requests: np.ndarray, verified: np.ndarray, accepted: np.ndarray, step: int) -> None:
        """Only for blocks proposed in the step before: an older one of the same request may have been redrafted."""
        for blocks, rows_of, proposed_in in self._proposals:
            if proposed_in == step - 1 and self._bytes < MAX_BYTES:
                rows = np.array([rows_of.get(request, -1) for request in requests.tolist()], int)
                judged, passed = labels(verified, accepted, blocks.shape[1])
                kept = (
                    np.broadcast_to((verified == blocks.shape[1])[:, None], judged.shape)
                    if self._whole_blocks
                    else judged
                )
                block, position = (kept & (rows >= 0)[:, None]).nonzero()
                features = blocks.view(torch.uint16).numpy()[rows[block], position]
                self._samples.append(
                    (features, position, judged[block, position], passed[block, position], requests[block])
                )
                self._bytes += features.nbytes

    def take(self, max_bytes: int) -> dict[str, Any]:
        taken, left = [], max(0, self._bytes - max_bytes)
        while self._samples and self._bytes > left:
            taken.append(self._samples.popleft())
            self._bytes -= taken[-1][0].nbytes
        return {
            name: b"".join(sample[index].astype(dtype, copy=False).tobytes() for sample in taken)
            for index, (name, dtype) in enumerate(SAMPLE_COLUMNS.items())
        }
