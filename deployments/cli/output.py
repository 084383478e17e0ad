"""Results go to standard output, as text or JSON; progress and errors go to standard error."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console

if TYPE_CHECKING:
    from rich.progress import Progress

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

# Without markup, so that users' text is shown as it is.
results = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200)
messages = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def print_json(value: Any) -> None:
    print(json.dumps(value), flush=True)


def report_refusal(refusal: str, as_json: bool) -> None:
    print(f"error: {refusal}", file=sys.stderr)
    if as_json:
        print_json({"error": refusal})


def check_plot(plot: Path | None) -> None:
    """Before the run, so that its results are never lost to a typing mistake."""
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise typer.BadParameter("the name must end in .png, .svg or .pdf", param_hint="--plot")
    if plot and not plot.parent.is_dir():
        raise typer.BadParameter(f"there is no folder {plot.parent}", param_hint="--plot")


def progress_bar() -> Progress:
    from rich.progress import Progress

    return Progress(console=messages, transient=True, refresh_per_second=1, disable=not messages.is_terminal)
