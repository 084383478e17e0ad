# Costs: Qwen3.5-35B-A3B on 2 B300, timed while serving, and the start-up profile of the same server, which was about
# flat up to 1,800 tokens (vllm-project/speculators, research note on DFlash's measured cost curve).
# Acceptance: a DSpark draft of ours for SmolLM2-135M, greedy, as that note gives none.
description: The start-up table says that tokens are free, and they are not.
costs:
  verify_curve:
    [[1, 2.49], [2, 2.7], [4, 2.97], [8, 3.57], [16, 4.27], [32, 5.41], [64, 6.71], [128, 8.2], [256, 9.64], [384, 12.07],
    [512, 13.15], [768, 16.1], [1024, 18.74], [1536, 34.24], [2048, 34.63], [4096, 35.76], [8192, 69.11]]
  draft_curve:
    [[1, 0.64], [8, 0.77], [16, 0.91], [32, 1.15], [64, 1.83], [128, 3.12], [192, 4.89], [256, 5.66]]
startup_costs:
  verify_curve: [[1, 14.3], [1800, 14.3], [2048, 34.63], [4096, 35.76], [8192, 69.11]]
  draft_curve: [[1, 5.5], [256, 5.5]]
acceptance:
  trace: smollm2-trace.jsonl
