"""Finds a config's mistakes before any weights load. It imports vLLM, so callers give it a process of its own."""

import copy
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from adaptive.config import Config
from adaptive.engine.environment import model_sources, prepare_environment
from adaptive.errors import Refusal
from adaptive.preflight.checkpoint import Checkpoint, read_checkpoint
from adaptive.preflight.drafts import DRAFT, check_draft
from adaptive.preflight.finding import Finding
from adaptive.preflight.options import check_options
from adaptive.preflight.sizes import check_division, check_memory
from adaptive.yamlfile import Location, Mistake


def preflight(config: Config, runs_elsewhere: bool = False) -> list[Finding]:
    prepare_environment(config)
    findings = list(check_options(config))
    checkpoints: dict[Location, Checkpoint | None] = {}
    for location, (source, revision) in (sources := model_sources(config)).items():
        try:
            checkpoints[location] = read_checkpoint(source, revision)
        except Refusal as refusal:
            if runs_elsewhere and source.startswith("/") and not Path(source).exists():
                problem = f"{source} is not on this machine, so vLLM's checks were not run"
                findings.append(Finding(location, problem, "run `adaptive check` where it is", "warning"))
            else:
                findings.append(Finding(location, str(refusal)))
    if checkpoints.keys() != sources.keys():
        return findings
    if len(known := list(filter(None, checkpoints.values()))) == len(sources):
        is_draft_sharded = (config.speculation or {}).get("draft_tensor_parallel_size") != 1
        findings += [*check_division(config, known if is_draft_sharded else known[:1]), *check_memory(config, known)]
        if config.speculation and "subfolder" not in config.speculation:
            findings += check_draft(config, known[0], checkpoints.get(DRAFT))
    if missing := _choose_platform(config):
        return [*findings, missing._replace(severity="warning") if runs_elsewhere else missing]
    return _ask_vllm(config, findings)


def _choose_platform(config: Config) -> Finding | None:
    if config.gpu:
        from adaptive.engine.stand_in import stand_in_for

        stand_in_for(config.gpu)
    from vllm.platforms import current_platform

    if config.device in ("cpu", current_platform.device_name):
        return None
    problem = f"this machine has no {config.device} GPU to check against"
    return Finding(("device",), problem, "name the one that it will run on, as in `gpu: H200`, or use `device: cpu`")


def _without(config: Config, location: Location) -> Config:
    """So that vLLM, which stops at a first mistake, gets to the next."""
    if location[:1] == ("speculation",) and location[-1] in ("speculation", "method", "model"):
        return config.model_copy(update={"speculation": None})
    if len(location) < 2:
        return config
    section = parent = copy.deepcopy(getattr(config, str(location[0]))) or {}
    for key in location[1:-1]:
        parent = parent.get(key, {})
    parent.pop(location[-1], None)
    return config.model_copy(update={str(location[0]): section})


def _ask_vllm(config: Config, findings: list[Finding]) -> list[Finding]:
    from adaptive.engine.findings import check_engine_config

    for finding in findings:
        if finding.severity == "error":
            config = _without(config, finding.location)
    while True:
        try:
            settings = _engine_config(config)
        except Mistake as mistake:
            findings.append(Finding(mistake.location, " ".join(mistake.problem.split())))
            if (mended := _without(config, mistake.location)) == config:
                return findings
            config = mended
        else:
            return [*findings, *(check_engine_config(settings) if config.is_adaptive else ())]


def _engine_config(config: Config) -> Any:
    from vllm.engine.arg_utils import AsyncEngineArgs

    from adaptive.engine.arguments import serve_arguments

    try:
        arguments = serve_arguments(config)
        vars(arguments).update(skip_tokenizer_init=True, reasoning_parser="")  # That parser loads the tokenizer.
        return AsyncEngineArgs.from_cli_args(arguments).create_engine_config()
    except ValidationError as invalid:
        error = invalid.errors()[0]
        section = "speculation" if invalid.title == "SpeculativeConfig" else "engine"
        raise Mistake((section, *error["loc"][:1]), error["msg"].removeprefix("Value error, ")) from None
    except (ValueError, TypeError, OSError, RuntimeError, AssertionError) as error:
        raise Mistake(("engine",), str(error)) from None
