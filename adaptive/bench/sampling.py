"""Takes samples of the head's inputs from a running fleet."""

import contextlib
import time
import uuid
from collections.abc import Callable, Iterator

import numpy as np

from adaptive.artifacts.samples import Samples
from adaptive.client import Client

LEASE_SECONDS = 10
PERIOD_SECONDS = 1.0
MAX_BYTES = 2 << 30


def sample_fleet(
    client: Client, seconds: float, whole_blocks: bool, on_progress: Callable[[float, int], None]
) -> Iterator[Samples]:
    """Chunks, until the time is up or the cap is reached. Sampling ends with this, and lapses if this is killed.

    For whole blocks every draft is verified meanwhile, so that no head steers which of them get a verdict.
    """
    holder, began, size, verdicts = {"holder": uuid.uuid4().hex}, time.monotonic(), 0, 0
    options = {**holder, "seconds": LEASE_SECONDS, "whole_blocks": whole_blocks}
    try:
        while (asked := time.monotonic()) < began + seconds and size < MAX_BYTES:
            chunk = Samples.from_bytes(client.request("POST", "/samples", options).content)
            is_finite = ((chunk.features & 0x7F80) != 0x7F80).all(axis=1)
            block = np.cumsum(chunk.position == 0)
            chunk = chunk[~np.isin(block, block[~is_finite])]
            size, verdicts = size + chunk.features.nbytes, verdicts + int(chunk.judged.sum())
            on_progress(asked - began, verdicts)
            yield chunk
            time.sleep(max(0.0, asked + PERIOD_SECONDS - time.monotonic()))
    finally:
        with contextlib.suppress(Exception):
            client.request("DELETE", "/samples", holder)
