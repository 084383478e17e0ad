"""Replacements for the Triton kernels on the serving path, each tested against its interpreted original.

Most replace the function that launches a kernel, and keep its signature. Where a method launches it, they replace the
kernel itself. Most of vLLM's own CPU versions call C++ ops that the official wheel lacks; we use the rest.
"""

from collections.abc import Callable
from typing import Any

from vllm.triton_utils.dispatcher import register_kernels
from vllm.v1.worker.cpu import input_batch as cpu_input_batch
from vllm.v1.worker.cpu import logprob as cpu_logprob
from vllm.v1.worker.cpu import sampler as cpu_sampler

from adaptive.engine.cpu.kernels import (
    autoregressive,
    batch,
    block_tables,
    drafting,
    estimator,
    logits,
    logprobs,
    rejection,
    sampling,
)

_GPU = "vllm.v1.worker.gpu"
_ONE_BY_ONE = f"{_GPU}.spec_decode.target_dependent_ar.speculator"

REPLACEMENTS: dict[str, Callable[..., Any]] = {
    f"{_GPU}.input_batch.prepare_prefill_inputs": batch.prepare_prefill_inputs,
    f"{_GPU}.input_batch.prepare_pos_seq_lens": batch.prepare_pos_seq_lens,
    f"{_GPU}.input_batch.combine_sampled_and_draft_tokens": batch.combine_sampled_and_draft_tokens,
    f"{_GPU}.input_batch.expand_idx_mapping": batch.expand_idx_mapping,
    f"{_GPU}.input_batch.get_num_sampled_and_rejected": batch.get_num_sampled_and_rejected,
    f"{_GPU}.input_batch.post_update": batch.post_update,
    f"{_GPU}.input_batch.post_update_num_computed_tokens": cpu_input_batch.post_update_num_computed_tokens,
    f"{_GPU}.buffer_utils._apply_write_kernel": block_tables.apply_write,
    f"{_GPU}.block_table._gather_block_tables_kernel": block_tables.GatherBlockTables(),
    f"{_GPU}.block_table._compute_slot_mappings_kernel": block_tables.compute_slot_mappings,
    f"{_GPU}.structured_outputs._apply_grammar_bitmask_kernel": logits.apply_grammar_bitmask,
    f"{_GPU}.metrics.logits.get_num_nans": cpu_sampler.get_num_nans,
    f"{_GPU}.sample.logit_bias.apply_logit_bias": logits.apply_logit_bias,
    f"{_GPU}.sample.penalties.bincount": logits.bincount,
    f"{_GPU}.sample.penalties.apply_penalties": logits.apply_penalties,
    f"{_GPU}.sample.bad_words.apply_bad_words": logits.apply_bad_words,
    f"{_GPU}.sample.min_p.apply_min_p": cpu_sampler._apply_min_p,
    f"{_GPU}.sample.gumbel.apply_temperature": sampling.apply_temperature,
    f"{_GPU}.sample.gumbel.gumbel_sample": sampling.gumbel_sample,
    f"{_GPU}.sample.greedy_argmax.greedy_argmax": sampling.greedy_argmax,
    "vllm.v1.sample.ops.topk_topp_sampler.apply_top_k_top_p": sampling.apply_top_k_top_p,
    f"{_GPU}.sample.logprob.compute_token_logprobs": cpu_logprob.compute_token_logprobs,
    f"{_GPU}.sample.logprob._ranks_kernel": logprobs.ranks,
    f"{_GPU}.sample.logprob._fill_logprob_token_ids_kernel": logprobs.fill_token_ids,
    f"{_GPU}.sample.prompt_logprob.get_prompt_logprobs_token_ids": logprobs.prompt_token_ids,
    f"{_GPU}.spec_decode.rejection_sampler._flatten_sampled_kernel": logprobs.flatten_sampled,
    f"{_GPU}.spec_decode.rejection_sampler.gather_draft_sampled": rejection.gather_draft_sampled,
    f"{_GPU}.spec_decode.rejection_sampler_utils.rejection_sample": rejection.rejection_sample,
    f"{_GPU}.spec_decode.dflash.speculator.prepare_dflash_inputs": drafting.prepare_dflash_inputs,
    f"{_ONE_BY_ONE}.prepare_prefill_inputs": autoregressive.prepare_first_pass,
    f"{_ONE_BY_ONE}._prepare_decode_inputs_kernel": autoregressive.prepare_second_pass,
    f"{_ONE_BY_ONE}.update_draft_inputs": autoregressive.prepare_next_pass,
    f"{_GPU}.spec_decode.adaptive_verification.assign_draft_token_budget": drafting.assign_draft_token_budget,
    f"{_GPU}.spec_decode.acceptance_estimator._local_max_sumexp_kernel": estimator.summarize_logits,
    f"{_GPU}.spec_decode.acceptance_estimator._predict_kernel": estimator.predict,
    f"{_GPU}.spec_decode.acceptance_estimator._accumulate_kernel": estimator.accumulate,
    f"{_GPU}.spec_decode.acceptance_estimator._refit_kernel": estimator.refit,
}


def register() -> None:
    register_kernels(REPLACEMENTS)
