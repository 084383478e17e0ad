"""What a replica and the controller tell each other."""

from dataclasses import dataclass, field
from typing import Any

from adaptive.artifacts.fingerprint import EngineIdentity, Kind
from adaptive.rollout.revision import Revision
from adaptive.rollout.trial import Pair


@dataclass(frozen=True)
class Assignment:
    revision: Revision
    candidate: Revision | None = None  # To be tried against `revision`.
    trial_id: str | None = None
    stage: dict[str, Kind] = field(default_factory=dict)  # Artifacts to hold ready, by digest.
    questions: dict[str, tuple[str, tuple[Any, ...]]] = field(default_factory=dict)  # By id: a topic and arguments.


@dataclass(frozen=True)
class Report:
    replica: str
    engine: EngineIdentity | None = None  # None where adaptive verification is off.
    running: Revision | None = None
    ready: bool = True
    leaving: bool = False
    is_dead: bool = False  # Its engine is.
    staged: frozenset[str] = frozenset()
    refusals: dict[str, str] = field(default_factory=dict)  # By digest.
    trial_run: str | None = None  # The trial's id, a slash, and a name for this run of it.
    pairs: tuple[Pair, ...] = ()  # All of that run's, so a lost report loses nothing.
    faults: int = 0  # Exceptions in our hooks and failed requests, since the replica started.
    stalled_seconds: float = 0.0
    recent: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, tuple[bytes, bytes]] | None = None  # By family: its header and samples. None if unchanged.
    answers: dict[str, Any] = field(default_factory=dict)
