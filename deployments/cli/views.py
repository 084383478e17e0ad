"""How the fleet and a rollout look in a terminal."""

import time
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

PHASES = ("validating", "trial", "promoting", "watching", "done")
COLOURS = {"serving": "green", "done": "green", "starting": "yellow", "inconclusive": "yellow"}
COLOURS |= dict.fromkeys(("stalled", "stale", "undone", "failed"), "red")
BARS = "▁▂▃▄▅▆▇█"


def table(*headings: str) -> Table:
    return Table(*headings, box=None, pad_edge=False, header_style="bold")


def shown(value: float | None, spec: str, unit: str = "") -> str:
    return "-" if value is None else f"{value:{spec}}{unit}"


def _acceptance(rates: list[float | None]) -> str:
    return " ".join(
        "  -" if rate is None else f"{BARS[min(int(rate * 8), 7)]}{min(rate * 100, 99):2.0f}" for rate in rates
    )


def rollout_view(status: dict[str, Any]) -> RenderableType:
    if not (rollout := status["rollout"]):
        return Text(f"No rollout so far. The fleet runs {status['stable']['description']}.")
    phase = rollout["phase"]
    track = Text(" > ").join(Text(name, "bold reverse" if name == phase else "dim") for name in PHASES)
    held = " (paused)" * rollout["paused"] + " (frozen: two clusters share the store)" * rollout["frozen"]
    heading = Text.assemble(f"Rollout {rollout['id']}: ", (phase, COLOURS.get(phase, "bold")), held)
    heading.append(f", for {max(0, time.time() - rollout['since']):.0f} s   ")
    lines = [heading + track if phase in PHASES[:-1] else heading]
    lines += [
        Text(f"  from  {rollout['baseline']['description']}"),
        Text(f"  to    {rollout['candidate']['description']}"),
    ]
    if phase == "promoting":
        running = [(replica["running"] or {}).get("revision") for replica in status["replicas"]]
        lines.append(Text(f"  on {running.count(rollout['candidate']['revision'])} of {len(running)} replicas"))
    verdict = rollout["verdict"] and rollout["verdict"]["summary"]
    if verdict:
        lines.append(Text(f"  {'so far' if phase == 'trial' else 'trial'} {verdict}"))
    if rollout["message"] and rollout["message"] != verdict:
        lines.append(Text(f"  {rollout['message']}"))
    if phase == "inconclusive":
        lines.append(Text("  Decide with `adaptive rollout promote` or `abort`, or try again with `resume`."))
    return Group(*lines)


def status_view(status: dict[str, Any]) -> RenderableType:
    load = table("replica", "state", "revision", "requests", "tokens/s", "budget", "idle drafter", "gain")
    acceptance = table("replica", "accepted by position, %", "head error", "cost error")
    for replica in status["replicas"]:
        recent, running = replica["recent"], replica["running"]
        revision = Text(running["revision"][:8] if running else "-", "red" * (running != replica["desired"]))
        load.add_row(
            replica["name"],
            Text("in trial" if replica["in_trial"] else replica["state"], COLOURS[replica["state"]]),
            revision,
            shown(recent.get("requests"), ".1f"),
            shown(recent.get("tokens_per_second"), ",.0f"),
            shown(recent.get("budget"), ".1f") + shown(recent.get("budget_share"), " .0%").replace("-", ""),
            shown(recent.get("not_drafting_share"), ".0%"),
            shown(recent.get("gain"), ".2f", "x"),
        )
        errors = (shown(recent.get(name), ".1%") for name in ("head_calibration_error", "cost_error"))
        acceptance.add_row(replica["name"], _acceptance(recent.get("acceptance_by_position", [])), *errors)
    stable = status["stable"]
    revision = Text(f"Revision {stable['revision'][:8]}: {stable['description']}" if status["engine"] else "Plain vLLM")
    notes = [Text(note, "yellow") for note in (status["store_error"], *status["notes"]) if note]
    heading = Text(f"{status['model']} on {status['device']}", "bold")
    return Group(heading, revision, *notes, "", load, "", acceptance, "", rollout_view(status))
