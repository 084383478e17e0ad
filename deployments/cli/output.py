"""Results go to standard output, as text or JSON; progress and errors go to standard error."""

import json
import sys
from typing import Annotated, Any

import typer
from rich.console import Console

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
