# Written by `python -m k8s.generate`.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: adaptive-verify
  namespace: adaptive-verify
  labels:
    app.kubernetes.io/instance: adaptive-verify
    app.kubernetes.io/part-of: adaptive-verify
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: adaptive-verify-store
  namespace: adaptive-verify
  labels:
    app.kubernetes.io/instance: adaptive-verify
    app.kubernetes.io/part-of: adaptive-verify
rules:
- apiGroups:
  - ""
  resources:
  - configmaps
  verbs:
  - create
  - get
  - delete
- apiGroups:
  - ""
  resources:
  - configmaps
  verbs:
  - update
  resourceNames:
  - adaptive-verify-state
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - update
  resourceNames:
  - adaptive-verify-leader
  - adaptive-verify-standby
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: adaptive-verify-store
  namespace: adaptive-verify
  labels:
    app.kubernetes.io/instance: adaptive-verify
    app.kubernetes.io/part-of: adaptive-verify
subjects:
- kind: ServiceAccount
  name: adaptive-verify
  namespace: adaptive-verify
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: adaptive-verify-store
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: adaptive-verify
  namespace: adaptive-verify
  labels:
    app.kubernetes.io/instance: adaptive-verify
    app.kubernetes.io/part-of: adaptive-verify
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/instance: adaptive-verify
      app.kubernetes.io/part-of: adaptive-verify
  policyTypes:
  - Ingress
  ingress:
  - from:
    - podSelector:
        matchLabels:
          app.kubernetes.io/instance: adaptive-verify
          app.kubernetes.io/part-of: adaptive-verify
  - ports:
    - port: 8000
  - from:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: ray-system
      podSelector:
        matchLabels:
          app.kubernetes.io/component: kuberay-operator
    ports:
    - port: 8265
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: adaptive-verify-ray
  namespace: adaptive-verify
  labels:
    app.kubernetes.io/instance: adaptive-verify
    app.kubernetes.io/part-of: adaptive-verify
data:
  ray_bootstrap_config.yaml: "{}"
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: adaptive-verify-worker
  namespace: adaptive-verify
  labels:
    app.kubernetes.io/instance: adaptive-verify
    app.kubernetes.io/part-of: adaptive-verify
spec:
  minAvailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/instance: adaptive-verify
      app.kubernetes.io/part-of: adaptive-verify
      ray.io/node-type: worker
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: adaptive-verify-head
  namespace: adaptive-verify
  labels:
    app.kubernetes.io/instance: adaptive-verify
    app.kubernetes.io/part-of: adaptive-verify
spec:
  minAvailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/instance: adaptive-verify
      app.kubernetes.io/part-of: adaptive-verify
      ray.io/node-type: head
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: adaptive-verify
  namespace: adaptive-verify
  labels:
    app.kubernetes.io/instance: adaptive-verify
    app.kubernetes.io/part-of: adaptive-verify
spec:
  selector:
    matchLabels:
      app.kubernetes.io/instance: adaptive-verify
      app.kubernetes.io/part-of: adaptive-verify
      ray.io/node-type: head
  podMetricsEndpoints:
  - port: serve
    path: /metrics
    interval: "15s"
    authorization:
      credentials:
        name: adaptive-verify
        key: metrics-token
    relabelings:
    - sourceLabels:
      - __meta_kubernetes_pod_label_ray_io_cluster
      targetLabel: ray_cluster
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: adaptive-verify
  namespace: adaptive-verify
  labels:
    app.kubernetes.io/instance: adaptive-verify
    app.kubernetes.io/part-of: adaptive-verify
