"""`adaptive head`."""

import contextlib
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from adaptive.client import Client
from deployments.cli.artifacts import Name, artifact_commands, check_name_is_free, upload
from deployments.cli.connect import Why, connect
from deployments.cli.output import AsJson, check_plot, print_json, progress_bar, results
from deployments.cli.views import shown, table

if TYPE_CHECKING:
    from adaptive.artifacts.samples import Samples

app = artifact_commands("head", "Confidence heads. `checkpoint` is the model's own.")
Seconds = Annotated[float, typer.Option(min=1, max=3600, help="How long to sample live traffic.")]
SCORES = {"auc": ".3f", "calibration_error": ".1%", "brier": ".3f"}


@app.command()
def add(
    source: Annotated[
        str, typer.Argument(metavar="FILE", help="Safetensors, a checkpoint's folder, or a Hugging Face id.")
    ],
    name: Name,
    temperatures: Annotated[Path | None, typer.Option(help="SGLang's calibration file.")] = None,
    why: Why = "",
    as_json: AsJson = False,
) -> None:
    """Check a head and store it."""
    from adaptive.artifacts.importing import import_head

    upload(connect(why), "head", name, import_head(source, temperatures).to_bytes(), as_json)


def _sample(client: Client, seconds: float, whole_blocks: bool) -> Generator[Samples]:
    from adaptive.bench.sampling import sample_fleet

    with progress_bar() as progress:
        task = progress.add_task("Sampling", total=seconds)

        def advance(elapsed: float, verdicts: int) -> None:
            progress.update(task, completed=elapsed, description=f"Sampling: {verdicts:,} verdicts")

        yield from sample_fleet(client, seconds, whole_blocks, advance)


def _cells(scores: dict[str, Any]) -> list[str]:
    return [f"{scores['samples']:,}", *(shown(scores[name], spec) for name, spec in SCORES.items())]


@app.command()
def fit(
    name: Name,
    seconds: Seconds = 60,
    calibrate_only: Annotated[
        bool, typer.Option("--calibrate-only", help="Fit temperatures only. Every draft is verified meanwhile.")
    ] = False,
    why: Why = "",
    as_json: AsJson = False,
) -> None:
    """Refit the running head on live traffic, and store the result. The samples are never written anywhere."""
    from adaptive.artifacts.fitting import fit_head, fit_temperatures
    from adaptive.artifacts.head import Head

    client = connect(why)
    check_name_is_free(client, "head", name)
    status = client.status()
    names = {each["digest"]: each["name"] for each in client.artifacts("head")}
    current = Head.read(client.artifact("GET", "head", names.get(status["stable"]["head"], "checkpoint")).content)
    chunks = list(_sample(client, seconds, calibrate_only))
    fitted = (
        fit_temperatures(current, chunks, status["engine"]["positions"])
        if calibrate_only
        else fit_head(current, chunks)
    )
    if not as_json:
        listing = table("on held-out requests", "verdicts", "AUC", "calibration error", "Brier")
        listing.add_row("running head", *_cells(fitted.before))
        listing.add_row("refitted", *_cells(fitted.after))
        results.print(listing)
    upload(client, "head", name, fitted.head.to_bytes(), as_json, before=fitted.before, after=fitted.after)


@app.command("eval")
def evaluate(
    first: Annotated[str, typer.Argument(metavar="A")],
    second: Annotated[str, typer.Argument(metavar="B")],
    seconds: Seconds = 30,
    plot: Annotated[Path | None, typer.Option(help="Draw the reliability plot, as .png, .svg or .pdf.")] = None,
    as_json: AsJson = False,
) -> None:
    """Score two heads on the same fresh samples. Every draft is verified meanwhile, so neither steers anything."""
    from adaptive.artifacts.fingerprint import EngineIdentity
    from adaptive.artifacts.head import Head
    from adaptive.artifacts.profile import read_profile
    from adaptive.bench.head_eval import Scored

    check_plot(plot)
    if first == second:
        raise typer.BadParameter("name two different heads")
    client = connect()
    heads = {name: Head.read(client.artifact("GET", "head", name).content) for name in (first, second)}
    engine = client.engine()
    for head in heads.values():
        head.bound_to(EngineIdentity(**engine))
    with contextlib.closing(_sample(client, seconds, whole_blocks=True)) as chunks:
        scored = Scored.of(heads, chunks, engine["positions"])
    streams = max(1, round(max(replica["recent"].get("requests") or 0 for replica in client.status()["replicas"])))
    changes = scored.throughput_changes(read_profile(client.artifact("GET", "profile", "auto").content), streams)
    scores, (low, high) = scored.scores(), scored.auc_change_interval()
    if as_json:
        replayed = {"label": "simulated", "concurrency": streams, **changes}
        print_json({"heads": scores, "auc_change_interval": [low, high], "throughput_change": replayed})
    else:
        listing = table("position", "head", "verdicts", "AUC", "calibration error", "Brier")
        for position in (*range(engine["positions"]), "all"):
            for name, own in scores.items():
                listing.add_row(
                    str(position), name, *_cells(own["all"] if position == "all" else own["by_position"][position])
                )
        results.print(listing, f"\nAUC of {second} less that of {first}: {low:+.3f} to {high:+.3f} (95% interval).")
        predicted = ", ".join(f"{change:+.1%} under {policy}" for policy, change in changes.items())
        results.print(f"Throughput at {streams} streams a replica (simulated): {predicted}.")
    if plot:
        scored.plot(plot)
