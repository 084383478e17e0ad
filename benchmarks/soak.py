"""CPU: mixed traffic, lost clients and rollouts for half an hour. No request may fail, and memory must stay level."""

import asyncio
import itertools
import json
import random
import statistics
import time
from collections import Counter

import aiohttp
import psutil
import typer

from benchmarks.common import PromptFiles, mixed_prompts, serving, target

CLIENTS, WARM_UP_SHARE = 8, 1 / 6
SCHEMA = {"type": "object", "properties": {"answer": {"type": "boolean"}}, "required": ["answer"]}
OPTIONS = [
    {"temperature": 0},
    {"temperature": 0.8, "top_p": 0.95},
    {"temperature": 1, "presence_penalty": 1, "n": 2},
    {"logprobs": True, "top_logprobs": 3},
    {"response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": SCHEMA}}},
]


async def ask(session, url, messages, draw):
    request = {"messages": messages, "max_tokens": draw.randint(1, 128), "stream": draw.random() < 0.7}
    patience = aiohttp.ClientTimeout(total=draw.uniform(0.01, 5) if (leaves := draw.random() < 0.15) else 300)
    try:
        async with session.post(url, json=request | draw.choice(OPTIONS), timeout=patience) as response:
            text = await response.text()
    except (TimeoutError, aiohttp.ClientError) as error:
        return "left" if leaves and isinstance(error, TimeoutError) else f"failed: {error!r}"
    is_whole = text.rstrip().endswith("[DONE]") or not request["stream"]
    return "answered" if response.ok and is_whole and '{"error":' not in text else f"failed: {text[-200:]}"


async def traffic(server, prompts, until, ends):
    async def client(draw):
        while time.monotonic() < until:
            ends[await ask(session, f"{server.url}/v1/chat/completions", draw.choice(prompts), draw)] += 1

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(client(random.Random(seed)) for seed in range(CLIENTS)))


def anonymous_gb(server):
    """Not mapped files, which the kernel pages in and out as it likes."""
    usage = [process.memory_info() for process in (psutil.Process(server.process.pid), *server.processes())]
    return sum(each.rss - each.shared for each in usage) / 1e9


def roll_out(server, count, seconds):
    """Every fifth has a short trial. Returns the memory after each."""
    admin, memory, began = server.admin, [], time.monotonic()
    admin.artifact("PUT", "head", "copy", admin.artifact("GET", "head", "checkpoint").content)
    admin.artifact(
        "PUT", "profile", "line", json.dumps({"verify_curve": [[1, 25], [64, 120]], "draft_curve": [[1, 8]]}).encode()
    )
    changes = (["stock", "off", "fixed:2", "learned", "fixed:1"], ["copy", "checkpoint"], ["line", "auto", "auto"])
    for number, (policy, head, profile) in zip(
        range(count), zip(*map(itertools.cycle, changes), strict=False), strict=False
    ):
        admin.start_rollout(
            policy=policy, head=head, profile=profile, now=number % 5 > 0, trial_seconds=5, watch_seconds=1
        )
        if (
            admin.wait(lambda s: s["rollout"]["phase"] in ("done", "undone", "inconclusive"), 60)["rollout"]["phase"]
            != "done"
        ):
            admin.steer("promote")
        status = admin.wait(lambda status: status["rollout"]["phase"] == "done" and status["converged"], 60)
        assert (status["rollout"]["id"], status["rollout"]["phase"]) == (number + 1, "done"), status["rollout"]
        server.http.get("/metrics").raise_for_status()
        time.sleep(max(0, began + (number + 1) * seconds / count - time.monotonic()))
        memory.append(anonymous_gb(server))
    return memory


async def soak(server, prompts, rollouts, seconds, ends):
    load = traffic(server, prompts, time.monotonic() + seconds, ends)
    return (await asyncio.gather(asyncio.to_thread(roll_out, server, rollouts, seconds), load))[0]


def main(files: PromptFiles = None, minutes: float = 30, rollouts: int = 100):
    with serving() as server:
        engines = server.find("EngineCore")
        memory = asyncio.run(soak(server, mixed_prompts(files), rollouts, 60 * minutes, ends := Counter()))
        assert server.find("EngineCore") == engines
        print(dict(ends), f"{server.metric('adaptive_fallbacks_total'):.0f} fallbacks")
    warm = round(rollouts * WARM_UP_SHARE)
    level = statistics.median(memory[max(0, warm - 2) : warm + 1])
    print("GB:", *(f"{each:.2f}" for each in memory[:: max(1, rollouts // 20)]))
    target("failed requests", ends.total() - ends["answered"] - ends["left"], at_most=0)
    target("most memory over its level after warm-up", max(memory[warm:]) / level, at_most=1.05)


if __name__ == "__main__":
    typer.run(main)
