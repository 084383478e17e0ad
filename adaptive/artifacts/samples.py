"""Samples of a head's inputs and their verdicts. They are held in memory only, and never written to a file."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import safetensors.numpy

from adaptive.budget.steps import SAMPLE_COLUMNS


@dataclass(frozen=True)
class Samples:
    """A row for each drafted token. A block's rows follow each other, from position 0."""

    features: np.ndarray  # The bits of bfloat16 values.
    position: np.ndarray
    judged: np.ndarray
    passed: np.ndarray
    request: np.ndarray

    @classmethod
    def from_workers(cls, taken: dict[str, dict[str, Any]], width: int) -> Self:
        """By replica. Each numbers its own requests, so its name is mixed in."""
        parts = []
        for replica, raw in taken.items():
            columns = {name: np.frombuffer(raw[name], dtype) for name, dtype in SAMPLE_COLUMNS.items()}
            columns["features"] = columns["features"].reshape(-1, width)
            columns["request"] = columns["request"] + (hash(replica) % (1 << 20) << 40)
            parts.append(cls(**columns))
        return cls.join(parts)

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(**safetensors.numpy.load(content))

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(vars(self))

    def __len__(self) -> int:
        return len(self.position)

    def __getitem__(self, rows: Any) -> Samples:
        return Samples(*(column[rows] for column in vars(self).values()))

    def values(self) -> np.ndarray:
        import ml_dtypes  # Slow to import, and a replica never needs it.

        return self.features.view(ml_dtypes.bfloat16).astype(np.float32)
