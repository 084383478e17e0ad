"""Results by arm and load, with 95% intervals, whether measured or simulated."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from rich.table import Table
from scipy.special import stdtrit


@dataclass
class Sample:
    """Totals over one stretch of one arm. Intervals come from the differences between such stretches."""

    seconds: float = 0.0
    tokens: float = 0.0
    user_seconds: float = 0.0  # Between a stream's first token and its last, over all streams.
    user_tokens: float = 0.0
    first_token_seconds: list[float] = field(default_factory=list)
    blocks: float = 0.0  # Drafted blocks, however much of each was verified.
    verified: Sequence[float] = ()  # By position.
    accepted: Sequence[float] = ()


@dataclass(frozen=True)
class Estimate:
    mean: float
    margin: float | None

    def __format__(self, spec: str) -> str:
        return f"{self.mean:{spec}}" + ("" if self.margin is None else f" ±{self.margin:{spec}}")


def ratio(numerators: Sequence[float], denominators: Sequence[float]) -> Estimate | None:
    """The ratio of the sums, with its margin by the delta method."""
    above, below, count = np.array(numerators, float), np.array(denominators, float), len(numerators)
    if not below.sum():
        return None
    mean = float(above.sum() / below.sum())
    if count < 2:
        return Estimate(mean, None)
    error = (above - mean * below).std(ddof=1) / below.mean() / count**0.5
    return Estimate(mean, float(stdtrit(count - 1, 0.975) * error))


@dataclass(frozen=True)
class Result:
    arm: str
    load: float
    tokens_per_second: Estimate
    tokens_per_second_per_user: Estimate | None
    first_token_ms: Estimate | None
    accepted_length: Estimate | None
    acceptance_by_position: list[Estimate | None]  # Of the drafts verified there.

    @classmethod
    def of(cls, arm: str, load: float, samples: Sequence[Sample]) -> Self:
        def of_each(above: Any, below: Any) -> Estimate | None:
            return ratio([above(sample) for sample in samples], [below(sample) for sample in samples])

        def at(position: int) -> Estimate | None:
            return of_each(lambda s: sum(s.accepted[position:][:1]), lambda s: sum(s.verified[position:][:1]))

        return cls(
            arm,
            load,
            of_each(lambda s: s.tokens, lambda s: s.seconds) or Estimate(0.0, None),
            of_each(lambda s: s.user_tokens, lambda s: s.user_seconds),
            of_each(lambda s: 1e3 * sum(s.first_token_seconds), lambda s: len(s.first_token_seconds)),
            of_each(lambda s: s.blocks + sum(s.accepted), lambda s: s.blocks),
            [at(position) for position in range(max(len(sample.verified) for sample in samples))],
        )


@dataclass(frozen=True)
class Report:
    label: str  # Where the figures come from: simulated, CPU or GPU.
    title: str
    load_name: str
    results: list[Result]

    @property
    def loads(self) -> list[float]:
        return list(dict.fromkeys(result.load for result in self.results))

    def speeds(self, load: float) -> dict[str, float]:
        return {result.arm: result.tokens_per_second.mean for result in self.results if result.load == load}

    def best_fixed(self, load: float) -> str | None:
        # At an arrival rate every arm that keeps up makes the same tokens per second.
        fixed = [result for result in self.results if result.load == load and result.arm.startswith("fixed:")]
        measure = "tokens_per_second" if self.load_name == "concurrency" else "tokens_per_second_per_user"
        best = max(fixed, key=lambda result: getattr(getattr(result, measure), "mean", 0), default=None)
        return best.arm if best else None

    def as_json(self) -> dict[str, Any]:
        return {**asdict(self), "best_fixed": [{"load": load, "arm": self.best_fixed(load)} for load in self.loads]}

    def table(self) -> Table:
        def cell(estimate: Estimate | None, spec: str) -> str:
            return "-" if estimate is None else format(estimate, spec)

        table = Table(title=f"{self.title} ({self.label})", caption="± is a 95% interval. * is the best fixed K.")
        for name in (
            self.load_name,
            "arm",
            "tokens/s",
            "vs stock",
            "per user",
            "TTFT ms",
            "length",
            "accepted by position %",
        ):
            table.add_column(
                name, justify="left" if name in ("arm", "accepted by position %") else "right", no_wrap=True
            )
        for load in self.loads:
            stock = self.speeds(load).get("stock")
            for result in (result for result in self.results if result.load == load):
                table.add_row(
                    f"{load:g}",
                    result.arm + " *" * (result.arm == self.best_fixed(load)),
                    cell(result.tokens_per_second, ",.0f" if result.tokens_per_second.mean >= 100 else ".1f"),
                    f"{result.tokens_per_second.mean / stock:.2f}x" if stock else "-",
                    cell(result.tokens_per_second_per_user, ".1f"),
                    cell(result.first_token_ms, ",.0f"),
                    cell(result.accepted_length, ".2f"),
                    " ".join(f"{100 * rate.mean:.0f}" for rate in result.acceptance_by_position if rate),
                )
            table.add_section()
        return table

    def plot(self, path: Path) -> None:
        """Throughput against interactivity: a line for each arm, a point for each load."""
        from matplotlib.figure import Figure

        figure = Figure(figsize=(7.5, 4.8), layout="constrained")
        axes = figure.subplots()
        for arm in dict.fromkeys(result.arm for result in self.results):
            points = [
                (result.tokens_per_second_per_user.mean, result.tokens_per_second.mean, result.load)
                for result in self.results
                if result.arm == arm and result.tokens_per_second_per_user
            ]
            width = 2.5 if arm == "learned" else 0.8 if arm.startswith("fixed:") else 1.5
            axes.plot(
                [p[0] for p in points], [p[1] for p in points], ".-", label=arm, linewidth=width, zorder=2 + width
            )
            for x, y, load in points if arm == "learned" else ():
                axes.annotate(f"{load:g}", (x, y), xytext=(5, 4), textcoords="offset points", fontsize=8)
        axes.set(xlabel="tokens/s for each user", ylabel="tokens/s in all", xlim=0, ylim=0)
        axes.set_title(f"{self.title} ({self.label}); numbers are {self.load_name}", parse_math=False, fontsize=10)
        axes.grid(alpha=0.3)
        axes.legend(fontsize=8)
        figure.savefig(path, dpi=130)
