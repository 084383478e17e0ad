"""The course of `adaptive serve`: check, start, wait for Ctrl-C, drain."""

import contextlib
import json
import logging
import os
import shlex
import signal
import socket
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.text import Text

from adaptive.config import Config, Ingress, load_config
from adaptive.errors import Refusal
from deployments.cli.connect import connect
from deployments.cli.output import messages, print_json, results
from deployments.cli.preflight import Preflight
from deployments.credentials import API_KEY, check_distinct, digest_from_environment, local_token_file
from deployments.local_ray import default_state_dir, haproxy_environment, local_ray_environment
from deployments.ray_settings import NO_REPORTS, ingress_settings

if TYPE_CHECKING:
    from deployments.fleet import Fleet

POLL_SECONDS = 0.25
START_POLL_SECONDS = 1  # Each look at Serve's status takes CPU time from the replicas that are starting.
PLAIN_PROGRESS_SECONDS = 10


class StopRequests:
    """Counts signals rather than raising, which could interrupt Ray anywhere. The first drains; the second doesn't."""

    def __init__(self) -> None:
        self.count = 0
        self.listen()

    def listen(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # `nohup` keeps its promise.
                signal.signal(number, self._record)

    def _record(self, *_: Any) -> None:
        self.count += 1


def launch(
    config_file: Path | None,
    host: str | None,
    port: int | None,
    address: str | None,
    state_dir: Path | None,
    as_json: bool,
) -> None:
    config = load_config(config_file)
    ingress = config.ingress.model_copy(
        update={"host": host or config.ingress.host, "port": port or config.ingress.port}
    )
    directory = state_dir or config.store.directory
    store = config.store.model_copy(update={"directory": directory and directory.expanduser().resolve()})
    config = config.model_copy(update={"ingress": ingress, "store": store})
    check_distinct()
    ingress.check_exposure(ingress.host, digest_from_environment(API_KEY) is not None)
    state_dir = store.directory or default_state_dir()
    stop = StopRequests()

    sockets = tempfile.TemporaryDirectory(dir="/tmp")  # Not TMPDIR: a socket's path must be short.
    if not address:
        _check_port(ingress)
    preflight = Preflight(config, config_file, runs_elsewhere=bool(address))  # Beside Ray's start.
    if address:
        os.environ.update(NO_REPORTS)
    else:
        local_token_file(ingress.port).unlink(missing_ok=True)  # An earlier server's token must not open this one.
        os.environ.update(haproxy_environment(Path(sockets.name)) | os.environ | ingress_settings(ingress, os.environ))
        try:
            os.environ.update(local_ray_environment(state_dir / "ray-home"))
        except OSError as error:
            raise Refusal(f"Can't write to {state_dir}: {error.strerror}. Choose another with --state-dir.") from None
    from deployments.fleet import Fleet

    logging.getLogger("ray.serve").disabled = True
    fleet = Fleet(config, address)
    try:
        if _start(fleet, config, preflight, stop):
            _announce(fleet, config, as_json)
            while not stop.count:
                fleet.check_ray()
                time.sleep(POLL_SECONDS)
            messages.print("Letting open requests finish. Press Ctrl-C again to cut them off.")
            fleet.drain(lambda: stop.count < 2)
    finally:
        fleet.close()
        sockets.cleanup()


def _check_port(ingress: Ingress) -> None:
    family = socket.AF_INET6 if ":" in ingress.host else socket.AF_INET
    try:
        socket.create_server((ingress.host, ingress.port), family=family).close()
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise Refusal(
            f"Can't listen on {ingress.host}:{ingress.port}: {cause}. Choose another --port or --host."
        ) from None


def _start(fleet: Fleet, config: Config, preflight: Preflight, stop: StopRequests) -> bool:
    """False if the user gave up waiting."""
    began = last_told = time.monotonic()
    if not messages.is_terminal:
        messages.print(f"Starting Ray and loading {config.model}")
    with messages.status("Starting Ray") as spinner:
        fleet.connect()
        stop.listen()  # Ray has installed handlers of its own.
        fleet.check_gpus()
        fleet.deploy()
        is_checked = False
        while not stop.count:
            fleet.check_ray()
            # Preflight explains a mistake better than the replica that trips on it.
            if not is_checked and (is_checked := preflight.outcome.done()):
                preflight.enforce()
            if is_checked and fleet.is_ready():
                return True
            line = f"Loading {config.model} ({time.monotonic() - began:.0f} s) {fleet.progress()}"
            spinner.update(Text(line[: messages.width - 3]))
            if not messages.is_terminal and time.monotonic() - last_told > PLAIN_PROGRESS_SECONDS:
                last_told = time.monotonic()
                messages.print(line[:160])
            time.sleep(START_POLL_SECONDS)
    return False


def _announce(fleet: Fleet, config: Config, as_json: bool) -> None:
    with contextlib.suppress(Refusal):  # A remote controller's own token is not to be had here.
        for note in connect(url=fleet.url).status()["notes"]:
            messages.print(note)
    names = config.engine.get("served_model_name") or config.model
    model = names[0] if isinstance(names, list) else names
    if as_json:
        print_json({"url": fleet.url, "model": model, "logs": fleet.logs and str(fleet.logs)})
        return
    request = {"model": model, "messages": [{"role": "user", "content": "What is a prime number?"}], "max_tokens": 100}
    key = f' -H "Authorization: Bearer ${API_KEY}"' if digest_from_environment(API_KEY) else ""
    if fleet.logs:
        results.print(f"Logs are in {fleet.logs}")
    results.print(
        f"Serving {model} at {fleet.url}/v1. Try:\n\n"
        f"  curl {fleet.url}/v1/chat/completions -H 'Content-Type: application/json'{key} \\\n"
        f"    -d {shlex.quote(json.dumps(request))}\n",
        soft_wrap=True,
    )
