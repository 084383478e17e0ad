"""A draft computes in bfloat16 only where the processor has it. Elsewhere PyTorch's matmul for it is a plain loop."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

HAS_BFLOAT16 = torch.cpu._is_avx512_bf16_supported()
FASTEST = torch.bfloat16 if HAS_BFLOAT16 else torch.float32


class FastestCasts(TorchFunctionMode):
    """For code that casts to bfloat16 whatever the processor, as PyTorch's Muon does."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0].to(FASTEST, copy=True) if func is torch.Tensor.bfloat16 else func(*args, **kwargs or {})
