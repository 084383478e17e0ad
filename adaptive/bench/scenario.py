"""A replay's scenario: the true costs, the table that the engine would have seen, and the acceptance."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from adaptive.artifacts.profile import Costs
from adaptive.artifacts.trace import MAX_POSITIONS
from adaptive.errors import Refusal
from adaptive.yamlfile import Section, YamlFile

BUILT_IN = Path(__file__).parent / "scenarios"
MAX_CONCURRENCY, MAX_STEPS = 1024, 100_000

Probability = Annotated[float, Field(ge=0, le=1)]
Rates = Annotated[list[Probability], Field(min_length=1, max_length=MAX_POSITIONS)]
Concurrency = Annotated[int, Field(ge=1, le=MAX_CONCURRENCY)]
Tokens = Annotated[int, Field(ge=1, le=1 << 24)]


class Acceptance(Section):
    """A recorded trace, or each position's rate given that those before it were accepted."""

    trace: Path | None = None
    rates: Rates | None = None
    spread: Annotated[float, Field(ge=0, le=5)] = 1.5  # Of the true logits among drafts: what a head can tell apart.
    head_rates: Rates | None = None  # What the head believes, if not the truth.
    head_scale: Annotated[float, Field(ge=0, le=10)] = 1.0
    head_noise: Annotated[float, Field(ge=0, le=10)] = 0.0

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.trace is None) == (self.rates is None):
            raise ValueError("give either trace or rates")
        if self.head_rates and len(self.head_rates) != len(self.rates or ()):
            raise ValueError("head_rates needs as many positions as rates")
        return self


class Change(Section):
    step: Annotated[int, Field(ge=1)]
    costs: Costs | None = None
    startup_costs: Costs | None = None  # The engine restarts, and knows only this.
    acceptance: Acceptance | None = None
    context: Tokens | None = None


class Scenario(Section):
    format_version: Literal[1] = 1
    description: str = ""
    costs: Costs
    startup_costs: Costs | None = None  # Default: the true curves.
    acceptance: Acceptance
    context: Tokens = 1024
    prompt_tokens: Annotated[int, Field(ge=1, le=1 << 16)] = 1
    output_tokens: Tokens | None = None  # Default: requests never end, so no step holds a prompt.
    noise: Annotated[float, Field(ge=0, le=1)] = 0.02
    max_logits: Tokens = 1 << 24
    max_time_per_token_ms: Annotated[float, Field(gt=0)] | None = None
    concurrency: Annotated[list[Concurrency], Field(min_length=1, max_length=32)] = Field(
        default_factory=lambda: [1, 2, 4, 8, 16, 32, 64, 128, 256]
    )
    steps: Annotated[int, Field(ge=20, le=MAX_STEPS)] = 2000
    warm_up_steps: Annotated[int, Field(ge=0)] = 500
    changes: Annotated[list[Change], Field(max_length=100)] = Field(default_factory=list)
    seed: Annotated[int, Field(ge=0)] = 0

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.warm_up_steps > self.steps - 20:
            raise ValueError(
                f"warm_up_steps is {self.warm_up_steps}; leave 20 or more of the {self.steps} steps to measure"
            )
        steps = [0, *(change.step for change in self.changes), self.steps]
        if steps != sorted(set(steps)):
            raise ValueError("the steps of changes must increase, and come before the last step")
        return self


def find_scenario(name: str) -> Path:
    built_in = {path.stem: path for path in sorted(BUILT_IN.glob("*.yaml"))}
    if Path(name).exists():
        return Path(name)
    if name not in built_in:
        raise Refusal(f"{name}: no such file, and not one of the built-in scenarios: {', '.join(built_in)}")
    return built_in[name]


def load_scenario(path: Path) -> Scenario:
    return YamlFile(path).read(Scenario)
