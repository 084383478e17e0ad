"""The `adaptive` command. Exit 0 is success, 1 a refusal or a failed rollout, 2 bad usage."""

import sys

import typer

from adaptive.errors import Refusal
from deployments.cli import head, profile, rollout
from deployments.cli.check import check, render
from deployments.cli.compare import bench, replay
from deployments.cli.output import report_refusal
from deployments.cli.serve import serve
from deployments.cli.status import status

app = typer.Typer(
    help="vLLM's adaptive verification on Ray Serve.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (serve, check, render, status, bench, replay):
    app.command()(command)
app.add_typer(rollout.app, name="rollout")
app.add_typer(head.app, name="head")
app.add_typer(profile.app, name="profile")


def main() -> None:
    try:
        app()
    except Refusal as refusal:
        report_refusal(str(refusal), as_json="--json" in sys.argv)
    except OSError as error:
        if error.filename is None:
            raise
        report_refusal(f"{error.filename}: {error.strerror}", as_json="--json" in sys.argv)
    sys.exit(1)
