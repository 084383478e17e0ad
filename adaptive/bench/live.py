"""Measures arms against running servers. Arms take turns, on the same prompts, in a rotating order."""

import asyncio
import contextlib
import uuid
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from adaptive.bench.load import Load, Workload
from adaptive.bench.report import Report, Result, Sample
from adaptive.client import Client
from adaptive.errors import Refusal

LEASE_SECONDS = 10


@dataclass(frozen=True)
class Arm:
    name: str
    client: Client
    policy: str | None = None  # None: the server as it is.


@dataclass(frozen=True)
class Sweep:
    loads: list[float]
    is_open_loop: bool = False  # Loads are requests a second, not streams.
    rounds: int = 3
    seconds: float = 5


@contextlib.asynccontextmanager
async def borrowed(arm: Arm) -> AsyncIterator[None]:
    """The server's own policy returns when this ends, and by itself if this process is killed."""
    if arm.policy is None:
        yield
        return
    holder = uuid.uuid4().hex

    def lease(**params: Any) -> None:
        arm.client.request("PUT", "/benchmark/policy", {"holder": holder, **params})

    async def renew() -> None:
        while not ended.is_set():
            await asyncio.to_thread(lease, policy=arm.policy, seconds=LEASE_SECONDS)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), LEASE_SECONDS / 3)

    ended = asyncio.Event()
    lease(policy=arm.policy, seconds=LEASE_SECONDS)
    renewing = asyncio.create_task(renew())
    try:
        if not (await asyncio.to_thread(arm.client.wait, lambda status: status["converged"], 30))["converged"]:
            raise Refusal(f"Not every replica switched to {arm.policy}. See `adaptive status`.")
        yield
    finally:
        ended.set()
        await renewing
        lease()


async def _counts(client: Client) -> dict[str, dict[str, list[float]]]:
    return dict((await asyncio.to_thread(client.request, "GET", "/benchmark/counts")).json())


async def _measure(arm: Arm, load: Load, size: float, sweep: Sweep, until_tokens: float | None) -> Sample:
    pace = (None, size, sweep.seconds) if sweep.is_open_loop else (int(size), None, 0)
    async with borrowed(arm), load.running(*pace):
        before = asyncio.create_task(_counts(arm.client))
        sample = await load.measure(sweep.seconds, until_tokens)
        made, first, last = load.tokens, await before, await _counts(arm.client)
    load.tokens = made

    def added(name: str) -> list[float]:
        gains = [np.subtract(last[replica][name], first[replica][name]) for replica in first.keys() & last.keys()]
        return list(np.sum(gains, axis=0).tolist()) if gains else []

    sample.verified, sample.accepted = added("position_verified_tokens"), added("position_accepted_tokens")
    sample.blocks = sum(added("blocks"))
    return sample


async def run_sweep(arms: list[Arm], workload: Workload, sweep: Sweep, on_window: Callable[[], None]) -> Report:
    status, results = arms[0].client.status(), []
    for size in sweep.loads:
        samples: dict[str, list[Sample]] = {arm.name: [] for arm in arms}
        for number in range(sweep.rounds):
            # In a closed loop the first arm sets how much text the rest must write, so that all write the same.
            goal, shift = None, number * len(arms) // sweep.rounds
            for arm in arms[shift:] + arms[:shift]:
                load = Load(arm.client.url, workload, seed=number)
                samples[arm.name].append(await _measure(arm, load, size, sweep, goal))
                goal = None if sweep.is_open_loop else goal or load.tokens
                on_window()
        results += [Result.of(name, size, own) for name, own in samples.items()]
    label = "CPU" if status["device"] == "cpu" else "GPU"
    return Report(label, status["model"], "requests/s" if sweep.is_open_loop else "concurrency", results)
