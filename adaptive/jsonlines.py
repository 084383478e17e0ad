"""Reads a JSON Lines file into pydantic models. A mistake is reported with its line."""

import json
from pathlib import Path

from pydantic import BaseModel

from adaptive.errors import Refusal
from adaptive.yamlfile import Mistake, validate

MAX_BYTES = 128 << 20


def read_lines[Model: BaseModel](path: Path, model: type[Model]) -> list[tuple[int, Model]]:
    """Each record with its line number. Blank lines are passed over."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise Refusal(f"{path}: larger than the limit of {MAX_BYTES >> 20} MiB")
        text = data.decode("utf-8-sig")
    except OSError as error:
        raise Refusal(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise Refusal(f"{path}:{line_number}: not UTF-8; save the file as UTF-8") from None
    records = []
    for number, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        if line.strip():
            try:
                records.append((number, validate(model, json.loads(line))))
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", "nested too deeply")
                raise Refusal(f"{path}:{number}: not one JSON object on one line: {cause}") from None
            except Mistake as mistake:
                raise Refusal(f"{path}:{number}: {mistake}") from None
    if not records:
        raise Refusal(f"{path}: the file is empty")
    return records
