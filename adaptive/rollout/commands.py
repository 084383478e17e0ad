"""What an operator can do to the state. Each edits the copy that it is given; done twice, it changes nothing more."""

from typing import Annotated

from pydantic import Field

from adaptive.artifacts.fingerprint import Kind
from adaptive.artifacts.names import check_name
from adaptive.errors import Refusal
from adaptive.policy_name import PolicyName
from adaptive.rollout.revision import Revision
from adaptive.rollout.state import Artifact, Author, Phase, Rollout, State
from adaptive.yamlfile import Section

MAX_ARTIFACTS = 200
Seconds = Annotated[float, Field(ge=0, le=7 * 86400)]


class Start(Section):
    """What is left out stays as it is."""

    policy: PolicyName | None = None
    head: Annotated[str, Field(max_length=64)] | None = None
    profile: Annotated[str, Field(max_length=64)] | None = None
    now: bool = False
    trial_seconds: Seconds = 900
    watch_seconds: Seconds = 30

    def candidate(self, state: State) -> Revision:
        return Revision(
            policy=self.policy or state.stable.policy,
            head=state.stable.head if self.head is None else state.digest_of("head", self.head),
            cost=state.stable.cost if self.profile is None else state.digest_of("profile", self.profile),
        )


def start(state: State, author: Author, request: Start) -> None:
    candidate = request.candidate(state)
    if (running := state.active) and (running.candidate, running.immediate) != (candidate, request.now):
        raise Refusal(f"Rollout {running.id} is in its {running.phase} phase. Wait for it, or promote or abort it.")
    if running or candidate == state.stable:
        return
    state.rollout = Rollout(
        id=state.rollout.id + 1 if state.rollout else 1,
        baseline=state.stable,
        candidate=candidate,
        immediate=request.now,
        trial_seconds=request.trial_seconds,
        watch_seconds=request.watch_seconds,
        since=author.when,
    )
    state.record(author, f"started: {state.describe(candidate)}" + ", with no trial" * request.now, state.rollout)


def _running(state: State) -> Rollout:
    if state.active is None:
        raise Refusal("No rollout is running.")
    return state.active


def pause(state: State, author: Author) -> None:
    if not (rollout := _running(state)).paused:
        rollout.paused = True
        state.record(author, "paused", rollout)


def resume(state: State, author: Author) -> None:
    """After an inconclusive trial, tries afresh."""
    rollout = _running(state)
    if rollout.phase == Phase.INCONCLUSIVE:
        rollout.attempt, rollout.verdict = rollout.attempt + 1, None
        state.enter(Phase.TRIAL, author)
    elif rollout.paused:
        rollout.paused, rollout.since = False, author.when
        state.record(author, "resumed", rollout)


def promote(state: State, author: Author) -> None:
    """Skips what is left of the trial, never the validation."""
    if state.rollout and state.rollout.phase == Phase.DONE:
        return
    rollout = _running(state)
    if rollout.phase == Phase.VALIDATING:
        raise Refusal("The candidate is still being validated. Promote it once that is done.")
    if rollout.phase in (Phase.TRIAL, Phase.INCONCLUSIVE):
        state.enter(Phase.PROMOTING, author)
    else:
        resume(state, author)


def abort(state: State, author: Author) -> None:
    if state.rollout and state.rollout.phase == Phase.DONE:
        raise Refusal(f"Rollout {state.rollout.id} is done. Use `undo` to go back.")
    undo(state, author)


def undo(state: State, author: Author) -> None:
    """Back to the last rollout's baseline. Never further: the controller may just have undone it."""
    if state.rollout and state.rollout.phase not in (Phase.UNDONE, Phase.FAILED):
        state.enter(Phase.UNDONE, author)


VERBS = {command.__name__: command for command in (pause, resume, promote, abort, undo)}


def add_artifact(state: State, author: Author, artifact: Artifact) -> None:
    kind, name = artifact.kind, artifact.name
    check_name(kind, name)
    if existing := state.find(kind, name):
        if existing.digest != artifact.digest:
            raise Refusal(f"Another {kind} is already named {name}. Artifacts never change: choose a new name.")
        return
    if len(state.artifacts) >= MAX_ARTIFACTS:
        raise Refusal(f"The store holds its limit of {MAX_ARTIFACTS} artifacts. Remove one.")
    state.artifacts.append(artifact)
    state.record(author, f"added {kind} {name} ({artifact.digest[:12]})")


def remove_artifact(state: State, author: Author, kind: Kind, name: str) -> None:
    if (artifact := state.find(kind, name)) is None:
        return
    has_other_name = sum(other.digest == artifact.digest for other in state.artifacts) > 1
    if artifact.digest in state.artifacts_in_use and not has_other_name:
        raise Refusal(f"The {kind} {name} is in use, or `undo` would need it.")
    state.artifacts.remove(artifact)
    state.record(author, f"removed {kind} {name} ({artifact.digest[:12]})")
