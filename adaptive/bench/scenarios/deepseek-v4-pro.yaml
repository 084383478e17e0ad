description: DeepSeek-V4-Pro on 8 B300, fitted by benchmarks/fit_sweep.py to the vLLM blog's sweep.
costs:
  cudagraph_limit: 8
  verify_curve:
  - [1, 9.9]
  - [2, 10.62]
  - [4, 11.52]
  - [8, 12.71]
  - [16, 14.25]
  - [32, 19.31]
  - [64, 23.39]
  - [128, 29.41]
  - [256, 38.54]
  - [512, 49.57]
  - [1024, 74.15]
  - [2048, 120.8]
  draft_curve:
  - [1, 1.47]
  - [16, 1.6]
  - [32, 1.74]
  - [64, 2.01]
  - [128, 2.55]
  - [256, 3.64]
acceptance:
  rates: [0.85, 0.786, 0.723, 0.66, 0.597, 0.533, 0.47]
max_logits: 2076
concurrency: [1, 16, 32, 64, 128, 256]
