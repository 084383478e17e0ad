"""The `adaptive` command. Exit 0 is success, 1 a refusal, 2 bad usage."""

import sys

import typer

from adaptive.errors import Refusal
from deployments.cli.output import report_refusal
from deployments.cli.serve import serve

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(serve)


@app.callback()
def adaptive() -> None:
    """vLLM's adaptive verification on Ray Serve."""


def main() -> None:
    try:
        app()
    except Refusal as refusal:
        report_refusal(refusal, as_json="--json" in sys.argv)
        sys.exit(1)
