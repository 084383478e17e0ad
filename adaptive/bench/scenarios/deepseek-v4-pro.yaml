description: DeepSeek-V4-Pro on 8 B300, fitted by benchmarks/fit_sweep.py to the vLLM blog's sweep.
costs:
  cudagraph_limit: 1
  verify_curve:
  - [1, 9.9]
  - [2, 10.62]
  - [4, 11.55]
  - [8, 13.13]
  - [16, 14.26]
  - [32, 19.3]
  - [64, 23.37]
  - [128, 29.42]
  - [256, 38.56]
  - [512, 49.67]
  - [1024, 74.26]
  - [2048, 121.19]
  draft_curve:
  - [1, 1.41]
  - [16, 1.52]
  - [32, 1.63]
  - [64, 1.85]
  - [128, 2.3]
  - [256, 3.19]
acceptance:
  rates: [0.842, 0.784, 0.727, 0.669, 0.611, 0.553, 0.496]
max_logits: 2076
concurrency: [1, 16, 32, 64, 128, 256]