spec:
  groups:
  - name: adaptive-verify
    rules:
    - alert: AdaptiveAcceptanceCollapse
      expr: rate(adaptive_judged_accepted_tokens_total{job="adaptive-verify/adaptive-verify",position="0"}[5m]) / rate(adaptive_judged_tokens_total{job="adaptive-verify/adaptive-verify",position="0"}[5m]) < 0.1 and rate(adaptive_judged_tokens_total{job="adaptive-verify/adaptive-verify",position="0"}[5m]) > 0.1
      for: "5m"
      labels:
        severity: critical
      annotations:
        summary: Replica {{ $labels.replica }} accepts only {{ $value | humanizePercentage }} of first drafts.
        runbook: docs/alerts.md#adaptiveacceptancecollapse
    - alert: AdaptiveSpeculationLosing
      expr: rate(adaptive_plain_decode_seconds_total{job="adaptive-verify/adaptive-verify"}[5m]) / rate(adaptive_decode_seconds_total{job="adaptive-verify/adaptive-verify"}[5m]) < 0.9 and rate(adaptive_step_seconds_total{job="adaptive-verify/adaptive-verify"}[5m]) > 0.1
      for: "15m"
      labels:
        severity: warning
      annotations:
        summary: Replica {{ $labels.replica }} runs at {{ $value | humanizePercentage }} of the speed of plain decoding.
        runbook: docs/alerts.md#adaptivespeculationlosing
    - alert: AdaptiveCalibrationDrift
      expr: max without (source) (adaptive_calibration_error_ratio{job="adaptive-verify/adaptive-verify",source="head"}) > 0.15 and sum without (position) (rate(adaptive_judged_tokens_total{job="adaptive-verify/adaptive-verify"}[5m])) > 1
      for: "30m"
      labels:
        severity: warning
      annotations:
        summary: The confidence head on {{ $labels.replica }} is off by {{ $value | humanizePercentage }}.
        runbook: docs/alerts.md#adaptivecalibrationdrift
    - alert: AdaptiveCostDrift
      expr: rate(adaptive_step_error_seconds_total{job="adaptive-verify/adaptive-verify"}[5m]) / rate(adaptive_step_seconds_total{job="adaptive-verify/adaptive-verify"}[5m]) > 0.25 and rate(adaptive_step_seconds_total{job="adaptive-verify/adaptive-verify"}[5m]) > 0.1
      for: "15m"
      labels:
        severity: warning
      annotations:
        summary: Step times on {{ $labels.replica }} are {{ $value | humanizePercentage }} off their prediction.
        runbook: docs/alerts.md#adaptivecostdrift
    - alert: AdaptiveBudgetCapped
      expr: sum without (limit) (rate(adaptive_budget_limited_steps_total{job="adaptive-verify/adaptive-verify",limit=~"graph_size|logits_cap"}[5m])) / sum without (limit) (rate(adaptive_budget_limited_steps_total{job="adaptive-verify/adaptive-verify"}[5m])) > 0.5
      for: "15m"
      labels:
        severity: warning
      annotations:
        summary: A cap sets the budget on {{ $labels.replica }} in {{ $value | humanizePercentage }} of steps.
        runbook: docs/alerts.md#adaptivebudgetcapped
    - alert: AdaptiveEngineStalled
      expr: adaptive_replica_stalled{job="adaptive-verify/adaptive-verify"} == 1
      for: "30s"
      labels:
        severity: critical
      annotations:
        summary: The engine of {{ $labels.replica }} has stopped answering.
        runbook: docs/alerts.md#adaptiveenginestalled
    - alert: AdaptiveWrongRevision
      expr: adaptive_replica_on_desired_revision{job="adaptive-verify/adaptive-verify"} == 0
      for: "5m"
      labels:
        severity: warning
      annotations:
        summary: Replica {{ $labels.replica }} does not run the fleet's revision.
        runbook: docs/alerts.md#adaptivewrongrevision
    - alert: AdaptiveRolloutStuck
      expr: adaptive_rollout_phase{job="adaptive-verify/adaptive-verify",phase!~"done|undone|failed"} == 1 and ignoring (phase) (time() - adaptive_rollout_phase_start_time_seconds{job="adaptive-verify/adaptive-verify"} > 1800)
      for: "5m"
      labels:
        severity: warning
      annotations:
        summary: A rollout has been in its {{ $labels.phase }} phase for over 30 minutes.
        runbook: docs/alerts.md#adaptiverolloutstuck
    - alert: AdaptiveNoMetrics
      expr: absent(adaptive_replica_stale{job="adaptive-verify/adaptive-verify"} == 0)
      for: "5m"
      labels:
        severity: critical
      annotations:
        summary: No replica is reporting, or the controller can't be scraped.
        runbook: docs/alerts.md#adaptivenometrics
    - alert: AdaptiveStoreDown
      expr: adaptive_store_up{job="adaptive-verify/adaptive-verify"} == 0
      for: "5m"
      labels:
        severity: warning
      annotations:
        summary: The controller can't reach its store, so no rollout can start or be undone.
        runbook: docs/alerts.md#adaptivestoredown
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: adaptive-verify-dashboard-acceptance
  namespace: adaptive-verify
  labels:
    app.kubernetes.io/instance: adaptive-verify
    app.kubernetes.io/part-of: adaptive-verify
    grafana_dashboard: "1"
