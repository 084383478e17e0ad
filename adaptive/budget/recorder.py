"""Brings each step's verdicts and times from the device to the host, without ever waiting for the device."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

IN_FLIGHT = 16  # vLLM itself waits for the step before last, so only a few are ever unfinished.


class _Slot:
    def __init__(self, requests: int, positions: int, device: torch.device) -> None:
        self.host = torch.zeros(requests, positions + 2, pin_memory=device.type != "cpu")
        self.array = self.host.numpy()
        self.own_start, self.verified, self.end = (torch.Event(device, enable_timing=True) for _ in range(3))
        self.start = self.own_start
        self.rows = 0


class Recorder[Note]:
    def __init__(self, requests: int, positions: int, device: torch.device) -> None:
        self._confidences = torch.zeros(requests, positions, device=device)  # By request slot, as the head gave them.
        self._ring = deque(_Slot(requests, positions, device) for _ in range(IN_FLIGHT + 2))
        self._pending: deque[tuple[_Slot, Note]] = deque(maxlen=IN_FLIGHT)
        self._last_end: Any = None

    def begin(self, continues: bool) -> None:
        """If a request was waiting for this step, the time since the last one counts too."""
        slot = self._ring[0]
        slot.start, slot.rows = self._last_end, 0
        if not continues or self._last_end is None:
            slot.start = slot.own_start
            slot.start.record()
        self._last_end = None

    def verdicts(self, slots: Tensor, num_sampled: Tensor, num_rejected: Tensor, had_drafts: bool) -> None:
        slot = self._ring[0]
        if had_drafts:
            slot.rows = len(slots)
            columns = self._confidences.index_select(0, slots), num_sampled, num_rejected
            slot.host[: slot.rows].copy_(torch.column_stack(columns), non_blocking=True)
        slot.verified.record()

    def proposed(self, slots: Tensor, confidences: Tensor) -> None:
        self._confidences.index_copy_(0, slots, confidences)

    def end(self, note: Note) -> None:
        slot = self._ring[0]
        slot.end.record()
        self._last_end = slot.end
        self._pending.append((slot, note))
        self._ring.rotate(-1)

    def finished(self) -> Iterator[tuple[Note, float, float, np.ndarray]]:
        """Each finished step's note, verify and draft times, and rows of (confidences, sampled, rejected)."""
        while self._pending and self._pending[0][0].end.query():
            slot, note = self._pending.popleft()
            times = slot.start.elapsed_time(slot.verified), slot.verified.elapsed_time(slot.end)
            yield note, *times, slot.array[: slot.rows]
