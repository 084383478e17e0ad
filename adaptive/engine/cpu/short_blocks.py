"""Lets a step draft fewer than K tokens, in less time. On a GPU, the drafter's graphs are captured for K alone."""

from typing import Any

from torch import Tensor
from vllm.v1.worker.gpu.spec_decode.autoregressive.speculator import AutoRegressiveSpeculator
from vllm.v1.worker.gpu.spec_decode.dspark.speculator import DSparkSpeculator


def allow_short_blocks(speculator: Any) -> bool:
    """Whether this kind of drafter can. Those that draft token by token stop early as they are."""
    if type(speculator) is not DSparkSpeculator:
        return isinstance(speculator, AutoRegressiveSpeculator)
    propose, whole = speculator.propose, speculator.num_speculative_steps
    sizes = {length: _sizes(speculator, length) for length in range(1, whole + 1)}

    def propose_short(*args: Any, num_speculative_tokens: int | None = None, **kwargs: Any) -> Tensor:
        vars(speculator).update(sizes[num_speculative_tokens or whole])
        drafts = propose(*args, num_speculative_tokens=num_speculative_tokens, **kwargs)
        vars(speculator).update(sizes[whole])
        return speculator.draft_tokens[: len(drafts)]

    speculator.propose = propose_short
    return True


def _sizes(speculator: Any, length: int) -> dict[str, Any]:
    """What depends on K. The outputs are views of the whole block's."""
    queries = speculator.num_query_per_req - speculator.num_speculative_steps + length
    return {
        "num_speculative_steps": length,
        "num_query_per_req": queries,
        "_anchor_idx": speculator._anchor_idx // speculator.num_query_per_req * queries,
        "draft_tokens": speculator.draft_tokens[:, :length],
        "draft_token_confidence_probs": speculator.draft_token_confidence_probs[:, :length],
    }
