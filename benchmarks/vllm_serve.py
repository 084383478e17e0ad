"""Plain `vllm serve`, and vLLM's own load generator."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil

from tests.support.servers import BIN, answers, free_port, user_environment, wait_for

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def _environment():
    return user_environment(ADAPTIVE_DEVICE="cpu", HF_HUB_OFFLINE="1")


@contextlib.contextmanager
def vllm_serve(config):
    """With the engine options of `config`, less our extension. Yields its URL and its process."""
    options, port = config.engine_options, free_port()
    options.pop("worker_extension_cls", None)
    command = [BIN / "vllm", "serve", options.pop("model"), "--host=127.0.0.1", f"--port={port}"]
    command += [f"--{name.replace('_', '-')}={json.dumps(value)}" for name, value in options.items()]
    process = psutil.Popen([*command, "--disable-uvicorn-access-log"], env=_environment(), process_group=0, **QUIET)
    try:
        wait_for(lambda: answers(f"http://127.0.0.1:{port}/health"), 300, "vllm serve")
        yield f"http://127.0.0.1:{port}", process
    finally:
        os.killpg(process.pid, signal.SIGKILL)


def vllm_bench(url, model, options):
    with tempfile.TemporaryDirectory() as folder:
        options += f" --base-url {url} --model {model} --save-result --save-detailed --result-filename result.json"
        subprocess.run(
            [BIN / "vllm", "bench", "serve", *options.split()], cwd=folder, env=_environment(), check=True, **QUIET
        )
        result = json.loads(Path(folder, "result.json").read_text())
    assert result["completed"] == result["num_prompts"], set(result["errors"])
    return result
