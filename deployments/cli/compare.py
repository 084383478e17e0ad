"""`adaptive bench` and `adaptive replay`."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console

from adaptive.errors import Refusal
from deployments.cli.connect import connect
from deployments.cli.output import AsJson, check_plot, messages, print_json, progress_bar, results
from deployments.credentials import API_KEY

if TYPE_CHECKING:
    from adaptive.bench.report import Report

Plot = Annotated[Path | None, typer.Option(help="Draw throughput against interactivity, as .png, .svg or .pdf.")]
MAX_STREAMS = 4096


def _listed[Item](text: str, option: str, read: Callable[[str], Item]) -> list[Item]:
    try:
        items = list(dict.fromkeys(read(item) for item in text.replace(",", " ").split()))
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=option) from None
    if not items:
        raise typer.BadParameter("give at least one", param_hint=option)
    return items


def _size(kind: Callable[[str], float], limit: int) -> Callable[[str], Any]:
    def read(text: str) -> float:
        if not 0 < (size := kind(text)) <= limit:
            raise ValueError(f"{text} is not above 0 and at most {limit}")
        return size

    return read


def _present(report: Report, plot: Path | None, as_json: bool) -> None:
    if as_json:
        print_json(report.as_json())
    else:  # Wide enough for every column, in a narrow terminal or a pipe too.
        Console(width=max(results.width, 160), markup=False).print(report.table())
    if plot:
        report.plot(plot)


def bench(
    concurrency: Annotated[str, typer.Option(help="Streams, in a closed loop.")] = "1,4,16",
    rate: Annotated[str | None, typer.Option(help="Requests a second, at random times, instead.")] = None,
    policies: Annotated[str | None, typer.Option(help="Default: learned, stock, off and every fixed K.")] = None,
    server: Annotated[list[str] | None, typer.Option(metavar="NAME=URL", help="Another server, as an arm.")] = None,
    prompts: Annotated[list[Path] | None, typer.Option(help='JSON Lines of "prompt" or "messages".')] = None,
    max_tokens: Annotated[int, typer.Option(min=1)] = 256,
    temperature: Annotated[float, typer.Option(min=0)] = 0,
    extra: Annotated[str, typer.Option(help="More fields for each request, as a JSON object.")] = "{}",
    rounds: Annotated[int, typer.Option(min=1, help="Turns for each arm at each load.")] = 3,
    seconds: Annotated[float, typer.Option(min=0.1, help="The length of a turn.")] = 4,
    record: Annotated[Path | None, typer.Option(help="Write a trace and a scenario for replay to this folder.")] = None,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """Compare policies on a running server. It is left as it was found."""
    import asyncio

    from adaptive.bench import recording
    from adaptive.bench.live import Arm, Sweep, run_sweep
    from adaptive.bench.load import Workload
    from adaptive.bench.prompts import load_prompts
    from adaptive.policy_name import policy_name

    check_plot(plot)
    loads = (
        _listed(rate, "--rate", _size(float, MAX_STREAMS))
        if rate
        else _listed(concurrency, "--concurrency", _size(int, MAX_STREAMS))
    )
    try:
        options = {"temperature": temperature, **json.loads(extra)}
        others = dict(pair.split("=", 1) for pair in server or ())
    except ValueError, TypeError:
        raise typer.BadParameter("--extra takes a JSON object, and --server takes NAME=URL") from None
    names = policies and _listed(policies, "--policies", policy_name)
    workload = Workload(load_prompts(prompts or []), max_tokens, options, os.environ.get(API_KEY, ""))
    client = connect()
    if engine := client.status()["engine"]:
        names = names or ["learned", "stock", "off", *(f"fixed:{k + 1}" for k in range(engine["positions"]))]
    elif names or record:
        raise Refusal(
            "No replica of this server runs adaptive verification, so it has no policies to compare or record."
        )
    arms = [Arm(name, client, name) for name in names if name not in others] if names else [Arm("server", client)]
    arms += [Arm(name, connect(url=url)) for name, url in others.items()]
    if record:
        record.mkdir(parents=True, exist_ok=True)

    with progress_bar() as progress:
        task = progress.add_task("Measuring", total=len(loads) * rounds * len(arms))
        sweep = Sweep(loads, rate is not None, rounds, seconds)
        report = asyncio.run(run_sweep(arms, workload, sweep, lambda: progress.advance(task)))
    _present(report, plot, as_json)
    if record:
        with messages.status("Recording a trace"):
            scenario = asyncio.run(recording.record(client, workload, report.loads, 3 * rounds * seconds, record))
        messages.print(f"Replay it with: adaptive replay {scenario}")


def replay(
    scenario: Annotated[str, typer.Argument(help="A YAML file, or the name of a built-in scenario.")],
    concurrency: Annotated[str | None, typer.Option(help="Default: the scenario's.")] = None,
    policies: Annotated[
        str | None, typer.Option(help="Default: learned, stock, oracle, off and every fixed K.")
    ] = None,
    plot: Plot = None,
    as_json: AsJson = False,
) -> None:
    """Compare policies on a cost model, with no server. The figures are simulated."""
    from adaptive.bench.scenario import MAX_CONCURRENCY, find_scenario, load_scenario
    from adaptive.policy_name import policy_name

    check_plot(plot)
    arms = policies and _listed(policies, "--policies", lambda name: name if name == "oracle" else policy_name(name))
    loaded = load_scenario(path := find_scenario(scenario))
    if concurrency:
        loaded = loaded.model_copy(
            update={"concurrency": _listed(concurrency, "--concurrency", _size(int, MAX_CONCURRENCY))}
        )
    import torch

    from adaptive.bench.replay import Replay

    torch.set_num_threads(1)  # The tensors are tiny.
    simulation = Replay(loaded, path)
    arms = arms or simulation.all_arms
    with progress_bar() as progress:
        task = progress.add_task("Simulating", total=len(loaded.concurrency) * len(arms))
        report = simulation.run(arms, lambda: progress.advance(task))
    _present(report, plot, as_json)
