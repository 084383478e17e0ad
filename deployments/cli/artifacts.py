"""What `adaptive head` and `adaptive profile` have in common."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

from adaptive.artifacts.names import check_name
from adaptive.client import Client
from adaptive.errors import Refusal
from deployments.cli.connect import Why, connect
from deployments.cli.output import AsJson, print_json, results
from deployments.cli.views import table

Name = Annotated[str, typer.Option(help="What to call it.")]


def check_name_is_free(client: Client, kind: str, name: str) -> None:
    """Before a long job, whose result would otherwise be lost."""
    check_name(kind, name)
    if any(artifact["name"] == name for artifact in client.artifacts(kind)):
        raise Refusal(f"A {kind} is already named {name}. Artifacts never change: choose a new name.")


def upload(client: Client, kind: str, name: str, content: bytes, as_json: bool, **details: Any) -> None:
    added = client.artifact("PUT", kind, name, content).json()
    if as_json:
        print_json(added | details)
        return
    results.print(f"Added {kind} {name} ({added['artifact']['digest'][:12]}).")
    if added["was_bound"]:
        results.print("The file had no fingerprint, so it is now bound to this fleet's model.")
    results.print(f"Try it with: adaptive rollout start --{kind} {name} --wait")


def artifact_commands(kind: str, summary: str) -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, help=summary)

    @app.command(help=f"Write a {kind} to a file.")
    def export(name: str, file: Path, as_json: AsJson = False) -> None:
        size = file.write_bytes(connect().artifact("GET", kind, name).content)
        print_json({"file": str(file), "size": size}) if as_json else results.print(f"Wrote {file}.")

    @app.command("list", help=f"The stored {kind}s.")
    def list_all(as_json: AsJson = False) -> None:
        artifacts = connect().artifacts(kind)
        listing = table("name", "digest", "bytes", "added", "in use")
        for each in artifacts:
            added = time.strftime("%Y-%m-%d %H:%M", time.localtime(each["added"]))
            listing.add_row(each["name"], each["digest"][:12], f"{each['size']:,}", added, "yes" * each["in_use"])
        print_json(artifacts) if as_json else results.print(listing if artifacts else f"No {kind} is stored.")

    @app.command(help=f"Remove a {kind} that is not in use.")
    def remove(name: str, why: Why = "", as_json: AsJson = False) -> None:
        connect(why).artifact("DELETE", kind, name)
        print_json({"removed": name}) if as_json else results.print(f"There is now no {kind} named {name}.")

    return app
