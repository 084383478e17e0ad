"""CPU: how fast a change reaches a saturated replica, what telemetry costs, a large scrape, and a command's start."""

import asyncio
import dataclasses
import statistics
import tempfile
import time
from pathlib import Path

from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from adaptive.bench.load import Load, Workload
from adaptive.config import DEFAULT_CONFIG
from adaptive.metrics.replica_metrics import as_text
from adaptive.rollout.control import Control
from adaptive.rollout.ledger import Ledger
from adaptive.rollout.revision import Revision
from adaptive.rollout.sqlite_store import SqliteStore
from benchmarks.common import mixed_prompts, serving, target
from deployments.control_api import Access, control_api
from tests.support.fleet_state import report


def seconds_to_converge(server, command):
    began = time.perf_counter()
    command()
    status = server.admin.wait(lambda status: status["converged"] and status["rollout"]["phase"] in ("done", "undone"))
    assert status["replicas"][0]["running"] == status["stable"]
    return time.perf_counter() - began


def switch(server):
    times = {"--now": [], "undo": []}
    for _ in range(8):
        times["--now"].append(
            seconds_to_converge(server, lambda: server.admin.start_rollout(head="copy", policy="stock", now=True))
        )
        times["undo"].append(seconds_to_converge(server, lambda: server.admin.steer("undo")))
        time.sleep(0.5)
    return times


async def switch_under_load(server):
    async with Load(server.url, Workload(mixed_prompts(None)), seed=0).running(32, None, 2):
        return await asyncio.to_thread(switch, server)


def control_cpu_share(server, seconds=20):
    """Of the machine's cores, with no request in flight: all that the replica's agent and the controller use."""
    processes = [*server.find("ServeReplica"), *server.find("EngineCore")]
    before = sum(sum(process.cpu_times()[:2]) for process in processes)
    time.sleep(seconds)
    return (
        (sum(sum(process.cpu_times()[:2]) for process in processes) - before)
        / seconds
        / len(processes[0].cpu_affinity())
    )


def scrape_seconds(text, replicas):
    families = {}
    for family in text_string_to_metric_families(text):
        if any("replica" in sample.labels for sample in family.samples):
            described, typed, samples = as_text([family]).split(b"\n", 2)
            families[family.name] = (described + b"\n" + typed + b"\n", samples)
    with tempfile.TemporaryDirectory() as folder:
        control = Control(Ledger(SqliteStore(Path(folder)), Revision()), "benchmark")
        control.ledger.refresh()
        for number in range(replicas):
            control.roster.hear(dataclasses.replace(report(str(number)), metrics=families))
        api, began = TestClient(control_api(control, DEFAULT_CONFIG, Access(b"", None, True))), time.perf_counter()
        print(f"{len(api.get('/metrics').content) / 1e6:.0f} MB for {replicas} replicas")
        return time.perf_counter() - began


def main():
    began = time.perf_counter()
    with serving() as server:
        print(f"A restart takes {time.perf_counter() - began:.0f} s")
        server.admin.artifact("PUT", "head", "copy", server.admin.artifact("GET", "head", "checkpoint").content)
        for name, times in asyncio.run(switch_under_load(server)).items():
            print(f"{name}: median {statistics.median(times):.2f} s")
            target(f"{name}, slowest, in seconds with its steps", max(times), at_most=1)
        time.sleep(3)
        target("the control plane's share of the cores, %", 100 * control_cpu_share(server), at_most=1)
        target("seconds for a scrape", scrape_seconds(server.http.get("/metrics").text, 200), at_most=1)
        for command in ("status", "rollout history", "head list"):
            began = time.perf_counter()
            server.run(*command.split())
            target(f"seconds for `{command}`", time.perf_counter() - began, at_most=0.5)


if __name__ == "__main__":
    main()
