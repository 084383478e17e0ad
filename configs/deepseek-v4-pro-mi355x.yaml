# DeepSeek-V4-Pro on 8 MI355X. After vLLM's recipe.
model: deepseek-ai/DeepSeek-V4-Pro-0813
device: rocm
gpu: MI355X
replicas: {min: 1, max: 2}
speculation:
  method: dspark
  num_speculative_tokens: 7
  draft_sample_method: probabilistic
engine:
  tokenizer_mode: deepseek_v4
  reasoning_parser: deepseek_v4
  tool_call_parser: deepseek_v4
  enable_auto_tool_choice: true
  trust_remote_code: true
  tensor_parallel_size: 8
  enable_expert_parallel: true
  kv_cache_dtype: fp8
  block_size: 256
  max_model_len: 16384
  max_num_seqs: 256
  max_num_batched_tokens: 8192
  gpu_memory_utilization: 0.85
  compilation_config:
    mode: 3
    cudagraph_mode: FULL_DECODE_ONLY
    max_decode_cudagraph_capture_requests: 256
    max_decode_cudagraph_capture_tokens: 2048  # 256 sequences x (7 + 1)
environment:
  VLLM_ROCM_USE_AITER: 1
kubernetes:
  cache_gib: 1500
