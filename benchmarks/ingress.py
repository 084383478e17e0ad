"""CPU: streamed chunks at 256 streams of a tiny model, through each of Serve's ingress modes and plain `vllm serve`."""

import contextlib
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import typer

from adaptive.config import Config
from benchmarks.common import target
from benchmarks.vllm_serve import vllm_bench, vllm_serve
from tests.support.servers import Server, write_config
from tests.support.tiny_models import save_target

STREAMS, LENGTH = 256, 300
PYTHON_PROXY = {"RAY_SERVE_ENABLE_HA_PROXY": "0"}
MODES = {
    "haproxy": {},
    "direct": {**PYTHON_PROXY, "RAY_SERVE_ENABLE_DIRECT_INGRESS": "1"},
    "python": PYTHON_PROXY,
    "python-grpc": {**PYTHON_PROXY, "RAY_SERVE_PROXY_USE_GRPC": "1"},
}


def cpu_seconds_outside_the_engine(root):
    processes = [each for each in (root, *root.children(recursive=True)) if "EngineCore" not in each.name()]
    return Counter({process: sum(process.cpu_times()[:2]) for process in processes})


def direct_url(server):
    (replica,) = server.find("adaptive-inference")
    ports = [s.laddr.port for s in replica.net_connections() if s.status == psutil.CONN_LISTEN]
    return f"http://127.0.0.1:{next(port for port in ports if 30000 <= port <= 31000)}"


def measure(name, url, root, model, scrape_url):
    options = f"--random-input-len 8 --random-output-len {LENGTH} --num-prompts {2 * STREAMS} --ignore-eos"
    options += f" --max-concurrency {STREAMS} --temperature 0"
    before, scrapes = cpu_seconds_outside_the_engine(root), []
    with ThreadPoolExecutor(1) as pool, httpx.Client(timeout=60) as client:
        load = pool.submit(vllm_bench, url, model, options)
        while not load.done():
            scrapes.append(client.get(f"{scrape_url}/metrics").elapsed.total_seconds())
            time.sleep(1)
    result, seconds = load.result(), cpu_seconds_outside_the_engine(root) - before
    chunks = sum(len(gaps) + 1 for gaps in result["itls"])
    print(
        f"{name}: {result['output_throughput']:,.0f} tokens/s, {chunks / result['duration']:,.0f} chunks/s, "
        f"{1e6 * seconds.total() / chunks:.0f} µs of CPU a chunk, {1e6 * max(seconds.values()) / chunks:.0f} of them "
        f"in the busiest process, slowest scrape {max(scrapes):.2f} s",
        flush=True,
    )
    return chunks / result["duration"], chunks / max(seconds.values())


def main(modes: str = ",".join(["vllm", *MODES])):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = save_target(folder / "model", experts=False)
        engine = {"max_model_len": 512, "max_num_seqs": STREAMS, "max_num_batched_tokens": 2048}
        config = {"model": model, "device": "cpu", "engine": engine}
        for mode in modes.split(","):
            with contextlib.ExitStack() as stack:
                if mode == "vllm":
                    url, root = stack.enter_context(vllm_serve(Config(**config)))
                    measure(mode, url, root, model, url)
                    continue
                server = stack.enter_context(Server(folder, write_config(folder, config), **MODES[mode]))
                url = direct_url(server) if mode == "direct" else server.url
                speed, ceiling = measure(mode, url, psutil.Process(server.process.pid), model, server.url)
                if mode == "haproxy":
                    target("chunks a second", speed, at_least=10_000)
                    target("with a core for the busiest process", ceiling, at_least=10_000)


if __name__ == "__main__":
    typer.run(main)
