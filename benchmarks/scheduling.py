"""CPU: a server with `async_scheduling: false` beside the default one."""

import asyncio
from statistics import median

import typer

from adaptive.bench.load import Load, Workload
from benchmarks.common import PromptFiles, mixed_prompts, serving
from benchmarks.turns import take_turns
from tests.support.servers import stopped


async def first_token_seconds(server, prompts, seed):
    load = Load(server.url, Workload(prompts, max_tokens=8), seed)
    async with load.running(1, None, 0):
        return (await load.measure(3)).first_token_seconds


def main(files: PromptFiles = None, seconds: float = 12):
    prompts = mixed_prompts(files)
    with serving(async_scheduling=False) as at_once, serving() as default:
        servers = {"at once": at_once, "default": default}
        for streams in (1, 4, 32):
            take_turns(servers, Workload(prompts), streams, seconds)
        waits = {name: [] for name in servers}
        for seed in range(4):
            for name, other in zip(servers, (default, at_once), strict=True):
                with stopped(other.processes()):
                    waits[name] += asyncio.run(first_token_seconds(servers[name], prompts, seed))
        print("one stream's first token:", *(f"{name} {1e3 * median(own):.0f} ms" for name, own in waits.items()))


if __name__ == "__main__":
    typer.run(main)
