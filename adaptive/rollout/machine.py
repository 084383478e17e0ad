"""The rollout's state machine: validate, trial, promote, watch. Pure functions; the controller does the I/O."""

from dataclasses import dataclass, field

from adaptive.rollout.messages import Assignment, Report
from adaptive.rollout.state import Author, Phase, Rollout, State
from adaptive.rollout.trial import MAX_PAIRS, judge

STALL_SECONDS = 20  # Without an answer from an engine.
STAGE_SECONDS = 120  # For a replica to stage or take a revision.
IDLE_TRIAL_SECONDS = 60  # With no traffic.


@dataclass(frozen=True)
class Observation:
    now: float
    replicas: dict[str, Report]  # Those that are serving and reporting.
    lost: frozenset[str] = field(default_factory=frozenset)  # Died, or fell silent without saying goodbye.
    frozen: bool = False

    def says(self, why: str) -> Author:
        return Author("controller", self.now, why)


def assignment(state: State, replica: str) -> Assignment:
    rollout, stage = state.active, state.artifacts_in_use
    if rollout is None:
        return Assignment(state.stable, stage=stage)
    is_promoting = rollout.phase == Phase.PROMOTING
    if rollout.phase == Phase.WATCHING or (is_promoting and (rollout.immediate or replica in rollout.promoted)):
        return Assignment(rollout.candidate, stage=stage)
    if rollout.phase == Phase.TRIAL and replica == rollout.canary and not (rollout.paused or rollout.frozen):
        return Assignment(rollout.baseline, rollout.candidate, rollout.trial_id, stage)
    return Assignment(rollout.baseline, stage=stage)


def step(state: State, seen: Observation) -> State:
    """At most one change of phase."""
    if state.active is None:
        return state
    state = state.model_copy(deep=True)
    rollout = state.active
    assert rollout
    if refusal := _refusal(rollout, seen):
        state.enter(Phase.FAILED if rollout.phase == Phase.VALIDATING else Phase.UNDONE, seen.says(refusal))
    elif harm := _harm(rollout, seen):
        state.enter(Phase.UNDONE, seen.says(harm))
    elif rollout.phase == Phase.TRIAL and seen.frozen != rollout.frozen:
        rollout.frozen, rollout.since = seen.frozen, seen.now
        state.record(seen.says("two clusters share the store"), "frozen" if seen.frozen else "thawed", rollout)
    elif not rollout.paused and rollout.phase in _PHASES:
        _PHASES[rollout.phase](state, rollout, seen)
    return state


def _refusal(rollout: Rollout, seen: Observation) -> str | None:
    for name, report in seen.replicas.items():
        for digest in rollout.candidate.artifacts.keys() & report.refusals.keys():
            return f"replica {name} refused it: {report.refusals[digest]}"
    return None


def _harm(rollout: Rollout, seen: Observation) -> str | None:
    for name, faults in rollout.faults_before.items():
        if name in seen.lost:
            return f"replica {name} was lost after it got the candidate"
        if report := seen.replicas.get(name):
            if report.faults > faults:
                return f"replica {name} had {report.faults - faults} error(s) after it got the candidate"
            if report.stalled_seconds > STALL_SECONDS:
                return f"replica {name} stalled after it got the candidate"
    return None


def _validate(state: State, rollout: Rollout, seen: Observation) -> None:
    needed = rollout.candidate.artifacts.keys()
    waiting = [name for name, report in seen.replicas.items() if not needed <= report.staged]
    if seen.replicas and not waiting:
        why = f"{len(seen.replicas)} replica(s) staged it on every rank"
        state.enter(Phase.PROMOTING if rollout.immediate else Phase.TRIAL, seen.says(why))
    elif seen.now - rollout.since > STAGE_SECONDS:
        state.enter(Phase.FAILED, seen.says(f"not staged in time by {', '.join(waiting) or 'any replica'}"))


def _try(state: State, rollout: Rollout, seen: Observation) -> None:
    if rollout.frozen:
        return
    if rollout.canary not in seen.replicas and seen.replicas:
        rollout.canary = max(sorted(seen.replicas), key=lambda name: seen.replicas[name].recent.get("requests") or 0)
        rollout.faults_before[rollout.canary] = seen.replicas[rollout.canary].faults
    for report in seen.replicas.values():
        if report.trial_run and report.pairs and report.trial_run.startswith(rollout.trial_id + "/"):
            rollout.pairs[report.trial_run] = list(report.pairs)

    pairs, elapsed = [pair for run in rollout.pairs.values() for pair in run][:MAX_PAIRS], seen.now - rollout.since
    is_idle = not pairs and not any(report.recent.get("requests") for report in seen.replicas.values())
    is_over = len(pairs) == MAX_PAIRS or elapsed > rollout.trial_seconds or (is_idle and elapsed > IDLE_TRIAL_SECONDS)
    only_head_differs = rollout.candidate.model_copy(update={"head": rollout.baseline.head}) == rollout.baseline
    verdict = rollout.verdict = judge(pairs, is_over, only_head_differs)
    if verdict.outcome != "inconclusive" or is_over:
        following = {"worse": Phase.UNDONE, "inconclusive": Phase.INCONCLUSIVE}.get(verdict.outcome, Phase.PROMOTING)
        state.enter(following, seen.says(str(verdict)))


def _promote(state: State, rollout: Rollout, seen: Observation) -> None:
    behind = sorted(name for name, report in seen.replicas.items() if report.running != rollout.candidate)
    if seen.replicas and not behind:
        why = f"{len(seen.replicas)} replica(s) run it"
        state.enter(Phase.DONE if rollout.immediate else Phase.WATCHING, seen.says(why))
    elif behind and not rollout.immediate and not set(behind) & set(rollout.promoted):
        rollout.promoted.append(behind[0])
        rollout.faults_before.setdefault(behind[0], seen.replicas[behind[0]].faults)
        rollout.since = seen.now
    elif behind and seen.now - rollout.since > STAGE_SECONDS:
        state.enter(Phase.UNDONE, seen.says(f"not taken in time by {', '.join(behind)}"))


def _watch(state: State, rollout: Rollout, seen: Observation) -> None:
    for name, report in seen.replicas.items():
        rollout.faults_before.setdefault(name, report.faults)
    is_quiet = all(not report.stalled_seconds for report in seen.replicas.values())
    if seen.replicas and is_quiet and seen.now - rollout.since >= rollout.watch_seconds:
        state.enter(Phase.DONE, seen.says(f"no error or stall in {rollout.watch_seconds:g} s"))


_PHASES = {Phase.VALIDATING: _validate, Phase.TRIAL: _try, Phase.PROMOTING: _promote, Phase.WATCHING: _watch}
