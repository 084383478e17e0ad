# Written by `python -m k8s.generate`.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: adaptive-verify-cache
  namespace: adaptive-verify
  labels:
    app.kubernetes.io/instance: adaptive-verify
    app.kubernetes.io/part-of: adaptive-verify
spec:
  accessModes:
  - ReadWriteMany
  resources:
    requests:
      storage: "1500Gi"
---
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: adaptive-verify
  namespace: adaptive-verify
  labels:
    app.kubernetes.io/instance: adaptive-verify
    app.kubernetes.io/part-of: adaptive-verify
spec:
  excludeHeadPodFromServeSvc: true
  rayClusterDeletionDelaySeconds: 360
  serveConfigV2: |
    proxy_location: EveryNode
    http_options:
      host: "0.0.0.0"
      port: 8000
    logging_config:
      enable_access_log: false
    applications:
    - name: adaptive-inference
      route_prefix: /v1
      import_path: deployments.app:inference
      args:
        model: deepseek-ai/DeepSeek-V4-Pro-0813
        device: cuda
        gpu: H200
        replicas:
          min: 1
          max: 2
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
          gpu_memory_utilization: 0.92
          disable_flashinfer_autotune: true
          compilation_config:
            mode: 0
            cudagraph_mode: FULL_DECODE_ONLY
            max_decode_cudagraph_capture_requests: 256
            max_decode_cudagraph_capture_tokens: 2048
        store:
          kind: kubernetes
          namespace: adaptive-verify
          name: adaptive-verify
    - name: adaptive-control
      route_prefix: "/"
      import_path: deployments.app:control
      args:
        model: deepseek-ai/DeepSeek-V4-Pro-0813
        device: cuda
        gpu: H200
        replicas:
          min: 1
          max: 2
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
          gpu_memory_utilization: 0.92
          disable_flashinfer_autotune: true
          compilation_config:
            mode: 0
            cudagraph_mode: FULL_DECODE_ONLY
            max_decode_cudagraph_capture_requests: 256
            max_decode_cudagraph_capture_tokens: 2048
        store:
          kind: kubernetes
          namespace: adaptive-verify
          name: adaptive-verify
  rayClusterConfig:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
      secretName: adaptive-verify
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
        num-gpus: "0"
        object-store-memory: "1073741824"
      template:
        metadata:
          labels:
            app.kubernetes.io/instance: adaptive-verify
            app.kubernetes.io/part-of: adaptive-verify
        spec:
          serviceAccountName: adaptive-verify
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            fsGroup: 1000
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile:
              type: RuntimeDefault
          containers:
          - name: ray
            image: adaptive-verify:0.2.0-cuda
            env:
            - name: HOME
              value: /home/ray
            - name: RAY_USAGE_STATS_ENABLED
              value: "0"
            - name: RAY_USAGE_STATS_REPORT_URL
              value: http://127.0.0.1:9/
            - name: RAY_SERVE_ENABLE_HA_PROXY
              value: "1"
            - name: RAY_SERVE_HAPROXY_HARD_STOP_AFTER_S
              value: "3600"
            - name: RAY_SERVE_HAPROXY_RETRY_ON
              value: |-
                conn-failure
                    no option splice-request
            - name: RAY_SERVE_HAPROXY_LOG_TARGET
              value: /dev/null
            - name: RAY_SERVE_HAPROXY_METRICS_ENABLED
              value: "0"
            - name: RAY_SERVE_PROXY_HEALTH_CHECK_PERIOD_S
              value: "3"
            - name: RAY_SERVE_DIRECT_INGRESS_MIN_DRAINING_PERIOD_S
              value: "1"
            - name: RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD
              value: "0"
            - name: RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP
              value: "0"
            - name: RAY_SERVE_ENABLE_TASK_EVENTS
              value: "0"
            - name: ADAPTIVE_ADMIN_TOKEN
              valueFrom:
                secretKeyRef:
                  name: adaptive-verify
                  key: admin-token
                  optional: false
            - name: ADAPTIVE_METRICS_TOKEN
              valueFrom:
                secretKeyRef:
                  name: adaptive-verify
                  key: metrics-token
                  optional: false
            - name: ADAPTIVE_API_KEY
              valueFrom:
                secretKeyRef:
                  name: adaptive-verify
                  key: api-key
                  optional: false
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef:
                  name: adaptive-verify
                  key: hf-token
                  optional: true
            ports:
            - name: serve
              containerPort: 8000
            - name: gcs-server
              containerPort: 6379
            - name: dashboard
              containerPort: 8265
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop:
                - ALL
            livenessProbe:
              httpGet:
                port: 52365
                path: /api/healthz
              periodSeconds: 5
              timeoutSeconds: 5
              failureThreshold: 120
            resources:
              requests:
                cpu: "2"
                memory: "8Gi"
              limits:
                memory: "8Gi"
            readinessProbe:
              httpGet:
                port: 8265
                path: /api/gcs_healthz
              periodSeconds: 5
              timeoutSeconds: 5
              failureThreshold: 10
            volumeMounts:
            - name: bootstrap
              mountPath: /home/ray/ray_bootstrap_config.yaml
              subPath: ray_bootstrap_config.yaml
          volumes:
          - name: bootstrap
            configMap:
              name: adaptive-verify-ray
    workerGroupSpecs:
    - groupName: replica
      replicas: 1
      minReplicas: 1
      maxReplicas: 2
      rayStartParams:
        num-cpus: "1"
        num-gpus: "8"
        object-store-memory: "1073741824"
      template:
        metadata:
          labels:
            app.kubernetes.io/instance: adaptive-verify
            app.kubernetes.io/part-of: adaptive-verify
        spec:
          tolerations:
          - key: nvidia.com/gpu
            operator: Exists
            effect: NoSchedule
          automountServiceAccountToken: false
          terminationGracePeriodSeconds: 330
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            fsGroup: 1000
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile:
              type: RuntimeDefault
          containers:
          - name: ray
            image: adaptive-verify:0.2.0-cuda
            env:
            - name: HOME
              value: /home/ray
            - name: RAY_USAGE_STATS_ENABLED
              value: "0"
            - name: RAY_USAGE_STATS_REPORT_URL
              value: http://127.0.0.1:9/
            - name: RAY_SERVE_ENABLE_HA_PROXY
              value: "1"
            - name: RAY_SERVE_HAPROXY_HARD_STOP_AFTER_S
              value: "3600"
            - name: RAY_SERVE_HAPROXY_RETRY_ON
              value: |-
                conn-failure
                    no option splice-request
            - name: RAY_SERVE_HAPROXY_LOG_TARGET
              value: /dev/null
            - name: RAY_SERVE_HAPROXY_METRICS_ENABLED
              value: "0"
            - name: RAY_SERVE_PROXY_HEALTH_CHECK_PERIOD_S
              value: "3"
            - name: RAY_SERVE_DIRECT_INGRESS_MIN_DRAINING_PERIOD_S
              value: "1"
            - name: RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD
              value: "0"
            - name: RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP
              value: "0"
            - name: RAY_SERVE_ENABLE_TASK_EVENTS
              value: "0"
            - name: HF_HOME
              value: /cache/huggingface
            - name: VLLM_CACHE_ROOT
              value: /cache/vllm
            - name: VLLM_ENGINE_READY_TIMEOUT_S
              value: "7200"
            - name: ADAPTIVE_ADMIN_TOKEN
              valueFrom:
                secretKeyRef:
                  name: adaptive-verify
                  key: admin-token
                  optional: false
            - name: ADAPTIVE_METRICS_TOKEN
              valueFrom:
                secretKeyRef:
                  name: adaptive-verify
                  key: metrics-token
                  optional: false
            - name: ADAPTIVE_API_KEY
              valueFrom:
                secretKeyRef:
                  name: adaptive-verify
                  key: api-key
                  optional: false
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef:
                  name: adaptive-verify
                  key: hf-token
                  optional: true
            ports:
            - name: serve
              containerPort: 8000
            securityContext:
              allowPrivilegeEscalation: false
              capabilities:
                drop:
                - ALL
            livenessProbe:
              httpGet:
                port: 52365
                path: /api/healthz
              periodSeconds: 5
              timeoutSeconds: 5
              failureThreshold: 120
            resources:
              requests:
                cpu: "64"
                memory: "512Gi"
                nvidia.com/gpu: "8"
              limits:
                memory: "512Gi"
                nvidia.com/gpu: "8"
            readinessProbe:
              httpGet:
                port: 8000
                path: /-/healthz
              periodSeconds: 5
              timeoutSeconds: 5
              failureThreshold: 2
            lifecycle:
              preStop:
                exec:
                  command:
                  - bash
                  - "-c"
                  - ray drain-node --reason DRAIN_NODE_REASON_PREEMPTION --reason-message 'The pod is stopping' --deadline-remaining-seconds 300 && while pgrep -f '^ray::ServeReplica:adaptive-inference' >/dev/null; do sleep 1; done
            volumeMounts:
            - name: bootstrap
              mountPath: /home/ray/ray_bootstrap_config.yaml
              subPath: ray_bootstrap_config.yaml
            - name: cache
              mountPath: /cache
          volumes:
          - name: bootstrap
            configMap:
              name: adaptive-verify-ray
          - name: cache
            persistentVolumeClaim:
              claimName: adaptive-verify-cache