data:
  adaptive-acceptance.json: |
    {
     "annotations": {
      "list": [
       {
        "datasource": {
         "type": "prometheus",
         "uid": "$datasource"
        },
        "enable": true,
        "expr": "(adaptive_rollout_phase{job=~\"$job\"} == 1) * ignoring (phase) group_left adaptive_rollout_phase_start_time_seconds{job=~\"$job\"} * 1000",
        "iconColor": "purple",
        "name": "Rollouts",
        "titleFormat": "Rollout: {{phase}}",
        "useValueForTime": true
       }
      ]
     },
     "editable": true,
     "fiscalYearStartMonth": 0,
     "graphTooltip": 1,
     "links": [
      {
       "asDropdown": false,
       "icon": "",
       "includeVars": false,
       "keepTime": true,
       "placement": "inControlsMenu",
       "tags": [
        "adaptive-verify"
       ],
       "targetBlank": false,
       "title": "Adaptive Verify",
       "tooltip": "",
       "type": "dashboards"
      }
     ],
     "panels": [
      {
       "datasource": {
        "type": "prometheus",
        "uid": "$datasource"
       },
       "description": "Decoding speed over what the learned costs predict with no drafts. Below 1, speculation loses.",
       "fieldConfig": {
        "defaults": {
         "custom": {},
         "unit": "suffix:x"
        },
        "overrides": []
       },
       "gridPos": {
        "h": 8,
        "w": 12,
        "x": 0,
        "y": 0
       },
       "id": 1,
       "options": {
        "legend": {
         "calcs": [],
         "displayMode": "list",
         "placement": "bottom",
         "showLegend": true
        },
        "tooltip": {
         "mode": "single",
         "sort": "asc"
        }
       },
       "repeatDirection": "h",
       "targets": [
        {
         "expr": "sum by (replica) (rate(adaptive_plain_decode_seconds_total{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval])) / (sum by (replica) (rate(adaptive_decode_seconds_total{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval])) > 0)",
         "legendFormat": "{{replica}}",
         "refId": "A"
        }
       ],
       "title": "Gain over plain decoding",
       "transparent": false,
       "type": "timeseries"
      },
      {
       "datasource": {
        "type": "prometheus",
        "uid": "$datasource"
       },
       "description": "Of the drafts that got a verdict. It does not fall with load, so a fall here is real.",
       "fieldConfig": {
        "defaults": {
         "custom": {},
         "unit": "percentunit"
        },
        "overrides": []
       },
       "gridPos": {
        "h": 8,
        "w": 12,
        "x": 12,
        "y": 0
       },
       "id": 2,
       "options": {
        "legend": {
         "calcs": [],
         "displayMode": "list",
         "placement": "bottom",
         "showLegend": true
        },
        "tooltip": {
         "mode": "single",
         "sort": "asc"
        }
       },
       "repeatDirection": "h",
       "targets": [
        {
         "expr": "sum by (position) (rate(adaptive_judged_accepted_tokens_total{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval])) / (sum by (position) (rate(adaptive_judged_tokens_total{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval])) > 0)",
         "legendFormat": "position {{position}}",
         "refId": "A"
        }
       ],
       "title": "Acceptance by position",
       "transparent": false,
       "type": "timeseries"
      },
      {
       "datasource": {
        "type": "prometheus",
        "uid": "$datasource"
       },
       "description": "Tokens gained from a drafted block. It falls as load rises and fewer drafts are verified: no fault.",
       "fieldConfig": {
        "defaults": {
         "custom": {},
         "unit": "short"
        },
        "overrides": []
       },
       "gridPos": {
        "h": 8,
        "w": 12,
        "x": 0,
        "y": 8
       },
       "id": 3,
       "options": {
        "legend": {
         "calcs": [],
         "displayMode": "list",
         "placement": "bottom",
         "showLegend": true
        },
        "tooltip": {
         "mode": "single",
         "sort": "asc"
        }
       },
       "repeatDirection": "h",
       "targets": [
        {
         "expr": "1 + sum by (replica) (rate(adaptive_judged_accepted_tokens_total{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval])) / (sum by (replica) (rate(adaptive_position_drafted_tokens_total{job=~\"$job\",replica=~\"$replica\",position=\"0\"}[$__rate_interval])) > 0)",
         "legendFormat": "{{replica}}",
         "refId": "A"
        }
       ],
       "title": "Accepted length",
       "transparent": false,
       "type": "timeseries"
      },
      {
       "datasource": {
        "type": "prometheus",
        "uid": "$datasource"
       },
       "description": "The gap between drafted and verified is what the budget trims.",
       "fieldConfig": {
        "defaults": {
         "custom": {},
         "unit": "suffix: tokens/s"
        },
        "overrides": []
       },
       "gridPos": {
        "h": 8,
        "w": 12,
        "x": 12,
        "y": 8
       },
       "id": 4,
       "options": {
        "legend": {
         "calcs": [],
         "displayMode": "list",
         "placement": "bottom",
         "showLegend": true
        },
        "tooltip": {
         "mode": "single",
         "sort": "asc"
        }
       },
       "repeatDirection": "h",
       "targets": [
        {
         "expr": "sum by () (rate(adaptive_drafted_tokens_total{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval]))",
         "legendFormat": "drafted",
         "refId": "A"
        },
        {
         "expr": "sum by () (rate(adaptive_verified_tokens_total{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval]))",
         "legendFormat": "verified",
         "refId": "B"
        },
        {
         "expr": "sum by () (rate(adaptive_accepted_tokens_total{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval]))",
         "legendFormat": "accepted",
         "refId": "C"
        }
       ],
       "title": "Drafted, verified and accepted",
       "transparent": false,
       "type": "timeseries"
      },
      {
       "datasource": {
        "type": "prometheus",
        "uid": "$datasource"
       },
       "description": "Of the head as it is, and after the online calibration that `learned` uses.",
       "fieldConfig": {
        "defaults": {
         "custom": {},
         "unit": "percentunit"
        },
        "overrides": []
       },
       "gridPos": {
        "h": 8,
        "w": 12,
        "x": 0,
        "y": 16
       },
       "id": 5,
       "options": {
        "legend": {
         "calcs": [],
         "displayMode": "list",
         "placement": "bottom",
         "showLegend": true
        },
        "tooltip": {
         "mode": "single",
         "sort": "asc"
        }
       },
       "repeatDirection": "h",
       "targets": [
        {
         "expr": "adaptive_calibration_error_ratio{job=~\"$job\",replica=~\"$replica\"}",
         "legendFormat": "{{replica}} {{source}}",
         "refId": "A"
        }
       ],
       "title": "Calibration error",
       "transparent": false,
       "type": "timeseries"
      },
      {
       "datasource": {
        "type": "prometheus",
        "uid": "$datasource"
       },
       "description": "Predicted less real acceptance. Under `stock`, above zero means too many drafts are verified.",
       "fieldConfig": {
        "defaults": {
         "custom": {},
         "unit": "percentunit"
        },
        "overrides": []
       },
       "gridPos": {
        "h": 8,
        "w": 12,
        "x": 12,
        "y": 16
       },
       "id": 6,
       "options": {
        "legend": {
         "calcs": [],
         "displayMode": "list",
         "placement": "bottom",
         "showLegend": true
        },
        "tooltip": {
         "mode": "single",
         "sort": "asc"
        }
       },
       "repeatDirection": "h",
       "targets": [
        {
         "expr": "(sum by (position) (rate(adaptive_judged_expected_tokens_total{job=~\"$job\",replica=~\"$replica\",source=\"head\"}[$__rate_interval])) - sum by (position) (rate(adaptive_judged_accepted_tokens_total{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval]))) / (sum by (position) (rate(adaptive_judged_tokens_total{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval])) > 0)",
         "legendFormat": "position {{position}}",
         "refId": "A"
        }
       ],
       "title": "The head's overconfidence",
       "transparent": false,
       "type": "timeseries"
      },
      {
       "datasource": {
        "type": "prometheus",
        "uid": "$datasource"
       },
       "description": "A draft that was trained on short texts falls off on long ones.",
       "fieldConfig": {
        "defaults": {
         "custom": {},
         "unit": "percentunit"
        },
        "overrides": []
       },
       "gridPos": {
        "h": 8,
        "w": 12,
        "x": 0,
        "y": 24
       },
       "id": 7,
       "options": {
        "legend": {
         "calcs": [],
         "displayMode": "list",
         "placement": "bottom",
         "showLegend": true
        },
        "tooltip": {
         "mode": "single",
         "sort": "asc"
        }
       },
       "repeatDirection": "h",
       "targets": [
        {
         "expr": "sum by (up_to) (rate(adaptive_context_accepted_tokens_total{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval])) / (sum by (up_to) (rate(adaptive_context_judged_tokens_total{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval])) > 0)",
         "legendFormat": "up to {{up_to}}",
         "refId": "A"
        }
       ],
       "title": "Acceptance by context length",
       "transparent": false,
       "type": "timeseries"
      },
      {
       "datasource": {
        "type": "prometheus",
        "uid": "$datasource"
       },
       "description": "Steps that skipped the drafter, because plain decoding was faster or the policy is `off`.",
       "fieldConfig": {
        "defaults": {
         "custom": {},
         "unit": "percentunit"
        },
        "overrides": []
       },
       "gridPos": {
        "h": 8,
        "w": 12,
        "x": 12,
        "y": 24
       },
       "id": 8,
       "options": {
        "legend": {
         "calcs": [],
         "displayMode": "list",
         "placement": "bottom",
         "showLegend": true
        },
        "tooltip": {
         "mode": "single",
         "sort": "asc"
        }
       },
       "repeatDirection": "h",
       "targets": [
        {
         "expr": "sum by (replica) (rate(adaptive_not_drafting_seconds_total{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval])) / (sum by (replica) (rate(adaptive_step_seconds_total{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval])) > 0)",
         "legendFormat": "{{replica}}",
         "refId": "A"
        }
       ],
       "title": "Time not drafting",
       "transparent": false,
       "type": "timeseries"
      }
     ],
     "refresh": "30s",
     "schemaVersion": 42,
     "tags": [
      "adaptive-verify"
     ],
     "templating": {
      "list": [
       {
        "allowCustomValue": true,
        "auto": false,
        "auto_count": 30,
        "auto_min": "10s",
        "includeAll": false,
        "label": "Data source",
        "multi": false,
        "name": "datasource",
        "query": "prometheus",
        "skipUrlSync": false,
        "type": "datasource"
       },
       {
        "allValue": ".*",
        "allowCustomValue": true,
        "auto": false,
        "auto_count": 30,
        "auto_min": "10s",
        "datasource": {
         "type": "prometheus",
         "uid": "$datasource"
        },
        "includeAll": true,
        "label": "Fleet",
        "multi": true,
        "name": "job",
        "query": "label_values(adaptive_store_up, job)",
        "refresh": 2,
        "skipUrlSync": false,
        "type": "query"
       },
       {
        "allValue": ".*",
        "allowCustomValue": true,
        "auto": false,
        "auto_count": 30,
        "auto_min": "10s",
        "datasource": {
         "type": "prometheus",
         "uid": "$datasource"
        },
        "includeAll": true,
        "label": "Replica",
        "multi": true,
        "name": "replica",
        "query": "label_values(adaptive_replica_stale{job=~\"$job\"}, replica)",
        "refresh": 2,
        "skipUrlSync": false,
        "type": "query"
       }
      ]
     },
     "time": {
      "from": "now-1h",
      "to": "now"
     },
     "timezone": "browser",
     "title": "Adaptive Verify: Acceptance",
     "uid": "adaptive-verify-acceptance"
    }
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: adaptive-verify-dashboard-budget
  namespace: adaptive-verify
  labels:
    app.kubernetes.io/instance: adaptive-verify
    app.kubernetes.io/part-of: adaptive-verify
    grafana_dashboard: "1"
