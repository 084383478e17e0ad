"""Deploys the two applications on a Ray cluster, follows their start, and takes them down."""

import contextlib
import os
import re
import signal
import time
from collections.abc import Callable
from pathlib import Path

import httpx
import psutil
import ray
from ray import serve

from adaptive.config import Config
from adaptive.errors import Refusal
from deployments import app
from deployments.names import CONTROL_APP, CONTROL_ROUTE, INFERENCE_APP, INFERENCE_ROUTE
from deployments.serve_internals import dead_ray_processes, ingress_host, ingress_port, stop_monitors

OBJECT_STORE_BYTES = 200 << 20  # Only small messages pass through it; Ray's default is 30% of memory.
POLL_SECONDS = 0.25
ENGINE_LOG_LINE = re.compile(r"INFO [\d:\- ]+\[[^\]]+\] (.+)")
ERROR_LINE = re.compile(r"\b\w*(?:Error|Exception|Refusal|Mistake): (.+)")


class Fleet:
    def __init__(self, config: Config, address: str | None) -> None:
        self._config, self._address = config, address
        self._deployed = False
        self.logs: Path | None = None

    def connect(self) -> None:
        quiet = {"logging_level": "error", "log_to_driver": False}
        if self._address:
            try:
                ray.init(self._address, **quiet)
            except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
                raise Refusal(f"Could not join Ray at {self._address}: {str(error).splitlines()[0]}") from None
            if INFERENCE_APP in serve.status().applications:
                raise Refusal(f"The cluster at {self._address} already runs {INFERENCE_APP}. Stop that one first.")
            return
        needed = {
            name: count * self._config.replicas.max for name, count in app.replica_resources(self._config).items()
        }
        context = ray.init(
            "local",
            num_cpus=needed["num_cpus"],
            num_gpus=0 if self._config.device == "cpu" else None,
            include_dashboard=False,
            object_store_memory=OBJECT_STORE_BYTES,
            runtime_env={"worker_process_setup_hook": "deployments.serve_internals.confine_haproxy"},
            **quiet,
        )
        stop_monitors()
        self.logs = Path(context.address_info["session_dir"]) / "logs"

    def deploy(self) -> None:
        config = self._config
        serve.start(http_options={"host": config.ingress.host, "port": config.ingress.port}, logging_config=app.QUIET)
        args = config.model_dump()
        targets = [
            serve.RunTarget(app.inference(args), INFERENCE_APP, INFERENCE_ROUTE),
            serve.RunTarget(app.control(args), CONTROL_APP, CONTROL_ROUTE),
        ]
        self._deployed = True
        serve.run_many(targets, wait_for_ingress_deployment_creation=False, wait_for_applications_running=False)

    def check_gpus(self) -> None:
        """A local Ray never grows, so a replica that lacks GPUs would wait for ever."""
        needed = app.replica_resources(self._config).get("num_gpus", 0) * self._config.replicas.min
        if not self._address and needed > (found := int(ray.cluster_resources().get("GPU", 0))):
            raise Refusal(
                f"The config needs {needed} GPU(s) and this machine has {found}. "
                "Use `device: cpu`, lower tensor_parallel_size or replicas, or join a GPU cluster with --address."
            )

    def check_ray(self) -> None:
        """Without its raylet or GCS a local Ray never serves again. Whatever supervises this command can restart it."""
        if not self._address and (dead := dead_ray_processes()):
            raise Refusal(f"Ray's {dead[0]} died, so the server has stopped. Start it again. (logs: {self.logs})")

    @property
    def url(self) -> str:
        """A cluster whose Serve was already running keeps its own host and port."""
        host = ingress_host()
        if host in ("0.0.0.0", "::"):
            host = ray.get_runtime_context().gcs_address.rpartition(":")[0].strip("[]")
        return f"http://{f'[{host}]' if ':' in host else host}:{ingress_port()}"

    def is_ready(self) -> bool:
        """Raises on a replica's first failure to start: Serve would retry for minutes, to the same end."""
        status = serve.status()
        applications = [status.applications[name] for name in (INFERENCE_APP, CONTROL_APP)]
        for application in applications:
            for message in (application.message, *(d.message for d in application.deployments.values())):
                if causes := ERROR_LINE.findall(message):
                    # vLLM's front end knows only that the engine died; the reason is in the engine's log.
                    cause = next(iter(ERROR_LINE.findall(self._replica_log())), causes[-1])
                    raise Refusal(
                        f"A replica could not start: {cause}" + (f" (logs: {self.logs})" if self.logs else "")
                    )
        return all(application.status == "RUNNING" for application in applications) and self._is_routed()

    def _is_routed(self) -> bool:
        """HAProxy hears of an application a moment after it runs. Another machine's ingress may be out of reach."""
        try:
            return bool(self._address) or INFERENCE_APP in httpx.get(f"{self.url}/-/routes", trust_env=False).text
        except httpx.TransportError:
            return False

    def progress(self) -> str:
        """The engine's latest word, if it runs on this machine."""
        return next(reversed(ENGINE_LOG_LINE.findall(self._replica_log())), "")

    def _replica_log(self) -> str:
        paths = sorted(self.logs.glob("worker-*.out")) if self.logs else []
        return "".join(path.read_text(errors="replace") for path in paths)

    def drain(self, should_wait: Callable[[], bool]) -> None:
        """New requests are turned away while those under way finish."""
        if self._deployed:
            serve.delete(INFERENCE_APP, _blocking=False)
            while should_wait() and INFERENCE_APP in serve.status().applications:
                time.sleep(POLL_SECONDS)

    def close(self) -> None:
        descendants = psutil.Process().children(recursive=True)
        if self._deployed and self._address:
            for name in (INFERENCE_APP, CONTROL_APP):
                serve.delete(name, _blocking=False)
        ray.shutdown()
        for process in descendants:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # An actor's group also holds what it has started since.
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(descendants, timeout=5)
