"""Scores two heads on the same fresh samples, and replays them to predict the change in throughput."""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from adaptive.artifacts.fitting import check, verdicts_of
from adaptive.artifacts.head import Head
from adaptive.artifacts.profile import Costs
from adaptive.artifacts.samples import Samples
from adaptive.artifacts.scoring import confidences_of, reliability, score
from adaptive.artifacts.trace import Block, write_trace
from adaptive.bench.replay import Replay
from adaptive.bench.scenario import MAX_CONCURRENCY, Acceptance, Scenario

RESAMPLES = 200


@dataclass(frozen=True)
class Scored:
    verdicts: Samples
    confidences: dict[str, np.ndarray]  # By head.
    positions: int

    @classmethod
    def of(cls, heads: dict[str, Head], chunks: Iterable[Samples], positions: int) -> Self:
        """Each chunk's features are dropped as soon as it is scored."""
        scored = [(verdicts_of([chunk]), [confidences_of(head, chunk) for head in heads.values()]) for chunk in chunks]
        check(verdicts := Samples.join([own for own, _ in scored]))
        order = verdicts.request.argsort(kind="stable")
        confidences = {name: np.concatenate([both[i] for _, both in scored])[order] for i, name in enumerate(heads)}
        return cls(verdicts[order], confidences, positions)

    def scores(self) -> dict[str, Any]:
        judged, passed = self.verdicts.judged, self.verdicts.passed
        groups = [judged & (self.verdicts.position == k) for k in range(self.positions)]
        return {
            name: {"all": score(own[judged], passed[judged]), "by_position": [score(own[g], passed[g]) for g in groups]}
            for name, own in self.confidences.items()
        }

    def auc_change_interval(self) -> list[float]:
        """95%, of the second head's AUC less the first's. Whole requests are resampled, as their drafts are alike."""
        rows, rng = np.flatnonzero(self.verdicts.judged), np.random.default_rng(0)
        requests = np.split(rows, np.unique(self.verdicts.request[rows], return_index=True)[1][1:])
        changes = []
        for _ in range(RESAMPLES):
            drawn = np.concatenate([requests[i] for i in rng.integers(len(requests), size=len(requests))])
            first, second = (
                score(own[drawn], self.verdicts.passed[drawn])["auc"] or 0 for own in self.confidences.values()
            )
            changes.append(second - first)
        return list(np.quantile(changes, [0.025, 0.975]).tolist())

    def throughput_changes(self, costs: Costs, concurrency: int) -> dict[str, float]:
        """Simulated, under each policy that reads the head."""
        accepted, speeds = self.verdicts.passed.reshape(-1, self.positions).sum(axis=1).tolist(), []
        concurrency = min(concurrency, MAX_CONCURRENCY)
        with tempfile.TemporaryDirectory() as folder:
            for own in self.confidences.values():
                rows = zip(own.reshape(-1, self.positions).tolist(), accepted, strict=True)
                write_trace(trace := Path(folder, "trace.jsonl"), [Block(confidences=c, accepted=a) for c, a in rows])
                context = max(1, costs.typical_context)
                scenario = Scenario(
                    costs=costs, acceptance=Acceptance(trace=trace), context=context, concurrency=[concurrency]
                )
                speeds.append(Replay(scenario, trace).run(["learned", "stock"]).speeds(concurrency))
        return {policy: speeds[1][policy] / speeds[0][policy] - 1 for policy in speeds[0]}

    def plot(self, path: Path) -> None:
        from matplotlib.figure import Figure

        figure = Figure(figsize=(5.2, 5), layout="constrained")
        axes = figure.subplots()
        axes.plot([0, 1], [0, 1], "--", color="grey", linewidth=0.8)
        for name, own in self.confidences.items():
            counts, expected, accepted = reliability(
                own[self.verdicts.judged], self.verdicts.passed[self.verdicts.judged]
            )
            x, y = (total[counts > 0] / counts[counts > 0] for total in (expected, accepted))
            (line,) = axes.plot(x, y, label=name)
            axes.scatter(x, y, 10 + 400 * counts[counts > 0] / counts.sum(), line.get_color())
        axes.set(xlabel="confidence", ylabel="share accepted", title="Reliability; a dot's area is its share of drafts")
        axes.legend()
        figure.savefig(path, dpi=130)