data:
  adaptive-budget.json: |
    {
     "annotations": {
      "list": [
       {
        "datasource": {
         "type": "prometheus",
         "uid": "$datasource"
        },
        "enable": true,
        "expr": "(adaptive_rollout_phase{job=~\"$job\"} == 1) * ignoring (phase) group_left adaptive_rollout_phase_start_time_seconds{job=~\"$job\"} * 1000",
        "iconColor": "purple",
        "name": "Rollouts",
        "titleFormat": "Rollout: {{phase}}",
        "useValueForTime": true
       }
      ]
     },
     "editable": true,
     "fiscalYearStartMonth": 0,
     "graphTooltip": 1,
     "links": [
      {
       "asDropdown": false,
       "icon": "",
       "includeVars": false,
       "keepTime": true,
       "placement": "inControlsMenu",
       "tags": [
        "adaptive-verify"
       ],
       "targetBlank": false,
       "title": "Adaptive Verify",
       "tooltip": "",
       "type": "dashboards"
      }
     ],
     "panels": [
      {
       "datasource": {
        "type": "prometheus",
        "uid": "$datasource"
       },
       "description": "Tokens that users received.",
       "fieldConfig": {
        "defaults": {
         "custom": {},
         "unit": "suffix: tokens/s"
        },
        "overrides": []
       },
       "gridPos": {
        "h": 8,
        "w": 12,
        "x": 0,
        "y": 0
       },
       "id": 1,
       "options": {
        "legend": {
         "calcs": [],
         "displayMode": "list",
         "placement": "bottom",
         "showLegend": true
        },
        "tooltip": {
         "mode": "single",
         "sort": "asc"
        }
       },
       "repeatDirection": "h",
       "targets": [
        {
         "expr": "sum by (replica) (rate(vllm:generation_tokens_total{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval]))",
         "legendFormat": "{{replica}}",
         "refId": "A"
        }
       ],
       "title": "Output",
       "transparent": false,
       "type": "timeseries"
      },
      {
       "datasource": {
        "type": "prometheus",
        "uid": "$datasource"
       },
       "description": "Requests in the engines. Those in Serve's queue are not counted.",
       "fieldConfig": {
        "defaults": {
         "custom": {},
         "unit": "short"
        },
        "overrides": []
       },
       "gridPos": {
        "h": 8,
        "w": 12,
        "x": 12,
        "y": 0
       },
       "id": 2,
       "options": {
        "legend": {
         "calcs": [],
         "displayMode": "list",
         "placement": "bottom",
         "showLegend": true
        },
        "tooltip": {
         "mode": "single",
         "sort": "asc"
        }
       },
       "repeatDirection": "h",
       "targets": [
        {
         "expr": "sum(vllm:num_requests_running{job=~\"$job\",replica=~\"$replica\"})",
         "legendFormat": "running",
         "refId": "A"
        },
        {
         "expr": "sum(vllm:num_requests_waiting{job=~\"$job\",replica=~\"$replica\"})",
         "legendFormat": "waiting",
         "refId": "B"
        }
       ],
       "title": "Load",
       "transparent": false,
       "type": "timeseries"
      },
      {
       "datasource": {
        "type": "prometheus",
        "uid": "$datasource"
       },
       "description": "Drafts verified in a step.",
       "fieldConfig": {
        "defaults": {
         "custom": {},
         "unit": "suffix: tokens"
        },
        "overrides": []
       },
       "gridPos": {
        "h": 8,
        "w": 12,
        "x": 0,
        "y": 8
       },
       "id": 3,
       "options": {
        "legend": {
         "calcs": [],
         "displayMode": "list",
         "placement": "bottom",
         "showLegend": true
        },
        "tooltip": {
         "mode": "single",
         "sort": "asc"
        }
       },
       "repeatDirection": "h",
       "targets": [
        {
         "expr": "histogram_quantile(0.1, sum by (le) (rate(adaptive_budget_tokens_bucket{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval])))",
         "legendFormat": "p10",
         "refId": "A"
        },
        {
         "expr": "histogram_quantile(0.5, sum by (le) (rate(adaptive_budget_tokens_bucket{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval])))",
         "legendFormat": "p50",
         "refId": "B"
        },
        {
         "expr": "histogram_quantile(0.9, sum by (le) (rate(adaptive_budget_tokens_bucket{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval])))",
         "legendFormat": "p90",
         "refId": "C"
        }
       ],
       "title": "Budget",
       "transparent": false,
       "type": "timeseries"
      },
      {
       "datasource": {
        "type": "prometheus",
        "uid": "$datasource"
       },
       "description": "`policy`: more would not pay. `drafts`: all were verified. The others are caps that you can move.",
       "fieldConfig": {
        "defaults": {
         "custom": {},
         "unit": "suffix: steps/s"
        },
        "overrides": []
       },
       "gridPos": {
        "h": 8,
        "w": 12,
        "x": 12,
        "y": 8
       },
       "id": 4,
       "options": {
        "legend": {
         "calcs": [],
         "displayMode": "list",
         "placement": "bottom",
         "showLegend": true
        },
        "tooltip": {
         "mode": "single",
         "sort": "asc"
        }
       },
       "repeatDirection": "h",
       "targets": [
        {
         "expr": "sum by (limit) (rate(adaptive_budget_limited_steps_total{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval]))",
         "legendFormat": "{{limit}}",
         "refId": "A"
        }
       ],
       "title": "What limits the budget",
       "transparent": false,
       "type": "timeseries"
      },
      {
       "datasource": {
        "type": "prometheus",
        "uid": "$datasource"
       },
       "description": "The mean of whole steps, the cost profile's prediction of it, and the drafter's part.",
       "fieldConfig": {
        "defaults": {
         "custom": {},
         "unit": "s"
        },
        "overrides": []
       },
       "gridPos": {
        "h": 8,
        "w": 12,
        "x": 0,
        "y": 16
       },
       "id": 5,
       "options": {
        "legend": {
         "calcs": [],
         "displayMode": "list",
         "placement": "bottom",
         "showLegend": true
        },
        "tooltip": {
         "mode": "single",
         "sort": "asc"
        }
       },
       "repeatDirection": "h",
       "targets": [
        {
         "expr": "sum by () (rate(adaptive_step_seconds_total{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval])) / (sum by () (rate(adaptive_steps_total{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval])) > 0)",
         "legendFormat": "measured",
         "refId": "A"
        },
        {
         "expr": "sum by () (rate(adaptive_step_predicted_seconds_total{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval])) / (sum by () (rate(adaptive_steps_total{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval])) > 0)",
         "legendFormat": "predicted",
         "refId": "B"
        },
        {
         "expr": "sum by () (rate(adaptive_drafter_seconds_total{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval])) / (sum by () (rate(adaptive_steps_total{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval])) > 0)",
         "legendFormat": "drafter",
         "refId": "C"
        }
       ],
       "title": "Step time",
       "transparent": false,
       "type": "timeseries"
      },
      {
       "datasource": {
        "type": "prometheus",
        "uid": "$datasource"
       },
       "description": "The gap between predicted and measured step time. A pinned profile does not follow the hardware.",
       "fieldConfig": {
        "defaults": {
         "custom": {},
         "unit": "percentunit"
        },
        "overrides": []
       },
       "gridPos": {
        "h": 8,
        "w": 12,
        "x": 12,
        "y": 16
       },
       "id": 6,
       "options": {
        "legend": {
         "calcs": [],
         "displayMode": "list",
         "placement": "bottom",
         "showLegend": true
        },
        "tooltip": {
         "mode": "single",
         "sort": "asc"
        }
       },
       "repeatDirection": "h",
       "targets": [
        {
         "expr": "sum by (replica) (rate(adaptive_step_error_seconds_total{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval])) / (sum by (replica) (rate(adaptive_step_seconds_total{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval])) > 0)",
         "legendFormat": "{{replica}}",
         "refId": "A"
        }
       ],
       "title": "Cost error",
       "transparent": false,
       "type": "timeseries"
      },
      {
       "datasource": {
        "type": "prometheus",
        "uid": "$datasource"
       },
       "description": "For each finished request, after its first token.",
       "fieldConfig": {
        "defaults": {
         "custom": {},
         "unit": "s"
        },
        "overrides": []
       },
       "gridPos": {
        "h": 8,
        "w": 12,
        "x": 0,
        "y": 24
       },
       "id": 7,
       "options": {
        "legend": {
         "calcs": [],
         "displayMode": "list",
         "placement": "bottom",
         "showLegend": true
        },
        "tooltip": {
         "mode": "single",
         "sort": "asc"
        }
       },
       "repeatDirection": "h",
       "targets": [
        {
         "expr": "histogram_quantile(0.5, sum by (le) (rate(vllm:request_time_per_output_token_seconds_bucket{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval])))",
         "legendFormat": "p50",
         "refId": "A"
        },
        {
         "expr": "histogram_quantile(0.9, sum by (le) (rate(vllm:request_time_per_output_token_seconds_bucket{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval])))",
         "legendFormat": "p90",
         "refId": "B"
        },
        {
         "expr": "histogram_quantile(0.99, sum by (le) (rate(vllm:request_time_per_output_token_seconds_bucket{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval])))",
         "legendFormat": "p99",
         "refId": "C"
        }
       ],
       "title": "Time per output token",
       "transparent": false,
       "type": "timeseries"
      },
      {
       "datasource": {
        "type": "prometheus",
        "uid": "$datasource"
       },
       "description": "From a request's arrival at the engine.",
       "fieldConfig": {
        "defaults": {
         "custom": {},
         "unit": "s"
        },
        "overrides": []
       },
       "gridPos": {
        "h": 8,
        "w": 12,
        "x": 12,
        "y": 24
       },
       "id": 8,
       "options": {
        "legend": {
         "calcs": [],
         "displayMode": "list",
         "placement": "bottom",
         "showLegend": true
        },
        "tooltip": {
         "mode": "single",
         "sort": "asc"
        }
       },
       "repeatDirection": "h",
       "targets": [
        {
         "expr": "histogram_quantile(0.5, sum by (le) (rate(vllm:time_to_first_token_seconds_bucket{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval])))",
         "legendFormat": "p50",
         "refId": "A"
        },
        {
         "expr": "histogram_quantile(0.9, sum by (le) (rate(vllm:time_to_first_token_seconds_bucket{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval])))",
         "legendFormat": "p90",
         "refId": "B"
        },
        {
         "expr": "histogram_quantile(0.99, sum by (le) (rate(vllm:time_to_first_token_seconds_bucket{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval])))",
         "legendFormat": "p99",
         "refId": "C"
        }
       ],
       "title": "Time to the first token",
       "transparent": false,
       "type": "timeseries"
      },
      {
       "datasource": {
        "type": "prometheus",
        "uid": "$datasource"
       },
       "description": "Near 100%, requests are preempted.",
       "fieldConfig": {
        "defaults": {
         "custom": {},
         "unit": "percentunit"
        },
        "overrides": []
       },
       "gridPos": {
        "h": 8,
        "w": 12,
        "x": 0,
        "y": 32
       },
       "id": 9,
       "options": {
        "legend": {
         "calcs": [],
         "displayMode": "list",
         "placement": "bottom",
         "showLegend": true
        },
        "tooltip": {
         "mode": "single",
         "sort": "asc"
        }
       },
       "repeatDirection": "h",
       "targets": [
        {
         "expr": "vllm:kv_cache_usage_perc{job=~\"$job\",replica=~\"$replica\"}",
         "legendFormat": "{{replica}}",
         "refId": "A"
        }
       ],
       "title": "KV cache in use",
       "transparent": false,
       "type": "timeseries"
      },
      {
       "datasource": {
        "type": "prometheus",
        "uid": "$datasource"
       },
       "description": "Of prompt tokens. With several replicas, session affinity raises it.",
       "fieldConfig": {
        "defaults": {
         "custom": {},
         "unit": "percentunit"
        },
        "overrides": []
       },
       "gridPos": {
        "h": 8,
        "w": 12,
        "x": 12,
        "y": 32
       },
       "id": 10,
       "options": {
        "legend": {
         "calcs": [],
         "displayMode": "list",
         "placement": "bottom",
         "showLegend": true
        },
        "tooltip": {
         "mode": "single",
         "sort": "asc"
        }
       },
       "repeatDirection": "h",
       "targets": [
        {
         "expr": "sum by (replica) (rate(vllm:prefix_cache_hits_total{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval])) / (sum by (replica) (rate(vllm:prefix_cache_queries_total{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval])) > 0)",
         "legendFormat": "{{replica}}",
         "refId": "A"
        }
       ],
       "title": "Prefix-cache hits",
       "transparent": false,
       "type": "timeseries"
      }
     ],
     "refresh": "30s",
     "schemaVersion": 42,
     "tags": [
      "adaptive-verify"
     ],
     "templating": {
      "list": [
       {
        "allowCustomValue": true,
        "auto": false,
        "auto_count": 30,
        "auto_min": "10s",
        "includeAll": false,
        "label": "Data source",
        "multi": false,
        "name": "datasource",
        "query": "prometheus",
        "skipUrlSync": false,
        "type": "datasource"
       },
       {
        "allValue": ".*",
        "allowCustomValue": true,
        "auto": false,
        "auto_count": 30,
        "auto_min": "10s",
        "datasource": {
         "type": "prometheus",
         "uid": "$datasource"
        },
        "includeAll": true,
        "label": "Fleet",
        "multi": true,
        "name": "job",
        "query": "label_values(adaptive_store_up, job)",
        "refresh": 2,
        "skipUrlSync": false,
        "type": "query"
       },
       {
        "allValue": ".*",
        "allowCustomValue": true,
        "auto": false,
        "auto_count": 30,
        "auto_min": "10s",
        "datasource": {
         "type": "prometheus",
         "uid": "$datasource"
        },
        "includeAll": true,
        "label": "Replica",
        "multi": true,
        "name": "replica",
        "query": "label_values(adaptive_replica_stale{job=~\"$job\"}, replica)",
        "refresh": 2,
        "skipUrlSync": false,
        "type": "query"
       }
      ]
     },
     "time": {
      "from": "now-1h",
      "to": "now"
     },
     "timezone": "browser",
     "title": "Adaptive Verify: Budget and cost",
     "uid": "adaptive-verify-budget"
    }
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: adaptive-verify-dashboard-rollouts
  namespace: adaptive-verify
  labels:
    app.kubernetes.io/instance: adaptive-verify
    app.kubernetes.io/part-of: adaptive-verify
    grafana_dashboard: "1"
