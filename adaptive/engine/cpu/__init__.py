"""A vLLM platform plugin that runs vLLM's GPU model runner, speculators and adaptive verification on a CPU."""

import os


def activate() -> str | None:
    """vLLM calls this in every process. The platform is used only on request, never as a fallback."""
    if os.environ.get("ADAPTIVE_DEVICE") != "cpu":
        return None
    # With no visible GPU vLLM keeps its Triton kernels; the few that we don't replace are interpreted.
    os.environ.update(TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="")
    # Numba then shares PyTorch's OpenMP threads. Two pools would spin against each other.
    os.environ["NUMBA_THREADING_LAYER"] = "omp"
    for name, value in {
        "THP_MEM_ALLOC_ENABLE": "1",  # PyTorch's weights on huge pages: every step reads them all.
        # PyTorch and oneDNN keep 0.5 MB for each size of matmul. At their default of 1,024, the heap keeps growing.
        "LRU_CACHE_CAPACITY": "256",
        "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "256",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "VLLM_ADAPTIVE_VERIFICATION_PROFILE_CONTEXT_LEN": "256",
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
    }.items():
        os.environ.setdefault(name, value)
    return "adaptive.engine.cpu.platform.TorchCpuPlatform"
