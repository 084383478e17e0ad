# Native MTP on 1 H200. The models are those of vLLM's post on AMD GPUs (2026-08-23).
model: Qwen/Qwen3.6-27B
device: cuda
gpu: H200
speculation:
  method: mtp
  num_speculative_tokens: 4
engine:
  tensor_parallel_size: 1
  max_model_len: 16384
  max_num_seqs: 64
  language_model_only: true
  compilation_config:
    max_decode_cudagraph_capture_requests: 64
