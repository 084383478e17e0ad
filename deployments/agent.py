"""A replica's side of the control plane: it pulls its assignment and pushes its telemetry."""

import asyncio
import contextlib
import dataclasses
import logging
import time
import uuid
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Protocol

from adaptive.artifacts.fingerprint import EngineIdentity, Kind
from adaptive.artifacts.head import Head
from adaptive.artifacts.profile import read_profile
from adaptive.errors import Refusal
from adaptive.metrics import replica_metrics
from adaptive.metrics.journal import Steps
from adaptive.metrics.tally import Tally
from adaptive.metrics.tracer import Tracer
from adaptive.rollout.messages import Assignment, Report
from adaptive.rollout.pairing import Pairing
from adaptive.rollout.revision import Revision
from deployments.gate import Traffic

if TYPE_CHECKING:
    from adaptive.engine.server import Engine

logger = logging.getLogger("ray.serve")

PERIOD_SECONDS = 1.0
METRICS_SECONDS = 4.0  # Rendering takes milliseconds from the loop that streams tokens.
START_SECONDS = 30.0  # The longest that a new replica waits for the controller.
TRIAL_LEASE_SECONDS = 10.0
SLOW_ANSWER_SECONDS = 5.0  # An engine answers between two steps, so one that takes longer may be stalled.


class ControllerLink(Protocol):
    async def sync(self, report: Report, known: Assignment | None, wait_seconds: float) -> Assignment | None: ...

    async def artifact(self, digest: str) -> bytes: ...


