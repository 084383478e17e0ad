"""Records a server's acceptance and costs as a scenario for `adaptive replay`. No text is kept."""

import asyncio
import statistics
from pathlib import Path

import yaml

from adaptive.artifacts.profile import read_profile
from adaptive.artifacts.trace import Block, write_trace
from adaptive.bench.live import Arm, borrowed
from adaptive.bench.load import Load, Workload
from adaptive.client import Client
from adaptive.errors import Refusal


async def record(client: Client, workload: Workload, loads: list[float], seconds: float, folder: Path) -> Path:
    """Verifies every draft for a while, since a trimmed block doesn't say what would have been accepted."""
    status, costs = client.status(), read_profile(client.artifact("GET", "profile", "auto").content)
    load, streams = Load(client.url, workload, seed=0), max(1, round(statistics.median_low(loads)))
    async with borrowed(Arm("trace", client, f"fixed:{status['engine']['positions']}")):
        client.request("POST", "/benchmark/trace", {"seconds": min(seconds + 180, 3600)})
        try:
            async with load.running(streams, None, seconds):
                await asyncio.sleep(0)
        finally:
            blocks = [Block(**block) for block in client.request("POST", "/benchmark/trace").json()]
    if not blocks:
        raise Refusal(
            "No block was verified whole, so there is no trace. Record for longer, or at a lower concurrency."
        )
    write_trace(folder / "trace.jsonl", blocks)
    # A stream's first request is shortened, and its last is cut off: together they make about one.
    output_tokens = min(workload.max_tokens, round(load.tokens / max(1, load.requests - streams)))
    scenario = {
        "description": f"Recorded from {status['model']} on {status['device']}.",
        "acceptance": {"trace": "trace.jsonl"},
        "context": round(statistics.mean(block.context_len for block in blocks)),
        "prompt_tokens": round(load.prompt_tokens / load.requests),
        "output_tokens": output_tokens,
        "concurrency": [max(1, round(size)) for size in loads],
        "costs": costs.costs(),
    }
    (path := folder / "scenario.yaml").write_text(yaml.safe_dump(scenario, sort_keys=False, default_flow_style=None))
    return path
