"""A trace: JSON Lines, one drafted block a line, verified whole. It holds no text."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, model_validator

from adaptive.errors import Refusal
from adaptive.jsonlines import read_lines

MAX_POSITIONS = 64


class Block(BaseModel):
    """A request's blocks follow each other. Other keys are ignored."""

    format_version: Literal[1] = 1
    confidences: Annotated[list[Annotated[float, Field(ge=0, le=1)]], Field(min_length=1, max_length=MAX_POSITIONS)]
    accepted: Annotated[int, Field(ge=0)]
    context_len: Annotated[int, Field(ge=0)] = 0

    @model_validator(mode="after")
    def _within_the_block(self) -> Self:
        if self.accepted > len(self.confidences):
            raise ValueError(f"accepted is {self.accepted}, but the block has {len(self.confidences)} drafts")
        return self


def read_trace(path: Path) -> list[Block]:
    lines = read_lines(path, Block)
    positions = len(lines[0][1].confidences)
    for number, block in lines:
        if len(block.confidences) != positions:
            raise Refusal(f"{path}:{number}: {len(block.confidences)} confidences, but the first block has {positions}")
    return [block for _, block in lines]


def write_trace(path: Path, blocks: list[Block]) -> None:
    path.write_text("".join(block.model_dump_json() + "\n" for block in blocks))
