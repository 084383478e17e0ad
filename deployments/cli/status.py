"""`adaptive status`."""

import contextlib
import time
from typing import Annotated

import typer
from rich.live import Live
from rich.text import Text

from adaptive.client import Unreachable
from deployments.cli.connect import connect
from deployments.cli.output import AsJson, print_json, results
from deployments.cli.views import status_view


def status(
    watch: Annotated[bool, typer.Option("--watch", help="Refresh every second, until Ctrl-C.")] = False,
    as_json: AsJson = False,
) -> None:
    """Replicas, revisions, acceptance, budget and the rollout, over the last ten seconds."""
    client = connect()
    first = client.status()
    if not watch:
        print_json(first) if as_json else results.print(status_view(first))
        return
    screen = contextlib.nullcontext() if as_json else Live(console=results, auto_refresh=False)
    with contextlib.suppress(KeyboardInterrupt), screen as live:
        while True:
            try:
                current = client.status()
                live.update(status_view(current), refresh=True) if live else print_json(current)
            except Unreachable as silence:
                live.update(Text(str(silence), "red"), refresh=True) if live else print_json({"error": str(silence)})
            time.sleep(1)
