"""The controller without Ray or HTTP: it hears replicas, advances the rollout, and tells each what to run."""

import asyncio
import contextlib
import dataclasses
import logging
import time
import uuid
from collections.abc import Callable
from typing import Any

from adaptive.artifacts.samples import Samples
from adaptive.errors import Refusal
from adaptive.rollout import commands, machine
from adaptive.rollout.ledger import Ledger
from adaptive.rollout.messages import Assignment, Report
from adaptive.rollout.roster import Roster
from adaptive.rollout.state import Author, State
from adaptive.rollout.store import StoreError

logger = logging.getLogger("ray.serve")

TICK_SECONDS = 1.0
LEASE_SECONDS, RENEW_SECONDS = 10, 3
SETTLE_SECONDS = 3  # After a start, until every replica has had time to report.
ANSWER_SECONDS = 20
SAMPLE_CHUNK_BYTES = 16 << 20


class Control:
    def __init__(self, ledger: Ledger, cluster: str) -> None:
        """`cluster` names the lease's holder, so a restarted controller has its own lease back at once."""
        self.ledger, self._cluster = ledger, cluster
        self.roster = Roster()
        self.store_error: str | None = None
        self.is_leader = self._has_rival = False
        self._started, self._renewed = time.monotonic(), float("-inf")
        self._borrowed: tuple[str, str, float] | None = None  # Who, the policy, and until when.
        self._sampler = "", 0.0  # Who, and until when.
        self._questions: dict[str, tuple[str, str, tuple[Any, ...], asyncio.Future[Any]]] = {}
        self._store_lock, self._news, self._work = asyncio.Lock(), asyncio.Event(), asyncio.Event()

    def _announce(self) -> None:
        news, self._news = self._news, asyncio.Event()
        news.set()

    async def in_store[Result](self, call: Callable[[], Result]) -> Result:
        async with self._store_lock:
            before = self.ledger.state
            try:
                return await asyncio.to_thread(call)
            finally:
                if self.ledger.state is not before:
                    self._announce()
                    self._work.set()

    async def run(self) -> None:
        while True:
            self._work.clear()
            try:
                await self.tick()
            except Exception:
                logger.exception("The controller's step failed, and will be tried again.")
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._work.wait(), TICK_SECONDS)

    async def tick(self) -> None:
        replicas = {name: report for name, report in self.roster.serving.items() if report.engine}
        lost = self.roster.lost

        def advance() -> None:
            self.ledger.refresh()
            if time.monotonic() - self._renewed > RENEW_SECONDS:
                self._renew()
            if self.is_leader and time.monotonic() - self._started > SETTLE_SECONDS:
                seen = machine.Observation(time.time(), replicas, lost, self._has_rival)
                self.ledger.change(lambda state: machine.step(state, seen))

        try:
            await self.in_store(advance)
            self.store_error = None
        except StoreError as error:
            self.store_error = str(error)

    def _renew(self) -> None:
        store, asked = self.ledger.store, time.monotonic()
        self.is_leader = False
        self.is_leader = store.acquire("leader", self._cluster, LEASE_SECONDS)
        if not self.is_leader:
            store.acquire("standby", self._cluster, LEASE_SECONDS)  # So that the leader knows of us.
        self._has_rival = store.holder("standby") not in (None, self._cluster)
        self._renewed = asked

    @property
    def state(self) -> State:
        """As last read, so it is there while the store is away."""
        if self.ledger.state is None:
            raise StoreError(self.store_error or "The controller has not read its store yet. Try again.")
        return self.ledger.state

    @property
    def borrowed_policy(self) -> str | None:
        return self._borrowed[1] if self._borrowed and time.monotonic() < self._borrowed[2] else None

    def assignment(self, replica: str) -> Assignment | None:
        if self.ledger.state is None:
            return None
        assignment = machine.assignment(self.state, replica)
        if self.store_error:  # Nothing could act on a trial's result, so none runs.
            assignment = dataclasses.replace(assignment, candidate=None, trial_id=None)
        revision = assignment.revision
        if (policy := self.borrowed_policy) and not self.state.active:
            revision = revision.model_copy(update={"policy": policy})
        questions = {key: (topic, args) for key, (to, topic, args, _) in self._questions.items() if to == replica}
        return dataclasses.replace(assignment, revision=revision, questions=questions)

    async def sync(self, report: Report, known: Assignment | None, wait_seconds: float) -> Assignment | None:
        """Takes a report, and answers as soon as the assignment differs from `known`, or after the wait."""
        self.roster.hear(report)
        for key, answer in report.answers.items():
            if question := self._questions.pop(key, None):
                question[3].set_result(answer)
        if self.ledger.state and self.state.active:
            self._work.set()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(wait_seconds):
                while (assignment := self.assignment(report.replica)) is None or (
                    not assignment.questions and known and assignment == dataclasses.replace(known, questions={})
                ):
                    await self._news.wait()
        return self.assignment(report.replica)

    async def ask(self, replica: str, topic: str, *args: Any) -> Any:
        key, answer = uuid.uuid4().hex, asyncio.get_running_loop().create_future()
        self._questions[key] = replica, topic, args, answer
        self._announce()
        try:
            return await asyncio.wait_for(asyncio.shield(answer), ANSWER_SECONDS)
        except TimeoutError:
            raise Refusal(f"Replica {replica} did not answer in {ANSWER_SECONDS} s.") from None
        finally:
            self._questions.pop(key, None)

    async def ask_all(self, topic: str, *args: Any) -> dict[str, Any]:
        self.roster.any_serving()
        names = list(self.roster.serving)
        return dict(zip(names, await asyncio.gather(*(self.ask(name, topic, *args) for name in names)), strict=True))

    def check_policy(self, policy: str) -> None:
        positions = self.roster.engine().positions
        if policy.startswith("fixed:") and int(policy.removeprefix("fixed:")) > positions:
            raise Refusal(f"The drafter proposes {positions} tokens, so {policy} is too many.")

    def borrow(self, who: str, policy: str | None, seconds: float) -> None:
        """For benchmarks: a policy that is never stored, and lapses unless it is renewed. None gives it back."""
        if self.borrowed_policy and self._borrowed and self._borrowed[0] != who:
            raise Refusal("Another benchmark is running on this server.")
        if policy:
            self.check_policy(policy)
            if rollout := self.state.active:
                raise Refusal(f"Rollout {rollout.id} is running. Benchmark when it has ended.")
        self._borrowed = (who, policy, time.monotonic() + seconds) if policy else None
        self._announce()

    async def sample(self, who: str, seconds: float, whole_blocks: bool) -> Samples:
        """The fleet's samples since the last call. With no seconds, sampling ends and the rest are deleted."""
        engine = self.roster.engine()
        width, (sampler, until) = engine.head_shape().width, self._sampler
        if sampler != who and time.monotonic() < until:
            raise Refusal("Another fit or evaluation is sampling this server.")
        if whole_blocks or (self._borrowed and self._borrowed[0] == who):
            self.borrow(who, f"fixed:{engine.positions}" if seconds else None, seconds)
        self._sampler = who, time.monotonic() + seconds
        max_bytes = SAMPLE_CHUNK_BYTES // len(self.roster.serving)
        taken = await self.ask_all("engine", "adaptive_sample", seconds, whole_blocks, max_bytes)
        return Samples.from_workers({replica: by_rank[0] for replica, by_rank in taken.items()}, width)

    async def start(self, author: Author, request: commands.Start) -> None:
        engine = self.roster.engine()
        if self.borrowed_policy:
            raise Refusal("A benchmark is running on this server. Start the rollout when it has ended.")
        if request.policy:
            self.check_policy(request.policy)

        def start(state: State) -> None:
            candidate = request.candidate(state)
            for artifact in state.artifacts:
                if artifact.digest in candidate.artifacts:
                    engine.check(artifact.kind, artifact.fingerprint)
            commands.start(state, author, request)

        await self.in_store(lambda: self.ledger.edit(start))
