"""vLLM's own CUDA or ROCm platform, answering for a GPU that isn't here. For configs only, in a throwaway process."""

import sys
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
import vllm.platforms
from vllm.platforms.interface import DeviceCapability

from adaptive.gpus import GPUS

# They can't be imported without a driver, and a config needs nothing from them.
DRIVER_LIBRARIES = ("vllm._C_stable_libtorch", "vllm.vllm_flash_attn._vllm_fa2_C", "vllm.vllm_flash_attn._vllm_fa3_C")
# Asked of the compiled kernels as vLLM's modules are imported.
KERNEL_QUESTIONS = ("cutlass_scaled_mm_supports_fp8", "cutlass_scaled_mm_supports_block_fp8")


def stand_in_for(name: str) -> None:
    """Before anything else imports vLLM, whose modules keep the platform that they first see."""
    gpu = GPUS[name]
    major, minor = gpu.capability
    properties = SimpleNamespace(name=name, gcnArchName=gpu.architecture, major=major, minor=minor)
    torch.cuda.get_device_properties = lambda *_, **__: properties  # type: ignore[assignment]
    sys.modules.update({library: ModuleType(library) for library in DRIVER_LIBRARIES})
    for question in KERNEL_QUESTIONS:
        setattr(torch.ops._C, question, lambda _: gpu.capability >= (9, 0))
    if gpu.device == "cuda":
        from vllm.platforms.cuda import NonNvmlCudaPlatform as Platform
    else:
        from vllm.platforms.rocm import RocmPlatform as Platform

    answers: dict[str, Any] = {
        "get_device_capability": DeviceCapability(major, minor),
        "get_device_name": name,
        "get_device_total_memory": gpu.gibibytes << 30,
        "device_count": 8,
        "is_fully_connected": True,
    }
    methods = {method: classmethod(lambda *_, answer=answer, **__: answer) for method, answer in answers.items()}
    vllm.platforms._current_platform = type("StandIn", (Platform,), methods)()
