# The same two applications as a Serve config file: serve run configs/serve-cpu.yaml
http_options:
  host: 127.0.0.1
  port: 8000
applications:
  - name: adaptive-inference
    route_prefix: /v1
    import_path: deployments.app:inference
    args: &config
      model: HuggingFaceTB/SmolLM2-135M-Instruct
      device: cpu
      speculation:
        method: dspark
        model: bundled
        num_speculative_tokens: 7
      engine:
        max_model_len: 2048
  - name: adaptive-control
    route_prefix: /
    import_path: deployments.app:control
    args: *config
