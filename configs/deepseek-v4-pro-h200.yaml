# DeepSeek-V4-Pro on 8 H200. After vLLM's recipe.
model: deepseek-ai/DeepSeek-V4-Pro-0813
device: cuda
gpu: H200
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
  gpu_memory_utilization: 0.92  # The weights take most of it.
  disable_flashinfer_autotune: true
  compilation_config:
    mode: 0
    cudagraph_mode: FULL_DECODE_ONLY
    max_decode_cudagraph_capture_requests: 256
    max_decode_cudagraph_capture_tokens: 2048  # 256 sequences x (7 + 1)
kubernetes:
  cache_gib: 1500