class Agent:
    def __init__(
        self, name: str, engine: Engine, identity: EngineIdentity | None, link: ControllerLink, traffic: Traffic
    ) -> None:
        self._name, self._engine, self._identity, self._link, self._traffic = name, engine, identity, link, traffic
        self._tally = Tally(identity.positions, identity.graph_limit) if identity else None
        self._tracer = Tracer()
        self._assignment: Assignment | None = None
        self._running: Revision | None = None
        self._staged: set[str] = set()
        self._refusals: dict[str, str] = {}
        self._trial: tuple[str, str, Pairing] | None = None  # Its id, this run's name, and its pairs.
        self._answers: dict[str, Any] = {}
        self._ready = False
        self._heard = self._drained = self._rendered = float("-inf")
        self._asked_engine: float | None = None
        self._topics: dict[str, Callable[..., Awaitable[Any]]] = {
            "counts": self._counts,
            "trace": self._trace,
            "engine": self._call,
        }

    @property
    def stalled_seconds(self) -> float:
        waited = 0.0 if self._asked_engine is None else time.monotonic() - self._asked_engine
        return waited if waited > SLOW_ANSWER_SECONDS else 0.0

    async def start(self, configured: Revision) -> None:
        """Returns once the replica runs the fleet's revision or, failing that, the config's."""
        deadline = time.monotonic() + START_SECONDS
        while self._identity and not (self._running or self._refusals) and time.monotonic() < deadline:
            await self._exchange(PERIOD_SECONDS, self._report())
            await self._follow()
        if self._identity and not self._running:
            logger.warning("Serving the config's revision: the fleet's is not to be had, or does not fit this model.")
            await self._run([configured], None)
        self._ready = True
        await self._exchange(0, self._report())
        self._task = asyncio.create_task(self._loop())

    async def stop(self, is_dead: bool = False) -> None:
        self._task.cancel()
        with contextlib.suppress(Exception):
            goodbye = dataclasses.replace(self._report(), leaving=True, is_dead=is_dead)
            await asyncio.wait_for(self._link.sync(goodbye, None, 0), PERIOD_SECONDS)

    async def _loop(self) -> None:
        while True:
            work = asyncio.create_task(self._follow())
            # A stalled engine must not silence the replica: the controller needs to hear of it.
            while not (await asyncio.wait([work], timeout=PERIOD_SECONDS))[0]:
                await self._exchange(0, self._report())
            await self._exchange(PERIOD_SECONDS if work.result() is self._assignment else 0, self._report())

    async def _exchange(self, wait_seconds: float, report: Report) -> None:
        try:
            sync = self._link.sync(report, self._assignment, wait_seconds)
            assignment = await asyncio.wait_for(sync, wait_seconds + 2 * PERIOD_SECONDS)
        except Exception as error:
            logger.debug("No word from the controller: %r", error)
            self._rendered = float("-inf")  # It may come back knowing nothing.
            await asyncio.sleep(PERIOD_SECONDS / 2)
            return
        self._answers = {key: answer for key, answer in self._answers.items() if key not in report.answers}
        if assignment:
            self._assignment, self._heard = assignment, time.monotonic()

    async def _follow(self) -> Assignment | None:
        """Returns the assignment that it followed."""
        assignment = self._assignment
        try:
            changed = assignment is not None and self._identity is not None and await self._apply(assignment)
            # A change is reported first, since each call to the engine waits for a step.
            if self._ready and not changed and time.monotonic() - self._drained > PERIOD_SECONDS / 2:
                await self._drain()
            while assignment and assignment.questions:
                key, (topic, args) = assignment.questions.popitem()
                self._answers[key] = await self._topics[topic](*args)
        except Exception:
            logger.exception("The replica could not follow its assignment, and will try again.")
            await asyncio.sleep(PERIOD_SECONDS)
        return assignment

    async def _call(self, method: str, *args: Any) -> list[Any]:
        self._asked_engine = time.monotonic()
        try:
            return await self._engine.call(method, *args)
        finally:
            self._asked_engine = None

    async def _apply(self, assignment: Assignment) -> bool:
        self._refusals = {digest: why for digest, why in self._refusals.items() if digest in assignment.stage}
        missing = assignment.stage.keys() - self._staged - self._refusals.keys()
        for digest in missing:
            await self._stage(assignment.stage[digest], digest)
        trial_id = assignment.trial_id if self._is_in_touch else None
        revisions = [assignment.revision, *([assignment.candidate] if trial_id and assignment.candidate else [])]
        is_current = self._running == assignment.revision and trial_id == (self._trial[0] if self._trial else None)
        if is_current or not all(revision.artifacts.keys() <= self._staged for revision in revisions):
            return bool(missing)
        if trial_id:
            await self._drain()  # What is left of an earlier trial's windows must not count in this one.
        self._staged &= assignment.stage.keys()
        await self._run(revisions, trial_id)
        return True

    @property
    def _is_in_touch(self) -> bool:
        return time.monotonic() - self._heard < TRIAL_LEASE_SECONDS / 2

    async def _stage(self, kind: Kind, digest: str) -> None:
        assert self._identity
        content = await asyncio.wait_for(self._link.artifact(digest), 5 * PERIOD_SECONDS)
        try:
            (Head.read(content) if kind == "head" else read_profile(content)).bound_to(self._identity)
            replies = await self._call("adaptive_stage", kind, digest, content)
            for rank, reason in enumerate(replies):
                if reason is not None:
                    raise Refusal(f"Rank {rank}: {reason}")
        except Refusal as refusal:
            self._refusals[digest] = str(refusal)
        else:
            self._staged.add(digest)

    async def _run(self, revisions: list[Revision], trial_id: str | None) -> None:
        arms = [revision.model_dump() for revision in revisions]
        await self._call("adaptive_run", arms, sorted(self._staged), TRIAL_LEASE_SECONDS)
        self._running = revisions[0]
        self._trial = (trial_id, f"{trial_id}/{uuid.uuid4().hex[:8]}", Pairing()) if trial_id else None

    async def _drain(self) -> None:
        self._drained = time.monotonic()
        if not (self._identity and self._tally):
            await self._call("check_health")  # For the watchdog.
            return
        drained, *_ = await self._call("adaptive_drain", TRIAL_LEASE_SECONDS * self._is_in_touch)
        steps = Steps.unpack(drained, self._identity.positions)
        self._tally.add(steps, drained["calibration"], drained["faults"])
        self._tracer.add(steps)
        self._traffic.limit_streams(drained["max_streams"])
        if self._trial:
            self._trial[2].add(steps.steps)
            if not drained["in_trial"]:
                self._trial = None

    async def _counts(self) -> dict[str, list[float]]:
        await self._drain()
        counts = replica_metrics.token_counts(replica_metrics.vllm_metrics())
        if self._tally:  # Blocks may be short. vLLM's own count includes the placeholders of skipped ones.
            return {**counts, "blocks": [float(self._tally.totals["drafted"][0])]}
        return {**counts, "blocks": [sum(counts["drafted_tokens"]) / max(1, len(counts["position_accepted_tokens"]))]}

    async def _trace(self, seconds: float) -> list[dict[str, Any]]:
        await self._drain()
        return self._tracer.restart(seconds)

    def _report(self) -> Report:
        metrics = None
        if self._ready and time.monotonic() - self._rendered > METRICS_SECONDS:
            metrics = replica_metrics.render(self._name, self._tally, self._traffic.failed)
            self._rendered = time.monotonic()
        return Report(
            replica=self._name,
            engine=self._identity,
            running=self._running,
            ready=self._ready,
            is_dead=not self._engine.is_alive,
            staged=frozenset(self._staged),
            refusals=dict(self._refusals),
            trial_run=self._trial[1] if self._trial else None,
            pairs=tuple(self._trial[2].pairs) if self._trial else (),
            faults=self._traffic.failed + (self._tally.faults.get("exception", 0) if self._tally else 0),
            stalled_seconds=self.stalled_seconds,
            recent=self._tally.recent() if self._tally else {},
            metrics=metrics,
            answers=dict(self._answers),
        )
