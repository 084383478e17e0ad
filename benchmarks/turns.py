"""Compares running servers on a machine whose speed drifts."""

import asyncio
import contextlib
import signal
from collections import Counter

from adaptive.bench.load import Load
from tests.support.servers import kill_all

TURN_SECONDS = 1


async def _take_turns(servers, workload, streams, seconds):
    processes = {name: server.processes() for name, server in servers.items()}
    loads = {name: Load(server.url, workload, seed=0) for name, server in servers.items()}
    first, taken = next(iter(servers)), Counter()
    async with contextlib.AsyncExitStack() as stack:
        for name, load in loads.items():
            stack.callback(kill_all, processes[name], signal.SIGCONT)
            await stack.enter_async_context(load.running(streams, None, 0))
            # Only the engine, as Ray would not sit out the others' start.
            kill_all(servers[name].find("EngineCore"), signal.SIGSTOP)
        await asyncio.sleep(0.1)  # For chunks on their way.
        began = {name: load.tokens for name, load in loads.items()}
        for own in processes.values():
            kill_all(own, signal.SIGSTOP)
        while taken[first] < seconds:
            goal = None
            for name, load in loads.items():
                if goal is None or load.tokens < goal:
                    kill_all(processes[name], signal.SIGCONT)
                    taken[name] += (await load.measure(TURN_SECONDS, goal)).seconds
                    kill_all(processes[name], signal.SIGSTOP)
                goal = goal or load.tokens
        speeds = {name: (load.tokens - began[name]) / taken[name] for name, load in loads.items()}
    await asyncio.sleep(1)  # For the steps that were cut off.
    return speeds


def take_turns(servers, workload, streams, seconds):
    """Tokens a second, by name. Each server is stopped while the others catch up with the first one's text, so all meet
    the same prompts and the same drift, and no stream has to start again."""
    speeds = asyncio.run(_take_turns(servers, workload, streams, seconds))
    first = next(iter(speeds.values()))
    print(f"{streams}:", *(f"{name} {speed:.1f} ({first / speed:.3f}x)" for name, speed in speeds.items()), flush=True)
    return speeds
