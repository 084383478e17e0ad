"""A cost profile as it is written in a file. `budget/cost.py` says what each term means."""

import itertools
import json
import operator
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from adaptive.artifacts.fingerprint import EngineIdentity, Fingerprint
from adaptive.artifacts.trace import MAX_POSITIONS
from adaptive.errors import Refusal
from adaptive.yamlfile import Mistake, Section, validate

MAX_SIZE, MAX_POINTS, MAX_MS = 1 << 20, 1024, 3.6e6

Point = tuple[Annotated[int, Field(ge=1, le=MAX_SIZE)], Annotated[float, Field(ge=0, le=MAX_MS)]]
Sizes = Annotated[tuple[int, ...], Field(max_length=MAX_POINTS)]
Coefficient = Annotated[float, Field(ge=-MAX_MS, le=MAX_MS)]


def _sorted(points: tuple[Point, ...]) -> tuple[Point, ...]:
    for (before, _), (size, _) in itertools.pairwise(points):
        if size <= before:
            raise ValueError(f"sizes must increase, but {size} follows {before}")
    return points


def _takes_time(points: tuple[Point, ...]) -> tuple[Point, ...]:
    if not points[-1][1]:
        raise ValueError("verification can't take 0 ms")
    return points


Curve = Annotated[tuple[Point, ...], Field(min_length=1, max_length=MAX_POINTS), AfterValidator(_sorted)]


class Costs(Section):
    """Milliseconds. A curve is a list of [size, time]."""

    verify_curve: Annotated[Curve, AfterValidator(_takes_time)]
    draft_curve: Curve
    cudagraph_limit: Annotated[int, Field(ge=0, le=MAX_SIZE)] = 0
    skip_curve: Curve = ((1, 0.0),)
    verify_per_request: Coefficient = 0.0
    verify_per_context_token: Coefficient = 0.0
    verify_per_attended_token: Coefficient = 0.0
    verify_per_prompt_token: Coefficient = 0.0
    draft_per_token: Coefficient = 0.0
    draft_per_context_token: Coefficient = 0.0
    # Written only if set, since a profile is known by the digest of what is written.
    draft_per_omitted_position: Annotated[Coefficient, Field(exclude_if=operator.not_)] = 0.0
    draft_block_length: Annotated[int, Field(ge=0, le=MAX_POSITIONS, exclude_if=operator.not_)] = 0
    typical_context: Annotated[int, Field(ge=0, le=1 << 24)] = 0
    measured_tokens: Sizes = ()
    measured_requests: Sizes = ()

    def costs(self) -> dict[str, Any]:
        return self.model_dump(include=set(Costs.model_fields))


class Profile(Costs):
    format_version: Literal[1] = 1
    fingerprint: Fingerprint | None = None
    notes: dict[str, str] = Field(default_factory=dict)

    def bound_to(self, engine: EngineIdentity) -> Profile:
        """Checks that the profile fits. One with no fingerprint takes the engine's."""
        if self.fingerprint:
            engine.check("profile", self.fingerprint)
        return self.model_copy(update={"fingerprint": engine.fingerprint("profile")})

    def to_bytes(self) -> bytes:
        return self.model_dump_json().encode() + b"\n"


def _no_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if key in values:
            raise ValueError(f"{key} is given twice")
        values[key] = value
    return values


def read_profile(content: bytes) -> Profile:
    try:
        values = json.loads(content, object_pairs_hook=_no_duplicates)
    except (ValueError, RecursionError) as error:
        raise Refusal(f"The profile is not valid JSON: {error}") from None
    if isinstance(values, dict):
        # Published curves come with remarks, such as their source. No setting of ours is text, so none is lost so.
        settings = Profile.model_fields.keys() - {"notes"}
        remarks = {key: values.pop(key) for key in list(values) if isinstance(values[key], str) and key not in settings}
        if isinstance(notes := values.setdefault("notes", {}), dict):
            notes |= remarks
    try:
        return validate(Profile, values)
    except Mistake as mistake:
        raise Refusal(f"The profile is not valid: {mistake}") from None
