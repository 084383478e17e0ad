"""Writes the files in this folder: python -m dashboards.generate"""

import json
from pathlib import Path

from grafana_foundation_sdk.builders import common, dashboard, prometheus, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import DataSourceRef, LegendDisplayMode, LegendPlacement
from grafana_foundation_sdk.models.dashboard import DashboardCursorSync, DashboardLinkType, VariableRefresh

from deployments.alerts import rule_groups
from deployments.kuberay.text import as_yaml

SOURCE = DataSourceRef(type_val="prometheus", uid="$datasource")
FLEET, REPLICAS = 'job=~"$job"', 'job=~"$job",replica=~"$replica"'


def rate(metric: str, by: str = "", labels: str = "") -> str:
    name = metric if ":" in metric else f"adaptive_{metric}_total"
    return f"sum by ({by}) (rate({name}{{{REPLICAS}{labels}}}[$__rate_interval]))"


def ratio(part: str, whole: str, by: str = "replica") -> str:
    return f"{rate(part, by)} / ({rate(whole, by)} > 0)"


def gauge(metric: str, labels: str = "", scope: str = REPLICAS) -> str:
    return f"{metric if ':' in metric else f'adaptive_{metric}'}{{{scope}{labels}}}"


def quantiles(histogram: str) -> dict[str, str]:
    return {f"p{q}": f"histogram_quantile({q / 100}, {rate(f'{histogram}_bucket', 'le')})" for q in (50, 90, 99)}


def expected(source: str) -> str:
    own = rate("judged_expected_tokens", "position", f',source="{source}"')
    return f"({own} - {rate('judged_accepted_tokens', 'position')}) / ({rate('judged_tokens', 'position')} > 0)"


BUDGET = f"sum by (le) (rate(adaptive_budget_tokens_bucket{{{REPLICAS}}}[$__rate_interval]))"
FIRST, RUNNING = ',position="0"', ',role="running"'
REPLICA, POSITION, SHARE = "{{replica}}", "position {{position}}", "percentunit"

# By file: the title, then each panel's title, unit, description and queries by legend.
DASHBOARDS = {
    "acceptance": (
        "Acceptance",
        [
            (
                "Gain over plain decoding",
                "suffix:x",
                "Decoding speed over what the learned costs predict with no drafts. Below 1, speculation loses.",
                {REPLICA: ratio("plain_decode_seconds", "decode_seconds")},
            ),
            (
                "Acceptance by position",
                SHARE,
                "Of the drafts that got a verdict. It does not fall with load, so a fall here is real.",
                {POSITION: ratio("judged_accepted_tokens", "judged_tokens", "position")},
            ),
            (
                "Accepted length",
                "short",
                "Tokens gained from a drafted block. It falls as load rises and fewer drafts are verified: no fault.",
                {
                    REPLICA: f"1 + {rate('judged_accepted_tokens', 'replica')} / "
                    f"({rate('position_drafted_tokens', 'replica', FIRST)} > 0)"
                },
            ),
            (
                "Drafted, verified and accepted",
                "suffix: tokens/s",
                "The gap between drafted and verified is what the budget trims.",
                {name: rate(f"{name}_tokens") for name in ("drafted", "verified", "accepted")},
            ),
            (
                "Calibration error",
                SHARE,
                "Of the head as it is, and after the online calibration that `learned` uses.",
                {"{{replica}} {{source}}": gauge("calibration_error_ratio")},
            ),
            (
                "The head's overconfidence",
                SHARE,
                "Predicted less real acceptance. Under `stock`, above zero means too many drafts are verified.",
                {POSITION: expected("head")},
            ),
            (
                "Acceptance by context length",
                SHARE,
                "A draft that was trained on short texts falls off on long ones.",
                {"up to {{up_to}}": ratio("context_accepted_tokens", "context_judged_tokens", "up_to")},
            ),
            (
                "Time not drafting",
                SHARE,
                "Steps that skipped the drafter, because plain decoding was faster or the policy is `off`.",
                {REPLICA: ratio("not_drafting_seconds", "step_seconds")},
            ),
        ],
    ),
    "budget": (
        "Budget and cost",
        [
            (
                "Output",
                "suffix: tokens/s",
                "Tokens that users received.",
                {REPLICA: rate("vllm:generation_tokens_total", "replica")},
            ),
            (
                "Load",
                "short",
                "Requests in the engines. Those in Serve's queue are not counted.",
                {state: f"sum({gauge(f'vllm:num_requests_{state}')})" for state in ("running", "waiting")},
            ),
            (
                "Budget",
                "suffix: tokens",
                "Drafts verified in a step.",
                {f"p{q}": f"histogram_quantile({q / 100}, {BUDGET})" for q in (10, 50, 90)},
            ),
            (
                "What limits the budget",
                "suffix: steps/s",
                "`policy`: more would not pay. `drafts`: all were verified. The others are caps that you can move.",
                {"{{limit}}": rate("budget_limited_steps", "limit")},
            ),
            (
                "Step time",
                "s",
                "The mean of whole steps, the cost profile's prediction of it, and the drafter's part.",
                {
                    legend: ratio(f"{metric}_seconds", "steps", "")
                    for legend, metric in (
                        ("measured", "step"),
                        ("predicted", "step_predicted"),
                        ("drafter", "drafter"),
                    )
                },
            ),
            (
                "Cost error",
                SHARE,
                "The gap between predicted and measured step time. A pinned profile does not follow the hardware.",
                {REPLICA: ratio("step_error_seconds", "step_seconds")},
            ),
            (
                "Time per output token",
                "s",
                "For each finished request, after its first token.",
                quantiles("vllm:request_time_per_output_token_seconds"),
            ),
            (
                "Time to the first token",
                "s",
                "From a request's arrival at the engine.",
                quantiles("vllm:time_to_first_token_seconds"),
            ),
            (
                "KV cache in use",
                SHARE,
                "Near 100%, requests are preempted.",
                {REPLICA: gauge("vllm:kv_cache_usage_perc")},
            ),
            (
                "Prefix-cache hits",
                SHARE,
                "Of prompt tokens. With several replicas, session affinity raises it.",
                {REPLICA: ratio("vllm:prefix_cache_hits_total", "vllm:prefix_cache_queries_total")},
            ),
        ],
    ),
    "rollouts": (
        "Rollouts",
        [
            (
                "Phase",
                "none",
                "Of the latest rollout. `inconclusive` waits for you.",
                {"{{phase}}": f"max by (phase) ({gauge('rollout_phase', scope=FLEET)}) == 1"},
            ),
            (
                "Trial",
                SHARE,
                "The candidate's speed over the baseline's, less one, with its 95% interval.",
                {"{{bound}}": f"max by (bound) ({gauge('trial_effect_ratio', scope=FLEET)})"},
            ),
            (
                "Replicas by revision",
                "none",
                "What they run.",
                {
                    "{{policy}}, head {{head}}, profile {{profile}}": "count by (policy, head, profile) "
                    f"({gauge('revision_info', RUNNING)})"
                },
            ),
            (
                "Replicas in trouble",
                "none",
                "Silent for 10 s, with an engine that doesn't answer, or not on the revision that they should run.",
                {
                    "stale": f"sum({gauge('replica_stale')})",
                    "stalled": f"sum({gauge('replica_stalled')})",
                    "wrong revision": f"sum(1 - {gauge('replica_on_desired_revision')})",
                },
            ),
            (
                "Faults",
                "suffix:/s",
                "An exception or a failed request undoes a rollout. Non-finite values are only discarded.",
                {"{{cause}}": rate("fallbacks", "cause"), "failed requests": rate("failed_requests")},
            ),
            (
                "Controller",
                "none",
                "During a KubeRay upgrade there are two, and one holds the lease.",
                {
                    "reach the store": f"sum({gauge('store_up', scope=FLEET)})",
                    "hold the lease": f"sum({gauge('controller_leader', scope=FLEET)})",
                },
            ),
        ],
    ),
}


