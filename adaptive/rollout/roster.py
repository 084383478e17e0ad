"""The replicas as the controller knows them: from their reports alone."""

import time
from dataclasses import dataclass

from adaptive.artifacts.fingerprint import EngineIdentity
from adaptive.errors import Refusal
from adaptive.rollout.messages import Report

STALE_SECONDS, FORGOTTEN_SECONDS = 10, 120


@dataclass
class Member:
    report: Report
    heard: float
    metrics: dict[str, tuple[bytes, bytes]]

    @property
    def silence(self) -> float:
        return time.monotonic() - self.heard

    @property
    def is_stale(self) -> bool:
        return self.report.leaving or self.report.is_dead or self.silence > STALE_SECONDS

    @property
    def has_failed(self) -> bool:
        """Fell silent without saying goodbye, or its engine died."""
        return self.report.is_dead or (self.is_stale and not self.report.leaving)


class Roster:
    def __init__(self) -> None:
        self._members: dict[str, Member] = {}

    def hear(self, report: Report) -> None:
        known = self._members.get(report.replica)
        if not (known and known.report.leaving):
            metrics = report.metrics or (known.metrics if known else {})
            self._members[report.replica] = Member(report, time.monotonic(), metrics)

    @property
    def members(self) -> dict[str, Member]:
        self._members = {name: member for name, member in self._members.items() if member.silence < FORGOTTEN_SECONDS}
        return self._members

    @property
    def serving(self) -> dict[str, Report]:
        return {
            name: member.report for name, member in self.members.items() if member.report.ready and not member.is_stale
        }

    @property
    def lost(self) -> frozenset[str]:
        return frozenset(name for name, member in self.members.items() if member.has_failed)

    def any_serving(self) -> Report:
        if not (serving := self.serving):
            raise Refusal("No replica is serving yet. Try again when `adaptive status` shows one.")
        return next(iter(serving.values()))

    def engine(self) -> EngineIdentity:
        if (engine := self.any_serving().engine) is None:
            raise Refusal("This server runs without adaptive verification, so it has no policy, head or profile.")
        return engine
