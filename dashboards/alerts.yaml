groups:
- name: adaptive-verify
  rules:
  - alert: AdaptiveAcceptanceCollapse
    expr: rate(adaptive_judged_accepted_tokens_total{position="0"}[5m]) / rate(adaptive_judged_tokens_total{position="0"}[5m]) < 0.1 and rate(adaptive_judged_tokens_total{position="0"}[5m]) > 0.1
    for: "5m"
    labels:
      severity: critical
    annotations:
      summary: Replica {{ $labels.replica }} accepts only {{ $value | humanizePercentage }} of first drafts.
      runbook: docs/alerts.md#adaptiveacceptancecollapse
  - alert: AdaptiveSpeculationLosing
    expr: rate(adaptive_plain_decode_seconds_total[5m]) / rate(adaptive_decode_seconds_total[5m]) < 0.9 and rate(adaptive_step_seconds_total[5m]) > 0.1
    for: "15m"
    labels:
      severity: warning
    annotations:
      summary: Replica {{ $labels.replica }} runs at {{ $value | humanizePercentage }} of the speed of plain decoding.
      runbook: docs/alerts.md#adaptivespeculationlosing
  - alert: AdaptiveCalibrationDrift
    expr: max without (source) (adaptive_calibration_error_ratio{source="head"}) > 0.15 and sum without (position) (rate(adaptive_judged_tokens_total[5m])) > 1
    for: "30m"
    labels:
      severity: warning
    annotations:
      summary: The confidence head on {{ $labels.replica }} is off by {{ $value | humanizePercentage }}.
      runbook: docs/alerts.md#adaptivecalibrationdrift
  - alert: AdaptiveCostDrift
    expr: rate(adaptive_step_error_seconds_total[5m]) / rate(adaptive_step_seconds_total[5m]) > 0.25 and rate(adaptive_step_seconds_total[5m]) > 0.1
    for: "15m"
    labels:
      severity: warning
    annotations:
      summary: Step times on {{ $labels.replica }} are {{ $value | humanizePercentage }} off their prediction.
      runbook: docs/alerts.md#adaptivecostdrift
  - alert: AdaptiveBudgetCapped
    expr: sum without (limit) (rate(adaptive_budget_limited_steps_total{limit=~"graph_size|logits_cap"}[5m])) / sum without (limit) (rate(adaptive_budget_limited_steps_total[5m])) > 0.5
    for: "15m"
    labels:
      severity: warning
    annotations:
      summary: A cap sets the budget on {{ $labels.replica }} in {{ $value | humanizePercentage }} of steps.
      runbook: docs/alerts.md#adaptivebudgetcapped
  - alert: AdaptiveEngineStalled
    expr: adaptive_replica_stalled == 1
    for: "30s"
    labels:
      severity: critical
    annotations:
      summary: The engine of {{ $labels.replica }} has stopped answering.
      runbook: docs/alerts.md#adaptiveenginestalled
  - alert: AdaptiveWrongRevision
    expr: adaptive_replica_on_desired_revision == 0
    for: "5m"
    labels:
      severity: warning
    annotations:
      summary: Replica {{ $labels.replica }} does not run the fleet's revision.
      runbook: docs/alerts.md#adaptivewrongrevision
  - alert: AdaptiveRolloutStuck
    expr: adaptive_rollout_phase{phase!~"done|undone|failed"} == 1 and ignoring (phase) (time() - adaptive_rollout_phase_start_time_seconds > 1800)
    for: "5m"
    labels:
      severity: warning
    annotations:
      summary: A rollout has been in its {{ $labels.phase }} phase for over 30 minutes.
      runbook: docs/alerts.md#adaptiverolloutstuck
  - alert: AdaptiveNoMetrics
    expr: absent(adaptive_replica_stale == 0)
    for: "5m"
    labels:
      severity: critical
    annotations:
      summary: No replica is reporting, or the controller can't be scraped.
      runbook: docs/alerts.md#adaptivenometrics
  - alert: AdaptiveStoreDown
    expr: adaptive_store_up == 0
    for: "5m"
    labels:
      severity: warning
    annotations:
      summary: The controller can't reach its store, so no rollout can start or be undone.
      runbook: docs/alerts.md#adaptivestoredown
