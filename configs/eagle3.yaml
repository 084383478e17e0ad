# EAGLE-3 on 1 H200. The models are those of vLLM's post on AMD GPUs (2026-08-23).
model: google/gemma-4-26B-A4B-it
device: cuda
gpu: H200
speculation:
  method: eagle3
  model: RedHatAI/gemma-4-26B-A4B-it-speculator.eagle3
  num_speculative_tokens: 4
engine:
  tensor_parallel_size: 1
  max_model_len: 16384
  max_num_seqs: 64
  language_model_only: true
  attention_backend: TRITON_ATTN
  compilation_config:
    max_decode_cudagraph_capture_requests: 64
