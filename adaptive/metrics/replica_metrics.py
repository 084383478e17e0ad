"""One replica's Prometheus metrics. It renders them itself, so a scrape of a large fleet only joins bytes."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

from prometheus_client import REGISTRY, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from adaptive.metrics.tally import BUDGET_BOUNDS, CONTEXT_BOUNDS, LIMITS, Tally

# From vLLM's scheduler, which leaves out the step that a finished request may still have had in flight.
TOKEN_COUNTS = {
    "drafted_tokens": ("draft_tokens", "Tokens drafted, trimmed ones included."),
    "verified_tokens": ("verified_tokens", "Drafted tokens that the target model verified."),
    "accepted_tokens": ("accepted_tokens", "Drafted tokens accepted."),
    "position_verified_tokens": ("verified_tokens_per_pos", "Drafted tokens verified, by position in the block."),
    "position_accepted_tokens": ("accepted_tokens_per_pos", "Drafted tokens accepted, by position in the block."),
}
SECONDS = {
    "step": ("seconds", "Measured time of whole steps."),
    "step_predicted": ("predicted_seconds", "What the cost profile in use predicted for those steps."),
    "step_error": ("error_seconds", "The gap between predicted and measured time, summed over steps."),
    "drafter": ("drafter_seconds", "Time in the drafter."),
    "not_drafting": ("not_drafting_seconds", "Time in steps that skipped the drafter."),
    "decode": ("decode_seconds", "Time in steps that held no prompt."),
    "plain_decode": ("plain_seconds", "The estimated time for plain decoding to make the same tokens as those steps."),
}
FAULTS = ("exception", "confidence", "timing")


def family(kind: Any, name: str, text: str, labels: Sequence[str], rows: Iterable[Sequence[Any]]) -> Metric:
    """Each row is its labels' values, then its own. A row whose value is None is left out."""
    metric = kind(f"adaptive_{name}", text, labels=labels)
    for *values, value in rows:
        if value is not None:
            metric.add_metric([str(label) for label in values], float(value))
    return metric


def counter(name: str, text: str, labels: Sequence[str], rows: Iterable[Sequence[Any]]) -> Metric:
    return family(CounterMetricFamily, name, text, labels, rows)


def gauge(name: str, text: str, labels: Sequence[str], rows: Iterable[Sequence[Any]]) -> Metric:
    return family(GaugeMetricFamily, name, text, labels, rows)


def as_text(metrics: Iterable[Metric]) -> bytes:
    return generate_latest(SimpleNamespace(collect=lambda: metrics))


def vllm_metrics() -> list[Metric]:
    return [metric for metric in REGISTRY.collect() if metric.name.startswith("vllm:")]


def token_counts(vllm: list[Metric]) -> dict[str, list[float]]:
    """One value for each count, or one for each position."""
    counts: dict[str, list[float]] = {}
    by_name = {metric.name.removeprefix("vllm:spec_decode_num_"): metric.samples for metric in vllm}
    for name, (source, _) in TOKEN_COUNTS.items():
        totals = [sample for sample in by_name.get(source, ()) if sample.name.endswith("_total")]
        positions = [int(sample.labels.get("position", 0)) for sample in totals]
        counts[name] = [0.0] * (max(positions, default=-1) + 1)
        for position, sample in zip(positions, totals, strict=True):
            counts[name][position] += sample.value
    return counts


def _token_metrics(vllm: list[Metric]) -> Iterator[Metric]:
    counts = token_counts(vllm)
    for name, (_, text) in TOKEN_COUNTS.items():
        if name.startswith("position_"):
            yield counter(name, text, ["position"], enumerate(counts[name]))
        else:
            yield counter(name, text, [], zip(counts[name]))


def _step_metrics(tally: Tally) -> Iterator[Metric]:
    totals = tally.totals
    bounds, cumulative = (
        [*map(str, map(float, BUDGET_BOUNDS)), "+Inf"],
        itertools.accumulate(totals["budgets"].tolist()),
    )
    text = "Drafted tokens verified in a step that had drafts."
    yield HistogramMetricFamily(
        "adaptive_budget_tokens", text, list(zip(bounds, cumulative, strict=True)), totals["budget"]
    )
    text = "Steps that had drafts, by why the budget was no larger."
    yield counter("budget_limited_steps", text, ["limit"], zip(LIMITS, totals["limits"], strict=True))
    yield counter("steps", "Engine steps.", [], [[totals["steps"]]])
    for name, (source, text) in SECONDS.items():
        yield counter(f"{name}_seconds", text, [], [[totals[source]]])
    text = "Speed over plain decoding's in the last seconds, estimated from the learned costs."
    yield gauge("estimated_gain_ratio", text, [], [[tally.recent()["gain"]]])
    text = "Exceptions that fell back to the stock rule, and non-finite confidences and timings that were discarded."
    yield counter("fallbacks", text, ["cause"], [(cause, tally.faults.get(cause, 0)) for cause in FAULTS])


def _acceptance_metrics(tally: Tally) -> Iterator[Metric]:
    totals, sources = tally.totals, ("head", "calibrated")
    text = "Drafts offered to the policy, by position in the block."
    yield counter("position_drafted_tokens", text, ["position"], enumerate(totals["drafted"]))
    text = "Drafts that got a verdict: verified, with all before them accepted."
    yield counter("judged_tokens", text, ["position"], enumerate(totals["judged"]))
    yield counter("judged_accepted_tokens", "Of those, the accepted.", ["position"], enumerate(totals["passed"]))
    rows: list[tuple[Any, ...]] = [
        (source, *row) for source in sources for row in enumerate(totals[f"{source}_expected"])
    ]
    yield counter("judged_expected_tokens", "Of those, how many were expected to be.", ["source", "position"], rows)
    rows = [(source, tally.calibration_error(source)) for source in sources]
    yield gauge("calibration_error_ratio", "Expected calibration error over recent drafts.", ["source"], rows)
    bounds = [*CONTEXT_BOUNDS, "more"]
    for name, source in (("judged", "context_judged"), ("accepted", "context_passed")):
        rows = list(zip(bounds, totals[source], strict=True))
        yield counter(f"context_{name}_tokens", f"Drafts {name}, by the request's context length.", ["up_to"], rows)


def render(replica: str, tally: Tally | None, failed_requests: int) -> dict[str, tuple[bytes, bytes]]:
    """By family, its header and its samples."""
    vllm = vllm_metrics()
    ours = [*_token_metrics(vllm), counter("failed_requests", "Responses with status 500.", [], [[failed_requests]])]
    if tally:
        ours += [*_step_metrics(tally), *_acceptance_metrics(tally)]
    rendered = {}
    for metric in ours + vllm:
        metric.samples = [
            sample._replace(labels={**sample.labels, "replica": replica})
            for sample in metric.samples
            if not sample.name.endswith("_created")
        ]
        described, typed, samples = as_text([metric]).split(b"\n", 2)
        rendered[metric.name] = (b"%s\n%s\n" % (described, typed), samples)
    return rendered
