"""The alert rules under `promtool test rules`, and the generated files."""

import subprocess
from pathlib import Path

import pytest
import yaml

from dashboards import generate
from deployments.alerts import ALERTS, rule_groups
from tests.support.servers import need

ROOT = Path(__file__).parents[2]
JOB, MINUTES = "space/fleet", 60


def rising(per_minute):
    return f"0+{per_minute}x{MINUTES}"


def constant(value):
    return f"{value}x{MINUTES}"


def shifting(before, after):
    return f"0+{before}x9 {10 * before}+{after}x{MINUTES - 10}"


# After ten minutes load rises: the policy trims the deep positions, and accepted length falls from 2.2 to 1.1.
HEALTHY = {
    'judged_tokens_total{position="0"}': shifting(6000, 1500),
    'judged_accepted_tokens_total{position="0"}': shifting(4200, 1200),
    'judged_tokens_total{position="1"}': shifting(4200, 10),
    'judged_accepted_tokens_total{position="1"}': shifting(3000, 0),
    "plain_decode_seconds_total{}": shifting(100, 49),
    "decode_seconds_total{}": rising(50),
    "step_seconds_total{}": rising(60),
    "step_error_seconds_total{}": rising(4),
    'calibration_error_ratio{source="head"}': constant(0.06),
    'budget_limited_steps_total{limit="policy"}': shifting(100, 3000),
    'budget_limited_steps_total{limit="drafts"}': shifting(3000, 0),
    'budget_limited_steps_total{limit="graph_size"}': rising(100),
    'budget_limited_steps_total{limit="logits_cap"}': rising(0),
    "replica_stalled{}": constant(0),
    "replica_stale{}": constant(0),
    "replica_on_desired_revision{}": "1x20 0 1x38",
    'rollout_phase{phase="trial"}': "0x20 1x14 0x24",
    'rollout_phase{phase="done"}': "1x20 0x14 1x24",
    'rollout_phase{phase="inconclusive"}': constant(0),
    "rollout_phase_start_time_seconds{}": "0x20 1260x14 2160x24",
    "store_up{}": constant(1),
}
TROUBLES = {
    "AdaptiveAcceptanceCollapse": {'judged_accepted_tokens_total{position="0"}': shifting(4200, 20)},
    "AdaptiveSpeculationLosing": {"plain_decode_seconds_total{}": shifting(100, 35)},
    "AdaptiveCalibrationDrift": {'calibration_error_ratio{source="head"}': constant(0.3)},
    "AdaptiveCostDrift": {"step_error_seconds_total{}": shifting(4, 30)},
    "AdaptiveBudgetCapped": {'budget_limited_steps_total{limit="logits_cap"}': rising(5000)},
    "AdaptiveEngineStalled": {"replica_stalled{}": "0x50 1x9"},
    "AdaptiveWrongRevision": {"replica_on_desired_revision{}": "1x40 0x19"},
    "AdaptiveRolloutStuck": {
        'rollout_phase{phase="inconclusive"}': constant(1),
        'rollout_phase{phase="trial"}': constant(0),
        "rollout_phase_start_time_seconds{}": constant(0),
    },
    "AdaptiveNoMetrics": {"replica_stale{}": "0x40 stale"},
    "AdaptiveStoreDown": {"store_up{}": "1x40 0x19"},
}


def case(series, minutes, firing):
    named = [
        {"series": "adaptive_" + name.replace("{", f'{{job="{JOB}",replica="r",').replace(",}", "}"), "values": values}
        for name, values in series.items()
    ]
    expected = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing]
    query = 'count by (alertname) (ALERTS{alertstate="firing"})'
    checks = [{"expr": query, "eval_time": f"{minute}m", "exp_samples": expected} for minute in minutes]
    return {"interval": "1m", "input_series": named, "promql_expr_test": checks}


@pytest.mark.parametrize("job", [None, JOB])
def test_each_alert_fires_alone_and_none_on_a_healthy_trace(tmp_path, job):
    assert list(TROUBLES) == [alert.name for alert in ALERTS]
    cases = [case(HEALTHY, range(MINUTES), [])]
    cases += [case(HEALTHY | trouble, [MINUTES], [name]) for name, trouble in TROUBLES.items()]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rule_groups(job)))
    (tmp_path / "cases.yaml").write_text(yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": cases}))
    result = subprocess.run(
        [need("promtool"), "test", "rules", tmp_path / "cases.yaml"], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_each_alert_has_a_runbook_entry():
    headings = [line[3:] for line in (ROOT / "docs/alerts.md").read_text().splitlines() if line.startswith("## ")]
    assert headings == [alert.name for alert in ALERTS]


def test_the_committed_files_are_current():
    for name, text in generate.files().items():
        assert (ROOT / "dashboards" / name).read_text() == text, "run: python -m dashboards.generate"
