"""`adaptive serve`."""

from pathlib import Path
from typing import Annotated

import typer

from deployments.cli.output import AsJson


def serve(
    config_file: Annotated[
        Path | None, typer.Argument(metavar="[CONFIG]", help="Default: SmolLM2-135M with its draft, on the CPU.")
    ] = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="Overrides ingress.port (8000).")] = None,
    host: Annotated[str | None, typer.Option(help="Overrides ingress.host (127.0.0.1).")] = None,
    address: Annotated[str | None, typer.Option(help="Join this Ray cluster instead of starting one.")] = None,
    state_dir: Annotated[Path | None, typer.Option(help="Default: ~/.local/state/adaptive-verify.")] = None,
    as_json: AsJson = False,
) -> None:
    """Start Ray, the replicas and the controller. Ctrl-C lets open streams finish, then stops."""
    from deployments.cli.launch import launch

    launch(config_file, host, port, address, state_dir, as_json)
