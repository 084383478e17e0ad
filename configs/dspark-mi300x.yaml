# DSpark on 1 MI300X. The models are those of vLLM's post on AMD GPUs (2026-08-23).
model: Qwen/Qwen3-8B
device: rocm
gpu: MI300X
speculation:
  method: dspark
  model: deepseek-ai/dspark_qwen3_8b_block7
  num_speculative_tokens: 7
  sample_from_anchor: true  # DeepSeek's own layout
engine:
  tensor_parallel_size: 1
  max_model_len: 16384
  max_num_seqs: 64
  compilation_config:
    max_decode_cudagraph_capture_requests: 64
