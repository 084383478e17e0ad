"""Reads a YAML file into a pydantic model. A mistake is reported in one line, with its place in the file."""

import difflib
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import PydanticCustomError

from adaptive.errors import Refusal

MAX_BYTES = 1 << 20
MAX_VALUES = 100_000  # With aliases expanded, which can make a small file vast.

Location = tuple[str | int, ...]
Count = Annotated[int, Field(strict=True, ge=1)]


def canonical(key: str) -> str:
    """`--max-model-len`, `max-model-len` and `max_model_len` are one name."""
    return key.removeprefix("--").replace("-", "_")


def unknown(name: str, known: Iterable[str]) -> str:
    known = sorted(known)
    nearest = difflib.get_close_matches(name, known, n=1, cutoff=0.6)
    if nearest:
        return f"unknown key; did you mean {nearest[0]}?"
    return f"unknown key; use one of {', '.join(known)}" if len(known) <= 12 else "unknown key; remove it"


def matching(pattern: str, meaning: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"expected {meaning}")
        return text

    return check


class Section(BaseModel):
    """A mapping that takes its own keys only, spelt with dashes or underscores."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        values = {canonical(str(key)): value for key, value in values.items()}
        for key in values:
            if key not in cls.model_fields:
                raise PydanticCustomError("unknown_key", unknown(key, cls.model_fields), {"key": key})
        return values


class Mistake(Refusal):
    """A bad value at `location` in a document."""

    def __init__(self, location: Location, problem: str) -> None:
        super().__init__(location, problem)
        self.location, self.problem = location, problem

    def __str__(self) -> str:
        return f"{'.'.join(map(str, self.location))}: {self.problem}" if self.location else self.problem


def validate[Model: BaseModel](model: type[Model], values: Any) -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        location = error["loc"] + ((error["ctx"]["key"],) if error["type"] == "unknown_key" else ())
        problem = "expected keys with values" if error["type"] == "model_type" else error["msg"]
        raise Mistake(location, problem.removeprefix("Value error, ")) from None


class YamlFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[Location, int] = {}
        try:
            with path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
            if len(data) > MAX_BYTES:
                raise Refusal(f"{path}: larger than the limit of {MAX_BYTES >> 20} MiB")
            self._index(yaml.compose(data, yaml.SafeLoader), ())
            self.values = yaml.safe_load(data)
        except OSError as error:
            raise Refusal(f"{path}: {error.strerror}") from None
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise Refusal(f"{path}:{line}: not valid YAML: {error.problem}") from None
        except yaml.YAMLError:
            raise Refusal(f"{path}: not text; save it as UTF-8") from None
        except (RecursionError, ValueError) as error:
            raise Refusal(f"{path}: not valid YAML: {error}") from None

    def _index(self, node: yaml.Node | None, location: Location) -> None:
        children: list[tuple[str | int, yaml.Node, yaml.Node]] = []
        if isinstance(node, yaml.MappingNode):
            children = [(canonical(str(key.value)), key, value) for key, value in node.value]
        elif isinstance(node, yaml.SequenceNode):
            children = [(index, item, item) for index, item in enumerate(node.value)]
        for name, start, child in children:
            line, where = start.start_mark.line + 1, (*location, name)
            if where in self._lines:
                raise Refusal(f"{self.path}:{line}: {name} is also set on line {self._lines[where]}; keep one")
            if len(self._lines) >= MAX_VALUES:
                raise Refusal(f"{self.path}: more than the limit of {MAX_VALUES:,} values")
            self._lines[where] = line
            self._index(child, where)

    def locate(self, mistake: Mistake) -> Refusal:
        prefixes = (mistake.location[:length] for length in range(len(mistake.location), 0, -1))
        line = next((self._lines[prefix] for prefix in prefixes if prefix in self._lines), 1)
        return Refusal(f"{self.path}:{line}: {mistake}")

    def read[Model: BaseModel](self, model: type[Model]) -> Model:
        try:
            return validate(model, self.values)
        except Mistake as mistake:
            raise self.locate(mistake) from None
