"""vLLM's own manager with no model around it, on one rank."""

from types import SimpleNamespace

import numpy as np
import torch
import vllm.v1.worker.cpu.shm  # noqa: F401
from vllm.v1.worker.gpu.spec_decode import adaptive_verification


def bare_manager(profile, requests, positions, max_tokens, max_logits=1 << 20, cls=None):
    adaptive_verification.get_tp_group = lambda: SimpleNamespace(broadcast_object=lambda value, src: value)
    states = SimpleNamespace(
        num_speculative_steps=positions,
        device=torch.device("cpu"),
        max_num_reqs=requests,
        max_num_batched_tokens=max_tokens,
        num_computed_tokens_np=np.full(requests, 100, np.int32),
        prefill_len=SimpleNamespace(np=np.full(requests, 50, np.int32)),
    )
    offsets = torch.zeros(requests + 1, dtype=torch.int32)
    manager = (cls or adaptive_verification.AdaptiveVerificationManager)(states, offsets, 1, max_logits)
    manager._cudagraph_limit = profile.cudagraph_limit
    manager.set_cost_curves(list(profile.draft_curve), list(profile.verify_curve))
    return manager
