# What `adaptive serve` runs when it is given no config.
model: HuggingFaceTB/SmolLM2-135M-Instruct
device: cpu
speculation:
  method: dspark
  model: bundled
  num_speculative_tokens: 7
engine:
  max_model_len: 2048
