"""Block tables. vLLM hands these kernels one raw address for each KV-cache group's table."""

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from adaptive.engine.cpu.kernels.batch import ragged


def _table_at(address: int, rows: int, width: int) -> np.ndarray:
    memory = (ctypes.c_char * (rows * width * 4)).from_address(address)
    return np.frombuffer(memoryview(memory), np.int32).reshape(rows, width)


def apply_write(
    output: Tensor,
    stride: Any,
    rows: Tensor,
    starts: Tensor,
    contents: Tensor,
    ends: Tensor,
    group_ids: Tensor | None,
    **_: Any,
) -> None:
    values, begin = contents.numpy(), 0
    for write, (row, start, end) in enumerate(zip(rows.tolist(), starts.tolist(), ends.tolist(), strict=True)):
        if group_ids is None:
            target = output.numpy().reshape(-1)[row * stride :]
        else:
            group = int(group_ids[write])
            target = _table_at(output.tolist()[group], row + 1, int(stride[group]))[row]
        target[start : start + end - begin] = values[begin:end]
        begin = end


class GatherBlockTables:
    """Takes the launch grid, since only that says how many rows to clear."""

    def __getitem__(self, grid: tuple[int, int]) -> Callable[..., None]:
        return partial(self, grid[1])

    def __call__(
        self,
        num_rows: int,
        idx_mapping: Tensor,
        sources: Tensor,
        destinations: Tensor,
        widths: Tensor,
        num_blocks: Tensor,
        num_blocks_stride: int,
        num_reqs: int,
        num_computed_tokens: Tensor,
        window_reach: Tensor,
        block_sizes: Tensor,
        MASK_SLIDING_WINDOW: bool,
        **_: Any,
    ) -> None:
        slots = idx_mapping.numpy()
        addresses = zip(sources.tolist(), destinations.tolist(), widths.tolist(), strict=True)
        for group, (source, destination, width) in enumerate(addresses):
            blocks, columns = _table_at(source, num_blocks_stride, width)[slots], np.arange(width)
            if MASK_SLIDING_WINDOW and (reach := int(window_reach[group])) > 0:
                behind_window = (num_computed_tokens.numpy()[slots] - reach) // int(block_sizes[group])
                blocks[columns < behind_window[:, None]] = 0
            gathered = _table_at(destination, num_rows, width)
            np.copyto(gathered[:num_reqs], blocks, where=columns < num_blocks.numpy()[group, slots, None])
            gathered[num_reqs:] = 0


def compute_slot_mappings(
    max_num_tokens: int,
    idx_mapping: Tensor,
    query_start_loc: Tensor,
    positions: Tensor,
    tables: Tensor,
    widths: Tensor,
    block_sizes: Tensor,
    enabled: Tensor,
    dcp_sharded: Tensor,
    slot_mappings: Tensor,
    *_: Any,
    PAD_ID: int,
    **__: Any,
) -> None:
    rows = ragged(query_start_loc, len(idx_mapping))[0]
    slots, out = idx_mapping.numpy()[rows], slot_mappings.numpy()
    real = np.flatnonzero(slots >= 0)
    out[:] = PAD_ID
    groups = zip(tables.tolist(), widths.tolist(), block_sizes.tolist(), enabled.tolist(), strict=True)
    for group, (address, width, block_size, is_enabled) in enumerate(groups):
        if is_enabled and len(real):
            block, offset = np.divmod(positions.numpy()[real], block_size)
            table = _table_at(address, int(slots.max()) + 1, width)
            out[group, real] = table[slots[real], np.minimum(block, width - 1)] * block_size + offset