def variable(name: str, label: str, series: str) -> dashboard.QueryVariable:
    query = f"label_values({series}, {name})"
    choice = dashboard.QueryVariable(name).label(label).datasource(SOURCE).query(query)
    return choice.refresh(VariableRefresh.ON_TIME_RANGE_CHANGED).multi(True).include_all(True).all_value(".*")


def build(name: str, title: str, panels: list[tuple[str, str, str, dict[str, str]]]) -> str:
    board = dashboard.Dashboard(f"Adaptive Verify: {title}").uid(f"adaptive-verify-{name}").tags(["adaptive-verify"])
    board.refresh("30s").time("now-1h", "now").tooltip(DashboardCursorSync.CROSSHAIR)
    board.with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
    board.with_variable(variable("job", "Fleet", "adaptive_store_up"))
    board.with_variable(variable("replica", "Replica", gauge("replica_stale", scope=FLEET)))
    board.link(
        dashboard.DashboardLink("Adaptive Verify")
        .type(DashboardLinkType.DASHBOARDS)
        .tags(["adaptive-verify"])
        .keep_time(True)
    )
    legend = common.VizLegendOptions().show_legend(True).display_mode(LegendDisplayMode.LIST)
    for number, (heading, unit, description, queries) in enumerate(panels, 1):
        panel = timeseries.Panel().id(number).title(heading).description(description).unit(unit).datasource(SOURCE)
        for letter, (label, query) in zip("ABCD", queries.items(), strict=False):
            panel.with_target(prometheus.Dataquery().ref_id(letter).expr(query).legend_format(label))
        board.with_panel(panel.legend(legend.placement(LegendPlacement.BOTTOM)).span(12).height(8))
    model = json.loads(JSONEncoder().encode(board.build()))
    # The SDK's annotation has no field for a Prometheus query. Its value is the time at which the phase began.
    phase, began = (gauge(metric, scope=FLEET) for metric in ("rollout_phase", "rollout_phase_start_time_seconds"))
    annotation = {"name": "Rollouts", "enable": True, "iconColor": "purple", "titleFormat": "Rollout: {{phase}}"}
    annotation["expr"] = f"({phase} == 1) * ignoring (phase) group_left {began} * 1000"
    model["annotations"] = {"list": [{**annotation, "useValueForTime": True, "datasource": SOURCE.to_json()}]}
    return json.dumps(model, indent=1, sort_keys=True) + "\n"


def files() -> dict[str, str]:
    boards = {f"{name}.json": build(name, *board) for name, board in DASHBOARDS.items()}
    return {**boards, "alerts.yaml": as_yaml(rule_groups())}


if __name__ == "__main__":
    for name, text in files().items():
        (Path(__file__).parent / name).write_text(text)
