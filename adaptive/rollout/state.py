"""The one document that the store holds. Later releases must read it, so a change here needs a new format version."""

from enum import StrEnum
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

from adaptive.artifacts.fingerprint import Fingerprint, Kind
from adaptive.artifacts.names import BUILT_IN_NAMES
from adaptive.errors import Refusal
from adaptive.rollout.revision import Revision
from adaptive.rollout.trial import Pair, Verdict


class Phase(StrEnum):
    VALIDATING = "validating"
    TRIAL = "trial"
    INCONCLUSIVE = "inconclusive"  # Waits for the operator.
    PROMOTING = "promoting"
    WATCHING = "watching"
    DONE = "done"
    UNDONE = "undone"
    FAILED = "failed"


class Author(NamedTuple):
    who: str
    when: float
    why: str = ""


class Event(BaseModel):
    when: float  # Unix time.
    who: str
    what: str
    why: str
    rollout: int | None = None


class Artifact(BaseModel):
    kind: Kind
    name: str
    digest: str
    size: int
    fingerprint: Fingerprint
    added: float


class Rollout(BaseModel):
    id: int
    baseline: Revision
    candidate: Revision
    immediate: bool
    trial_seconds: float
    watch_seconds: float
    phase: Phase = Phase.VALIDATING
    since: float
    message: str = ""
    paused: bool = False
    frozen: bool = False  # While two clusters share the store.
    attempt: int = 0
    canary: str | None = None
    promoted: list[str] = Field(default_factory=list)
    faults_before: dict[str, int] = Field(default_factory=dict)  # Of each replica, when it first got the candidate.
    pairs: dict[str, list[Pair]] = Field(default_factory=dict)  # By the run of the trial that gave them.
    verdict: Verdict | None = None

    @property
    def is_active(self) -> bool:
        return self.phase not in (Phase.DONE, Phase.UNDONE, Phase.FAILED)

    @property
    def trial_id(self) -> str:
        return f"{self.id}.{self.attempt}"


class State(BaseModel):
    format_version: Literal[1] = 1
    stable: Revision
    rollout: Rollout | None = None
    artifacts: list[Artifact] = Field(default_factory=list)
    history: list[Event] = Field(default_factory=list)
    older_history: list[str] = Field(default_factory=list)  # Digests of blobs of events, oldest first.

    @property
    def active(self) -> Rollout | None:
        return self.rollout if self.rollout and self.rollout.is_active else None

    @property
    def artifacts_in_use(self) -> dict[str, Kind]:
        """With those that `undo` would need."""
        used = dict(self.stable.artifacts)
        if self.rollout and (self.rollout.is_active or self.rollout.phase == Phase.DONE):
            used |= self.rollout.baseline.artifacts | self.rollout.candidate.artifacts
        return used

    def find(self, kind: Kind, name: str) -> Artifact | None:
        return next((artifact for artifact in self.artifacts if (artifact.kind, artifact.name) == (kind, name)), None)

    def digest_of(self, kind: Kind, name: str) -> str:
        if artifact := self.find(kind, name):
            return artifact.digest
        if name != BUILT_IN_NAMES[kind]:
            known = [BUILT_IN_NAMES[kind], *(artifact.name for artifact in self.artifacts if artifact.kind == kind)]
            raise Refusal(f"There is no {kind} named {name!r}. There are: {', '.join(known)}.")
        return name

    def describe(self, revision: Revision) -> str:
        names = {artifact.digest: artifact.name for artifact in reversed(self.artifacts)}
        head, cost = (names.get(digest, digest[:12]) for digest in (revision.head, revision.cost))
        return f"policy {revision.policy}, head {head}, profile {cost}"

    def record(self, author: Author, what: str, rollout: Rollout | None = None) -> None:
        event = Event(
            when=author.when, who=author.who, what=what, why=author.why, rollout=rollout.id if rollout else None
        )
        self.history.append(event)

    def enter(self, phase: Phase, author: Author) -> None:
        rollout = self.rollout
        assert rollout
        rollout.phase, rollout.since, rollout.message, rollout.paused = phase, author.when, author.why, False
        if phase != Phase.TRIAL:
            rollout.canary, rollout.pairs = None, {}
        if not rollout.is_active:
            self.stable = rollout.candidate if phase == Phase.DONE else rollout.baseline
            rollout.promoted, rollout.faults_before = [], {}
        self.record(author, phase.value, rollout)
