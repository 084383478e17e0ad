"""CPU: streamed chunks at 256 streams of a tiny model, through each of Serve's ingress modes and plain `vllm serve`."""

import contextlib
import os
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from statistics import fmean

import httpx
import psutil
import typer

from adaptive.bench.report import ratio
from adaptive.config import Config
from benchmarks.common import target
from benchmarks.vllm_serve import vllm_bench, vllm_serve
from tests.support.servers import Server, stopped, write_config
from tests.support.tiny_models import save_target

STREAMS, LENGTH = 256, 300
SMALLEST = {"num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1}  # Or the engine sets the pace.
PYTHON_PROXY = {"RAY_SERVE_ENABLE_HA_PROXY": "0"}
MODES = {
    "haproxy": {},
    "direct": {**PYTHON_PROXY, "RAY_SERVE_ENABLE_DIRECT_INGRESS": "1"},
    "python": PYTHON_PROXY,
}


def cpu_seconds_outside_the_engine(root):
    processes = [each for each in (root, *root.children(recursive=True)) if "EngineCore" not in each.name()]
    return Counter({process: sum(process.cpu_times()[:2]) for process in processes})


def direct_url(server):
    (replica,) = server.find("adaptive-inference")
    ports = [s.laddr.port for s in replica.net_connections() if s.status == psutil.CONN_LISTEN]
    return f"http://127.0.0.1:{next(port for port in ports if 30000 <= port <= 31000)}"


class Route:
    """One way to the model, and its totals over the rounds."""

    def __init__(self, model, url, scrape_url, root):
        self._model, self._url, self._scrape_url, self._root = model, url, scrape_url, root
        self.speeds, self._chunks, self._cpu_seconds, self._scrapes = [], 0, Counter(), []
        self._stream(20)  # To warm up.

    def _stream(self, length):
        options = f"--random-input-len 8 --random-output-len {length} --num-prompts {STREAMS} --ignore-eos"
        return vllm_bench(self._url, self._model, f"{options} --max-concurrency {STREAMS} --temperature 0")

    def run_round(self):
        before = cpu_seconds_outside_the_engine(self._root)
        with ThreadPoolExecutor(1) as pool, httpx.Client(timeout=60) as client:
            load = pool.submit(self._stream, LENGTH)
            while not wait([load], timeout=1).done:
                self._scrapes.append(client.get(f"{self._scrape_url}/metrics").elapsed.total_seconds())
        self._cpu_seconds += cpu_seconds_outside_the_engine(self._root) - before
        self._chunks += (chunks := sum(len(gaps) + 1 for gaps in load.result()["itls"]))
        self.speeds.append(chunks / load.result()["duration"])

    @property
    def micros(self):
        """Of CPU for a chunk, in each process."""
        return [1e6 * seconds / self._chunks for seconds in self._cpu_seconds.values()]

    def __str__(self):
        return (
            f"{fmean(self.speeds):,.0f} chunks/s ({min(self.speeds):,.0f} to {max(self.speeds):,.0f}), "
            f"{sum(self.micros):.0f} µs of CPU a chunk, {max(self.micros):.0f} of them in the busiest process, "
            f"slowest scrape {max(self._scrapes):.2f} s"
        )


def main(modes: str = ",".join(MODES), rounds: int = 4):
    os.environ["ADAPTIVE_CPU_THREADS"] = "1"  # A second would spin on the core that the ingress needs.
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model = save_target(folder / "model", experts=False, **SMALLEST)
        engine = {"max_model_len": 512, "max_num_seqs": STREAMS, "max_num_batched_tokens": 2048}
        config = {"model": model, "device": "cpu", "engine": engine}
        plain_url, plain_root = stack.enter_context(vllm_serve(Config(**config)))
        for mode in modes.split(","):
            with Server(folder, write_config(folder, config), **MODES[mode]) as server:
                url = direct_url(server) if mode == "direct" else server.url
                ours = Route(model, url, server.url, psutil.Process(server.process.pid))
                plain = Route(model, plain_url, plain_url, plain_root)
                for _ in range(rounds):
                    ours.run_round()
                    with stopped(server.processes()):
                        plain.run_round()
            print(f"{mode}: {ours}\n  {ratio(ours.speeds, plain.speeds):.2f} of vllm serve's {plain}", flush=True)
            if mode == "haproxy":
                target("chunks a second", fmean(ours.speeds), at_least=10_000)
                target("with a core for the busiest process", 1e6 / max(ours.micros), at_least=10_000)


if __name__ == "__main__":
    typer.run(main)