data:
  adaptive-rollouts.json: |
    {
     "annotations": {
      "list": [
       {
        "datasource": {
         "type": "prometheus",
         "uid": "$datasource"
        },
        "enable": true,
        "expr": "(adaptive_rollout_phase{job=~\"$job\"} == 1) * ignoring (phase) group_left adaptive_rollout_phase_start_time_seconds{job=~\"$job\"} * 1000",
        "iconColor": "purple",
        "name": "Rollouts",
        "titleFormat": "Rollout: {{phase}}",
        "useValueForTime": true
       }
      ]
     },
     "editable": true,
     "fiscalYearStartMonth": 0,
     "graphTooltip": 1,
     "links": [
      {
       "asDropdown": false,
       "icon": "",
       "includeVars": false,
       "keepTime": true,
       "placement": "inControlsMenu",
       "tags": [
        "adaptive-verify"
       ],
       "targetBlank": false,
       "title": "Adaptive Verify",
       "tooltip": "",
       "type": "dashboards"
      }
     ],
     "panels": [
      {
       "datasource": {
        "type": "prometheus",
        "uid": "$datasource"
       },
       "description": "Of the latest rollout. `inconclusive` waits for you.",
       "fieldConfig": {
        "defaults": {
         "custom": {},
         "unit": "none"
        },
        "overrides": []
       },
       "gridPos": {
        "h": 8,
        "w": 12,
        "x": 0,
        "y": 0
       },
       "id": 1,
       "options": {
        "legend": {
         "calcs": [],
         "displayMode": "list",
         "placement": "bottom",
         "showLegend": true
        },
        "tooltip": {
         "mode": "single",
         "sort": "asc"
        }
       },
       "repeatDirection": "h",
       "targets": [
        {
         "expr": "max by (phase) (adaptive_rollout_phase{job=~\"$job\"}) == 1",
         "legendFormat": "{{phase}}",
         "refId": "A"
        }
       ],
       "title": "Phase",
       "transparent": false,
       "type": "timeseries"
      },
      {
       "datasource": {
        "type": "prometheus",
        "uid": "$datasource"
       },
       "description": "The candidate's speed over the baseline's, less one, with its 95% interval.",
       "fieldConfig": {
        "defaults": {
         "custom": {},
         "unit": "percentunit"
        },
        "overrides": []
       },
       "gridPos": {
        "h": 8,
        "w": 12,
        "x": 12,
        "y": 0
       },
       "id": 2,
       "options": {
        "legend": {
         "calcs": [],
         "displayMode": "list",
         "placement": "bottom",
         "showLegend": true
        },
        "tooltip": {
         "mode": "single",
         "sort": "asc"
        }
       },
       "repeatDirection": "h",
       "targets": [
        {
         "expr": "max by (bound) (adaptive_trial_effect_ratio{job=~\"$job\"})",
         "legendFormat": "{{bound}}",
         "refId": "A"
        }
       ],
       "title": "Trial",
       "transparent": false,
       "type": "timeseries"
      },
      {
       "datasource": {
        "type": "prometheus",
        "uid": "$datasource"
       },
       "description": "What they run.",
       "fieldConfig": {
        "defaults": {
         "custom": {},
         "unit": "none"
        },
        "overrides": []
       },
       "gridPos": {
        "h": 8,
        "w": 12,
        "x": 0,
        "y": 8
       },
       "id": 3,
       "options": {
        "legend": {
         "calcs": [],
         "displayMode": "list",
         "placement": "bottom",
         "showLegend": true
        },
        "tooltip": {
         "mode": "single",
         "sort": "asc"
        }
       },
       "repeatDirection": "h",
       "targets": [
        {
         "expr": "count by (policy, head, profile) (adaptive_revision_info{job=~\"$job\",replica=~\"$replica\",role=\"running\"})",
         "legendFormat": "{{policy}}, head {{head}}, profile {{profile}}",
         "refId": "A"
        }
       ],
       "title": "Replicas by revision",
       "transparent": false,
       "type": "timeseries"
      },
      {
       "datasource": {
        "type": "prometheus",
        "uid": "$datasource"
       },
       "description": "Silent for 10 s, with an engine that doesn't answer, or not on the revision that they should run.",
       "fieldConfig": {
        "defaults": {
         "custom": {},
         "unit": "none"
        },
        "overrides": []
       },
       "gridPos": {
        "h": 8,
        "w": 12,
        "x": 12,
        "y": 8
       },
       "id": 4,
       "options": {
        "legend": {
         "calcs": [],
         "displayMode": "list",
         "placement": "bottom",
         "showLegend": true
        },
        "tooltip": {
         "mode": "single",
         "sort": "asc"
        }
       },
       "repeatDirection": "h",
       "targets": [
        {
         "expr": "sum(adaptive_replica_stale{job=~\"$job\",replica=~\"$replica\"})",
         "legendFormat": "stale",
         "refId": "A"
        },
        {
         "expr": "sum(adaptive_replica_stalled{job=~\"$job\",replica=~\"$replica\"})",
         "legendFormat": "stalled",
         "refId": "B"
        },
        {
         "expr": "sum(1 - adaptive_replica_on_desired_revision{job=~\"$job\",replica=~\"$replica\"})",
         "legendFormat": "wrong revision",
         "refId": "C"
        }
       ],
       "title": "Replicas in trouble",
       "transparent": false,
       "type": "timeseries"
      },
      {
       "datasource": {
        "type": "prometheus",
        "uid": "$datasource"
       },
       "description": "An exception or a failed request undoes a rollout. Non-finite values are only discarded.",
       "fieldConfig": {
        "defaults": {
         "custom": {},
         "unit": "suffix:/s"
        },
        "overrides": []
       },
       "gridPos": {
        "h": 8,
        "w": 12,
        "x": 0,
        "y": 16
       },
       "id": 5,
       "options": {
        "legend": {
         "calcs": [],
         "displayMode": "list",
         "placement": "bottom",
         "showLegend": true
        },
        "tooltip": {
         "mode": "single",
         "sort": "asc"
        }
       },
       "repeatDirection": "h",
       "targets": [
        {
         "expr": "sum by (cause) (rate(adaptive_fallbacks_total{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval]))",
         "legendFormat": "{{cause}}",
         "refId": "A"
        },
        {
         "expr": "sum by () (rate(adaptive_failed_requests_total{job=~\"$job\",replica=~\"$replica\"}[$__rate_interval]))",
         "legendFormat": "failed requests",
         "refId": "B"
        }
       ],
       "title": "Faults",
       "transparent": false,
       "type": "timeseries"
      },
      {
       "datasource": {
        "type": "prometheus",
        "uid": "$datasource"
       },
       "description": "During a KubeRay upgrade there are two, and one holds the lease.",
       "fieldConfig": {
        "defaults": {
         "custom": {},
         "unit": "none"
        },
        "overrides": []
       },
       "gridPos": {
        "h": 8,
        "w": 12,
        "x": 12,
        "y": 16
       },
       "id": 6,
       "options": {
        "legend": {
         "calcs": [],
         "displayMode": "list",
         "placement": "bottom",
         "showLegend": true
        },
        "tooltip": {
         "mode": "single",
         "sort": "asc"
        }
       },
       "repeatDirection": "h",
       "targets": [
        {
         "expr": "sum(adaptive_store_up{job=~\"$job\"})",
         "legendFormat": "reach the store",
         "refId": "A"
        },
        {
         "expr": "sum(adaptive_controller_leader{job=~\"$job\"})",
         "legendFormat": "hold the lease",
         "refId": "B"
        }
       ],
       "title": "Controller",
       "transparent": false,
       "type": "timeseries"
      }
     ],
     "refresh": "30s",
     "schemaVersion": 42,
     "tags": [
      "adaptive-verify"
     ],
     "templating": {
      "list": [
       {
        "allowCustomValue": true,
        "auto": false,
        "auto_count": 30,
        "auto_min": "10s",
        "includeAll": false,
        "label": "Data source",
        "multi": false,
        "name": "datasource",
        "query": "prometheus",
        "skipUrlSync": false,
        "type": "datasource"
       },
       {
        "allValue": ".*",
        "allowCustomValue": true,
        "auto": false,
        "auto_count": 30,
        "auto_min": "10s",
        "datasource": {
         "type": "prometheus",
         "uid": "$datasource"
        },
        "includeAll": true,
        "label": "Fleet",
        "multi": true,
        "name": "job",
        "query": "label_values(adaptive_store_up, job)",
        "refresh": 2,
        "skipUrlSync": false,
        "type": "query"
       },
       {
        "allValue": ".*",
        "allowCustomValue": true,
        "auto": false,
        "auto_count": 30,
        "auto_min": "10s",
        "datasource": {
         "type": "prometheus",
         "uid": "$datasource"
        },
        "includeAll": true,
        "label": "Replica",
        "multi": true,
        "name": "replica",
        "query": "label_values(adaptive_replica_stale{job=~\"$job\"}, replica)",
        "refresh": 2,
        "skipUrlSync": false,
        "type": "query"
       }
      ]
     },
     "time": {
      "from": "now-1h",
      "to": "now"
     },
     "timezone": "browser",
     "title": "Adaptive Verify: Rollouts",
     "uid": "adaptive-verify-rollouts"
    }
