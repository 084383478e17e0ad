"""Streams requests to an OpenAI server, and counts what comes back within one window."""

import asyncio
import contextlib
import itertools
import json
import random
import time
import uuid
from collections.abc import AsyncIterator, Coroutine
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

import aiohttp

from adaptive.bench.prompts import Messages
from adaptive.bench.report import Sample
from adaptive.errors import Refusal

RAMP_SECONDS = 120  # The longest wait for every stream's first token.
SLOWEST_ARM = 5  # Times the first arm's time.


@dataclass(frozen=True)
class Workload:
    prompts: list[Messages]
    max_tokens: int = 256
    options: dict[str, Any] = field(default_factory=lambda: {"temperature": 0})
    api_key: str = ""


class Load:
    """With the same seed, the same requests in the same order."""

    def __init__(self, url: str, workload: Workload, seed: int) -> None:
        self._url, self._workload, self._random = url, workload, random.Random(seed)
        self._prompts = itertools.cycle(self._random.sample(workload.prompts, len(workload.prompts)))
        self._tasks: set[asyncio.Task[None]] = set()
        self._sample, self._goal = Sample(), float("inf")
        self._progress = asyncio.Event()
        self._failure: BaseException | None = None
        self.tokens = self.prompt_tokens = self.requests = 0  # Since the start.

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        def finished(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and task.exception():
                self._failure = task.exception()
                self._progress.set()

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(finished)

    async def _request(self, messages: Messages, max_tokens: int, may_be_cached: bool = False) -> None:
        request = {
            "messages": messages,
            "max_tokens": max_tokens,
            **self._workload.options,
            "stream": True,
            "stream_options": {"include_usage": True, "continuous_usage_stats": True},
            # Or each arm would find the prompts that the one before it had cached.
            **({} if may_be_cached else {"cache_salt": uuid.uuid4().hex}),
        }
        last, received = time.perf_counter(), 0
        async with self._session.post(f"{self._url}/v1/chat/completions", json=request) as response:
            if response.status != HTTPStatus.OK:
                cause = "this load overflows its queue" if response.status == 503 else (await response.text())[:300]
                raise Refusal(f"{self._url} answered {response.status}: {cause}")
            async for line in response.content:
                if not line.startswith(b"data: {"):
                    continue
                if "error" in (chunk := json.loads(line[6:])):
                    raise Refusal(f"A stream from {self._url} failed: {chunk['error']}")
                if new := chunk["usage"]["completion_tokens"] - received:
                    now = time.perf_counter()
                    self._count(new, now - last, None if received else chunk["usage"]["prompt_tokens"])
                    last, received = now, received + new

    def _count(self, tokens: int, waited: float, prompt_tokens: int | None) -> None:
        sample = self._sample
        sample.tokens += tokens
        self.tokens += tokens
        if prompt_tokens is None:
            sample.user_seconds += waited
            sample.user_tokens += tokens
        else:
            sample.first_token_seconds.append(waited)
            self.requests += 1
            self.prompt_tokens += prompt_tokens
        if prompt_tokens is not None or sample.tokens >= self._goal:
            self._progress.set()

    async def _stream_after_stream(self, first: Messages, first_length: int) -> None:
        await self._request(first, first_length, may_be_cached=True)
        while True:
            await self._request(next(self._prompts), self._workload.max_tokens)

    async def _start_streams(self, count: int) -> None:
        firsts = list(itertools.islice(self._prompts, count))
        # Into the cache first, so that the streams start together for every arm, not just for those after the first.
        for messages in firsts:
            self._spawn(self._request(messages, 1, may_be_cached=True))
        await self._until(lambda: self.requests >= count, RAMP_SECONDS)
        self.tokens = self.prompt_tokens = self.requests = 0
        # Of all lengths, as in a load that has run for long.
        for number, messages in enumerate(firsts, 1):
            self._spawn(self._stream_after_stream(messages, -(-self._workload.max_tokens * number // count)))
        await self._until(lambda: self.requests >= count, RAMP_SECONDS)

    async def _arrivals(self, rate: float) -> None:
        due = time.perf_counter()
        while True:
            self._spawn(self._request(next(self._prompts), self._workload.max_tokens))
            due += self._random.expovariate(rate)
            await asyncio.sleep(due - time.perf_counter())

    async def _until(self, condition: Any, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not (condition() or self._failure):
                    self._progress.clear()
                    await self._progress.wait()
        if isinstance(self._failure, aiohttp.ClientError):
            raise Refusal(f"The connection to {self._url} failed: {self._failure}")
        if self._failure:
            raise self._failure

    @contextlib.asynccontextmanager
    async def running(self, concurrency: int | None, rate: float | None, warm_seconds: float) -> AsyncIterator[None]:
        """Closed-loop at `concurrency`, or Poisson arrivals at `rate`. Enters once the load is steady."""
        key = self._workload.api_key
        async with aiohttp.ClientSession(
            headers={"Authorization": f"Bearer {key}"} if key else None,
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),
        ) as self._session:
            try:
                await self._start_streams(concurrency or 0)
                if rate:
                    self._spawn(self._arrivals(rate))
                await self._until(lambda: False, warm_seconds)
                yield
            finally:
                for task in (tasks := list(self._tasks)):
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

    async def measure(self, seconds: float, until_tokens: float | None = None) -> Sample:
        """For `seconds`, or until the load has made `until_tokens` in all."""
        sample = self._sample = Sample()
        began = time.perf_counter()
        self._goal = max(1, until_tokens - self.tokens) if until_tokens else float("inf")
        await self._until(lambda: sample.tokens >= self._goal, seconds * (SLOWEST_ARM if until_tokens else 1))
        sample.seconds, self._sample = time.perf_counter() - began, Sample()
        return sample
