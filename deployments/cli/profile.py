"""`adaptive profile`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from adaptive.artifacts.names import MAX_BLOB_BYTES
from adaptive.client import Client
from adaptive.errors import Refusal
from deployments.cli.artifacts import Name, artifact_commands, check_name_is_free, upload
from deployments.cli.connect import Why, connect
from deployments.cli.output import AsJson, check_plot, print_json, progress_bar, results
from deployments.cli.views import table
from deployments.credentials import API_KEY

app = artifact_commands("profile", "Cost profiles. `auto` is the one learned live.")
SWEEP_SECONDS = 1.5


def _read(file: Path) -> bytes:
    if file.stat().st_size > MAX_BLOB_BYTES:
        raise Refusal(f"{file} is over the limit of {MAX_BLOB_BYTES >> 10} KiB for a profile.")
    return file.read_bytes()


@app.command()
def add(file: Path, name: Name, why: Why = "", as_json: AsJson = False) -> None:
    """Check a profile and store it. Plain `draft_curve` and `verify_curve` JSON will do."""
    upload(connect(why), "profile", name, _read(file), as_json)


def _sweep(client: Client, prompts: list[Path]) -> None:
    import asyncio

    from adaptive.bench.live import Arm, Sweep, run_sweep
    from adaptive.bench.load import Workload
    from adaptive.bench.prompts import load_prompts

    status, engine = client.status(), client.engine()
    replicas, most = sum(replica["state"] == "serving" for replica in status["replicas"]), engine["max_requests"]
    loads = sorted({min(2**doublings, most) * replicas for doublings in range(most.bit_length() + 1)})
    policies = ["off", *(f"fixed:{k}" for k in sorted({1, (engine["positions"] + 1) // 2, engine["positions"]}))]
    workload = Workload(load_prompts(prompts), api_key=os.environ.get(API_KEY, ""))
    with progress_bar() as progress:
        task = progress.add_task("Covering the shapes", total=len(loads) * len(policies))
        arms, sweep = (
            [Arm(policy, client, policy) for policy in policies],
            Sweep(loads, rounds=1, seconds=SWEEP_SECONDS),
        )
        asyncio.run(run_sweep(arms, workload, sweep, lambda: progress.advance(task)))


@app.command()
def capture(
    name: Name,
    startup: Annotated[bool, typer.Option("--startup", help="vLLM's start-up profile, not what was learned.")] = False,
    sweep: Annotated[
        bool, typer.Option("--sweep", help="First send load of every size, under several policies.")
    ] = False,
    prompts: Annotated[list[Path] | None, typer.Option(help="For the sweep. Default: the built-in ones.")] = None,
    replica: Annotated[str | None, typer.Option(help="Default: the one that has run longest.")] = None,
    why: Why = "",
    as_json: AsJson = False,
) -> None:
    """Freeze what a replica has learned of its costs, and store it."""
    if startup and sweep:
        raise typer.BadParameter("a sweep does not change the start-up profile")
    client = connect(why)
    check_name_is_free(client, "profile", name)
    if sweep:
        _sweep(client, prompts or [])
    content = client.request(
        "GET", "/live-profile", {"startup": startup, **({"replica": replica} if replica else {})}
    ).content
    upload(client, "profile", name, content, as_json)


@app.command()
def show(
    names: Annotated[list[str], typer.Argument(help="Stored profiles, `auto`, or JSON files.")],
    plot: Annotated[Path | None, typer.Option(help="Draw them, as .png, .svg or .pdf.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show a profile, or compare several."""
    from adaptive.artifacts.profile import read_profile
    from adaptive.bench.profile_plot import curves_of, plot_profiles

    check_plot(plot)
    profiles = {
        name: read_profile(
            _read(Path(name)) if Path(name).is_file() else connect().artifact("GET", "profile", name).content
        )
        for name in names
    }
    curves = {name: curves_of(profile) for name, profile in profiles.items()}
    if as_json:
        print_json({name: {**own, "cudagraph_limit": profiles[name].cudagraph_limit} for name, own in curves.items()})
    else:
        for axis, heading in (("tokens", "verify, by tokens"), ("requests", "draft, by requests")):
            cells = [
                {size: f"{ms:.2f}" + " ~" * (not timed) for size, ms, timed in own[axis]} for own in curves.values()
            ]
            listing = table(heading, *names)
            for size in sorted(set().union(*cells)):
                is_limit = axis == "tokens" and any(profile.cudagraph_limit == size for profile in profiles.values())
                listing.add_row(f"{size}" + " (graph limit)" * is_limit, *(own.get(size, "") for own in cells))
            results.print(listing, "")
        results.print("In ms. ~ is extrapolated.")
    if plot:
        plot_profiles(profiles, plot)
