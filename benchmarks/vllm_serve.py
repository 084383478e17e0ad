"""Plain `vllm serve`, and vLLM's own load generator."""

import contextlib
import io
import json
import multiprocessing
import os
import signal
import subprocess
from concurrent.futures import ProcessPoolExecutor

import psutil

from tests.support.servers import BIN, answers, free_port, user_environment, wait_for

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
ENVIRONMENT = {"ADAPTIVE_DEVICE": "cpu", "HF_HUB_OFFLINE": "1"}
_CLIENT = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


@contextlib.contextmanager
def vllm_serve(config):
    """With the engine options of `config`, less our extension. Yields its URL and its process."""
    options, port = config.engine_options, free_port()
    options.pop("worker_extension_cls", None)
    command = [BIN / "vllm", "serve", options.pop("model"), "--host=127.0.0.1", f"--port={port}"]
    command += [f"--{name.replace('_', '-')}={json.dumps(value)}" for name, value in options.items()]
    command.append("--disable-uvicorn-access-log")
    process = psutil.Popen(command, env=user_environment(**ENVIRONMENT), process_group=0, **QUIET)
    try:
        wait_for(lambda: answers(f"http://127.0.0.1:{port}/health"), 300, "vllm serve")
        yield f"http://127.0.0.1:{port}", process
    finally:
        os.killpg(process.pid, signal.SIGKILL)


def _bench(options):
    os.environ.update(ENVIRONMENT)
    from vllm.benchmarks import serve
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    serve.add_cli_args(parser := FlexibleArgumentParser())
    with contextlib.redirect_stdout(io.StringIO()):
        return serve.main(parser.parse_args(options.split()))


def vllm_bench(url, model, options):
    """`vllm bench serve`, always in the same process, as its start would take longer than a round."""
    options += f" --base-url {url} --model {model} --save-detailed --disable-tqdm"
    result = _CLIENT.submit(_bench, options).result()
    assert result["completed"] == result["num_prompts"], set(result["errors"])
    return result
