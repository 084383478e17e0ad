"""`adaptive rollout`."""

import time
from collections.abc import Callable
from typing import Annotated, Any

import typer
from rich.live import Live
from rich.text import Text

from adaptive.client import Client
from adaptive.errors import Refusal
from deployments.cli.connect import Why, connect
from deployments.cli.output import AsJson, messages, print_json, results
from deployments.cli.views import rollout_view, table

app = typer.Typer(no_args_is_help=True, help="Change the policy, head or cost profile of live replicas.")

ENDED = ("done", "undone", "failed", "inconclusive")
CONVERGE_SECONDS = 10
VERBS = {
    "pause": "Hold the rollout where it is. A trial stops alternating.",
    "resume": "Go on after a pause, or try again after an inconclusive trial.",
    "promote": "Skip the rest of the trial.",
    "abort": "End the running rollout, and return to its baseline.",
    "undo": "Return to the latest rollout's baseline, whether it is running or done.",
}


def _show(status: dict[str, Any], as_json: bool) -> None:
    print_json(status) if as_json else results.print(rollout_view(status))


def _wait_for_end(client: Client, number: int) -> dict[str, Any]:
    with Live(console=messages, transient=True, auto_refresh=False) as live:

        def has_ended(status: dict[str, Any]) -> bool:
            if messages.is_terminal:
                live.update(rollout_view(status), refresh=True)
            if status["rollout"]["id"] != number:
                raise Refusal(f"Rollout {number} has ended and another has begun. See `adaptive rollout history`.")
            return status["rollout"]["phase"] in ENDED

        client.wait(has_ended)
    return client.wait(lambda status: status["converged"], CONVERGE_SECONDS)


@app.command()
def start(
    head: Annotated[str | None, typer.Option(help="A head's name, or `checkpoint`.")] = None,
    profile: Annotated[str | None, typer.Option(help="A cost profile's name, or `auto`.")] = None,
    policy: Annotated[str | None, typer.Option(help="learned, stock, fixed:K or off.")] = None,
    now: Annotated[bool, typer.Option("--now", help="Validate, then switch every replica, with no trial.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Follow it to its end. Exit 1 unless it is promoted.")] = False,
    trial_seconds: Annotated[float, typer.Option(min=0, help="An undecided trial then is inconclusive.")] = 900,
    watch_seconds: Annotated[float, typer.Option(min=0, help="To watch for errors after promotion.")] = 30,
    why: Why = "",
    as_json: AsJson = False,
) -> None:
    """Validate a revision, try it against the running one, and promote or undo it. What you leave out stays."""
    if head is None and profile is None and policy is None:
        raise typer.BadParameter("give --head, --profile or --policy")
    client, times = connect(why), {"trial_seconds": trial_seconds, "watch_seconds": watch_seconds}
    status = client.start_rollout(head=head, profile=profile, policy=policy, now=now, **times)
    if not (rollout := status["rollout"]) or rollout["phase"] in ENDED[:3]:
        print_json(status) if as_json else results.print(f"The fleet already runs {status['stable']['description']}.")
        return
    if wait or now:
        status = _wait_for_end(client, rollout["id"])
    _show(status, as_json)
    if (wait or now) and status["rollout"]["phase"] != "done":
        raise typer.Exit(1)


@app.command()
def status(as_json: AsJson = False) -> None:
    """The latest rollout, and its verdict so far."""
    _show(connect().status(), as_json)


def _command(verb: str) -> Callable[..., None]:
    def command(why: Why = "", as_json: AsJson = False) -> None:
        client = connect(why)
        status = client.steer(verb)
        if verb in ("abort", "undo") and not status["converged"]:
            status = client.wait(lambda status: status["converged"], CONVERGE_SECONDS)
            if not status["converged"]:
                messages.print("Some replicas have yet to follow; see `adaptive status`.")
        _show(status, as_json)

    return command


for _verb, _help in VERBS.items():
    app.command(_verb, help=_help)(_command(_verb))


@app.command()
def history(limit: Annotated[int, typer.Option(min=1, max=100_000)] = 50, as_json: AsJson = False) -> None:
    """Every change, with who made it, when and why."""
    events = connect().history(limit)
    if as_json:
        print_json(events)
        return
    listing = table("when", "rollout", "who", "what", "why")
    for event in events:
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(event["when"]))
        texts = ("".join(filter(str.isprintable, event[key])) for key in ("who", "what", "why"))
        listing.add_row(when, str(event["rollout"] or ""), *map(Text, texts))
    results.print(listing)
