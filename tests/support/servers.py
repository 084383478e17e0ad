"""`adaptive serve` as a user runs it."""

import contextlib
import functools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import psutil
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from adaptive.client import Client

BIN = Path(sys.executable).parent
SMALL_ENGINE = {"max_model_len": 8192, "max_num_batched_tokens": 128, "kv_cache_memory_bytes": 1 << 27}
# A tiny model's second thread would only wait for the core that the ingress and the test are using.
ONE_THREAD = {"device": "cpu", "environment": {"ADAPTIVE_CPU_THREADS": "1"}}


def user_environment(**extra):
    names = os.environ.get("TESTS_ORIGINAL_VARIABLES", " ".join(os.environ)).split()
    return {**{name: os.environ[name] for name in names if name in os.environ}, **extra}


def _go_without(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def need(program):
    if not shutil.which(program):
        _go_without(f"needs {program}; .ci/run shows how to install it")
    return program


def shared_data(name):
    """Others' files, which are not ours to commit."""
    path = Path(os.environ.get("ADAPTIVE_TEST_DATA", Path(__file__).parents[3] / "shared/data"), name)
    if not path.exists():
        _go_without(f"needs {path}; ADAPTIVE_TEST_DATA names the folder")
    return path


def kill_all(processes, number=signal.SIGKILL):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


@contextlib.contextmanager
def stopped(processes):
    kill_all(processes, signal.SIGSTOP)
    try:
        yield
    finally:
        kill_all(processes, signal.SIGCONT)


@contextlib.contextmanager
def running(*command):
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def answers(url, **options):
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(url, **options).is_success
    return False


def samples(url):
    families = text_string_to_metric_families(httpx.get(f"{url}/metrics", timeout=120).text)
    return [sample for family in families for sample in family.samples]


def metrics(url, *names):
    """From one scrape, each summed over its labels."""
    found = samples(url)
    return [sum(sample.value for sample in found if sample.name == name) for name in names]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until_gone(processes, seconds):
    """`processes` lists them afresh each time."""
    deadline = time.monotonic() + seconds
    while left := list(filter(is_alive, processes())):
        assert time.monotonic() < deadline, f"still running: {left}"
        time.sleep(0.1)


def wait_for(condition, seconds, what):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.1)
    return result


def write_config(folder, config):
    path = folder / "config.yaml"
    path.write_text(yaml.safe_dump(config))
    return str(path)


def adaptive(*arguments, **environment):
    command = [BIN / "adaptive", *map(str, arguments)]
    return subprocess.run(command, env=user_environment(**environment), capture_output=True, text=True, timeout=300)


class Server:
    def __init__(self, folder, *arguments, command=(BIN / "adaptive",), **environment):
        self.port, self.errors = free_port(), folder / "stderr.txt"
        self.environment = {"XDG_STATE_HOME": str(folder / "state"), **environment}
        with self.errors.open("w") as errors:
            self.process = subprocess.Popen(
                [*command, "serve", *arguments, "--port", str(self.port), "--json"],
                env=user_environment(**self.environment),
                cwd=folder,
                stdout=subprocess.PIPE,
                stderr=errors,
                start_new_session=True,
            )
        announced = json.loads(self.process.stdout.readline() or "{}")
        assert "url" in announced, self.errors.read_text()
        self.url, self.model, self.logs = announced["url"], announced["model"], announced["logs"]
        key = environment.get("ADAPTIVE_API_KEY")
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=120, limits=httpx.Limits())

    def run(self, *arguments, expect=0):
        """A client command's JSON."""
        result = adaptive(*arguments, "--json", ADAPTIVE_URL=self.url, **self.environment)
        assert result.returncode == expect, result.stdout + result.stderr
        return json.loads(result.stdout)

    @functools.cached_property
    def admin(self):
        own_token = Path(self.environment["XDG_STATE_HOME"], "adaptive-verify/tokens", str(self.port))
        return Client(self.url, self.environment.get("ADAPTIVE_ADMIN_TOKEN") or own_token.read_text())

    def samples(self):
        return samples(self.url)

    def metric(self, name):
        return metrics(self.url, name)[0]

    def processes(self):
        """All that live in the command's session, so orphans too."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(ProcessLookupError):
                if os.getsid(process.pid) == self.process.pid != process.pid and is_alive(process):
                    found.append(process)
        return found

    def find(self, title):
        return [process for process in self.processes() if title in title_of(process)]

    def complete(self, prompt="abc", **options):
        return self.http.post("/v1/completions", json={"model": self.model, "prompt": prompt, **options})

    def stream(self, prompt="abc", **options):
        request = {"model": self.model, "prompt": prompt, "stream": True, "ignore_eos": True, **options}
        return self.http.stream("POST", "/v1/completions", json=request)

    def press_ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for patience in (1, 30):  # The second press skips the drain.
            if self.process.poll() is None:
                self.press_ctrl_c()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self.process.wait(patience)
        kill_all([self.process, *self.processes()])


def title_of(process):
    try:
        return " ".join(process.cmdline())
    except psutil.NoSuchProcess:
        return ""


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
