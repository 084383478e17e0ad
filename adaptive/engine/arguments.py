"""Turns a config into `vllm serve` arguments, through vLLM's own parser."""

import argparse
import dataclasses
import json
import re
from typing import Any, NoReturn

from vllm.config import SpeculativeConfig
from vllm.entrypoints.common.cli_args import make_arg_parser, validate_parsed_serve_args
from vllm.utils.argparse_utils import FlexibleArgumentParser

from adaptive.config import Config
from adaptive.yamlfile import Mistake, canonical, unknown


class _Parser(FlexibleArgumentParser):
    def error(self, message: str) -> NoReturn:
        message = " ".join(message.split())
        if named := re.match(r"argument (\S+?)(?:/\S+)?: (.*)", message):
            raise Mistake(("engine", canonical(named[1])), named[2])
        raise Mistake(("engine",), message)


def _words(name: str, value: Any, flags: dict[str, argparse.Action]) -> list[str]:
    if name not in flags:
        raise Mistake(("engine", name), unknown(name, flags))
    flag = "--" + name.replace("_", "-")
    if flags[name].nargs == 0:
        if not isinstance(value, bool):
            raise Mistake(("engine", name), "expected true or false")
        return [flag] if value else [f"--no-{flag[2:]}"] if f"no_{name}" in flags else []
    if isinstance(value, list) and flags[name].nargs in ("+", "*"):
        return [flag, *(item if isinstance(item, str) else json.dumps(item) for item in value)]
    return [f"{flag}={value if isinstance(value, str) else json.dumps(value)}"]


def serve_arguments(config: Config) -> argparse.Namespace:
    fields = [field.name for field in dataclasses.fields(SpeculativeConfig)]
    for name in config.engine_options.get("speculative_config", ()):
        if name not in fields:
            raise Mistake(("speculation", name), unknown(name, fields))
    parser = make_arg_parser(_Parser())
    flags = {canonical(flag): action for flag, action in parser._option_string_actions.items() if flag[1] == "-"}
    # Offline, vLLM would label its metrics with the path of the cached files.
    options = {"served_model_name": config.model}
    options |= {name: value for name, value in config.engine_options.items() if value is not None}
    # The base class, since vLLM's own `parse_args` would read dots and dashes in values as syntax.
    words = [word for name, value in options.items() for word in _words(name, value, flags)]
    arguments = argparse.ArgumentParser.parse_args(parser, words)
    validate_parsed_serve_args(arguments)
    return arguments
