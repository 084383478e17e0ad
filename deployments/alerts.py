"""Prometheus alert rules. docs/alerts.md has a runbook entry for each, under its name."""

from typing import Any, NamedTuple

LEAST_VERDICTS_A_SECOND = 1


class Alert(NamedTuple):
    name: str
    severity: str
    lasting: str
    summary: str
    expression: str  # `{}` takes the job's matcher.


def _rate(metric: str, labels: str = "") -> str:
    return f"rate(adaptive_{metric}_total{{{labels}}}[5m])"


# Only the first position: the deeper ones are verified less as load rises, which is no fault.
_FIRST = 'position="0"'
_IS_JUDGING = f"sum without (position) ({_rate('judged_tokens')}) > {LEAST_VERDICTS_A_SECOND}"
_IS_BUSY = f"{_rate('step_seconds')} > 0.1"
_LIMITED = _rate("budget_limited_steps")
_CAPPED = _rate("budget_limited_steps", 'limit=~"graph_size|logits_cap"')

ALERTS = [
    Alert(
        "AdaptiveAcceptanceCollapse",
        "critical",
        "5m",
        "Replica {{ $labels.replica }} accepts only {{ $value | humanizePercentage }} of first drafts.",
        # Few verdicts: once `learned` has stepped aside, only its probes give any.
        f"{_rate('judged_accepted_tokens', _FIRST)} / {_rate('judged_tokens', _FIRST)} < 0.1 "
        f"and {_rate('judged_tokens', _FIRST)} > 0.1",
    ),
    Alert(
        "AdaptiveSpeculationLosing",
        "warning",
        "15m",
        "Replica {{ $labels.replica }} runs at {{ $value | humanizePercentage }} of the speed of plain decoding.",
        f"{_rate('plain_decode_seconds')} / {_rate('decode_seconds')} < 0.9 and {_IS_BUSY}",
    ),
    Alert(
        "AdaptiveCalibrationDrift",
        "warning",
        "30m",
        "The confidence head on {{ $labels.replica }} is off by {{ $value | humanizePercentage }}.",
        f'max without (source) (adaptive_calibration_error_ratio{{source="head"}}) > 0.15 and {_IS_JUDGING}',
    ),
    Alert(
        "AdaptiveCostDrift",
        "warning",
        "15m",
        "Step times on {{ $labels.replica }} are {{ $value | humanizePercentage }} off their prediction.",
        f"{_rate('step_error_seconds')} / {_rate('step_seconds')} > 0.25 and {_IS_BUSY}",
    ),
    Alert(
        "AdaptiveBudgetCapped",
        "warning",
        "15m",
        "A cap sets the budget on {{ $labels.replica }} in {{ $value | humanizePercentage }} of steps.",
        f"sum without (limit) ({_CAPPED}) / sum without (limit) ({_LIMITED}) > 0.5",
    ),
    Alert(
        "AdaptiveEngineStalled",
        "critical",
        "30s",
        "The engine of {{ $labels.replica }} has stopped answering.",
        "adaptive_replica_stalled{} == 1",
    ),
    Alert(
        "AdaptiveWrongRevision",
        "warning",
        "5m",
        "Replica {{ $labels.replica }} does not run the fleet's revision.",
        "adaptive_replica_on_desired_revision{} == 0",
    ),
    Alert(
        "AdaptiveRolloutStuck",
        "warning",
        "5m",
        "A rollout has been in its {{ $labels.phase }} phase for over 30 minutes.",
        'adaptive_rollout_phase{phase!~"done|undone|failed"} == 1 '
        "and ignoring (phase) (time() - adaptive_rollout_phase_start_time_seconds{} > 1800)",
    ),
    Alert(
        "AdaptiveNoMetrics",
        "critical",
        "5m",
        "No replica is reporting, or the controller can't be scraped.",
        "absent(adaptive_replica_stale{} == 0)",
    ),
    Alert(
        "AdaptiveStoreDown",
        "warning",
        "5m",
        "The controller can't reach its store, so no rollout can start or be undone.",
        "adaptive_store_up{} == 0",
    ),
]


def rule_groups(job: str | None = None) -> dict[str, Any]:
    """For all the fleets that a Prometheus scrapes, or for one job's."""
    matcher = f'job="{job}",' if job else ""
    rules = [
        {
            "alert": alert.name,
            "expr": alert.expression.replace("{", "{" + matcher).replace(",}", "}").replace("{}", ""),
            "for": alert.lasting,
            "labels": {"severity": alert.severity},
            "annotations": {"summary": alert.summary, "runbook": f"docs/alerts.md#{alert.name.lower()}"},
        }
        for alert in ALERTS
    ]
    return {"groups": [{"name": "adaptive-verify", "rules": rules}]}
