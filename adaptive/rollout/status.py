"""The fleet at a glance, as the admin API gives it."""

from typing import Any, Self

from pydantic import BaseModel

from adaptive.artifacts.fingerprint import EngineIdentity
from adaptive.config import Config
from adaptive.rollout.control import Control
from adaptive.rollout.revision import Revision
from adaptive.rollout.state import Phase, State
from adaptive.rollout.trial import Verdict


class RevisionView(Revision):
    revision: str
    description: str

    @classmethod
    def of(cls, revision: Revision, state: State) -> Self:
        return cls(**revision.model_dump(), revision=revision.id, description=state.describe(revision))


class VerdictView(Verdict):
    summary: str


class ReplicaView(BaseModel):
    name: str
    state: str  # serving, starting, stalled or stale
    running: RevisionView | None
    desired: RevisionView | None
    in_trial: bool
    refusals: list[str]
    faults: int
    recent: dict[str, Any]


class RolloutView(BaseModel):
    id: int
    phase: Phase
    baseline: RevisionView
    candidate: RevisionView
    since: float
    message: str
    paused: bool
    frozen: bool
    canary: str | None
    verdict: VerdictView | None


class Status(BaseModel):
    model: str
    device: str
    engine: EngineIdentity | None
    stable: RevisionView
    rollout: RolloutView | None
    replicas: list[ReplicaView]
    converged: bool  # Every serving replica runs what it should.
    is_leader: bool
    store_error: str | None
    notes: list[str]


def _replicas(control: Control) -> list[ReplicaView]:
    views = []
    for name, member in sorted(control.roster.members.items()):
        report, assignment = member.report, control.assignment(name)
        condition = "starting" if not report.ready else "stalled" if report.stalled_seconds else "serving"
        views.append(
            ReplicaView(
                name=name,
                state="stale" if member.is_stale else condition,
                running=RevisionView.of(report.running, control.state) if report.running else None,
                desired=RevisionView.of(assignment.revision, control.state) if assignment and report.engine else None,
                in_trial=report.trial_run is not None,
                refusals=list(report.refusals.values()),
                faults=report.faults,
                recent=report.recent,
            )
        )
    return views


def status(control: Control, config: Config) -> Status:
    state, replicas = control.state, _replicas(control)
    live = [replica for replica in replicas if replica.state in ("serving", "stalled")]
    engine = next((report.engine for report in control.roster.serving.values()), None)
    notes = []
    if engine and state.stable.policy != config.policy:
        notes.append(f"The store's policy, {state.stable.policy}, is used; the config's, {config.policy}, is not.")
    if policy := control.borrowed_policy:
        notes.append(f"A benchmark has borrowed the fleet, to run {policy}.")
    if not control.is_leader and not control.store_error:
        notes.append("Another cluster holds the store's lease, and advances rollouts.")
    notes += sorted({f"A stored artifact is kept but not applied. {reason}" for r in live for reason in r.refusals})
    rollout = None
    if stored := state.rollout:
        revisions = {name: RevisionView.of(getattr(stored, name), state) for name in ("baseline", "candidate")}
        verdict = stored.verdict and VerdictView(**dict(stored.verdict), summary=str(stored.verdict))
        rollout = RolloutView(**{**dict(stored), **revisions, "verdict": verdict})
    wants_trial = bool(state.active and state.active.phase == Phase.TRIAL)
    return Status(
        model=config.model,
        device=config.device,
        engine=engine,
        stable=RevisionView.of(state.stable, state),
        rollout=rollout,
        replicas=replicas,
        converged=all(replica.running == replica.desired and (wants_trial or not replica.in_trial) for replica in live),
        is_leader=control.is_leader,
        store_error=control.store_error,
        notes=notes,
    )
