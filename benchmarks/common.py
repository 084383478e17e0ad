"""Shared by the benchmarks. Run each from the checkout, as `python -m benchmarks.NAME`, on an idle machine."""

import contextlib
import itertools
import tempfile
import time
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from adaptive.bench.prompts import load_prompts
from adaptive.config import DEFAULT_CONFIG
from tests.support.servers import Server, metrics, write_config

REPORT_SECONDS = 5.5
PromptFiles = Annotated[list[Path] | None, typer.Argument(help="JSON Lines files. Default: the built-in prompts.")]


def mixed_prompts(files):
    """One from each file in turn."""
    return (
        list(itertools.chain(*zip(*(load_prompts([file]) for file in files), strict=False)))
        if files
        else load_prompts([])
    )


def totals(url, *names):
    """Of these metrics, once every step so far is counted."""
    time.sleep(REPORT_SECONDS)
    return np.array(metrics(url, *names))


def target(name, value, at_least=None, at_most=None):
    is_met = value >= at_least if at_most is None else value <= at_most
    bound = f">= {at_least}" if at_most is None else f"<= {at_most}"
    print(f"{'met   ' if is_met else 'MISSED'} {name}: {value:.3f} (target {bound})", flush=True)


@contextlib.contextmanager
def serving(arm="learned", environment=None, **engine):
    """The default server or, behind the same ingress, vLLM's own `off`, `fixed:K` or `stock`, without our extension."""
    config = DEFAULT_CONFIG.model_dump(mode="json", exclude_defaults=True)
    config["engine"] |= engine
    config["environment"] = environment or {}
    if arm == "off":
        del config["speculation"]
    elif arm == "stock":
        config["engine"]["worker_extension_cls"] = ""
    elif arm.startswith("fixed:"):
        config["speculation"] |= {"num_speculative_tokens": int(arm[6:]), "enable_adaptive_verification": False}
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder), write_config(Path(folder), config)) as server:
        yield server
