"""A Ray cluster of several nodes on loopback, started as an operator would start one."""

import contextlib
import subprocess
import tempfile
from pathlib import Path

import httpx
import psutil
import yaml

from deployments.local_ray import haproxy_environment, local_ray_environment
from tests.support.servers import BIN, answers, free_port, kill_all, user_environment, wait_for, write_config

# `ray start` has no option for what `ray.init` calls worker_process_setup_hook. Nor has a node a supervisor here.
WORKER_SETUP = {"__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR": "deployments.serve_internals.confine_haproxy"}


class Cluster(contextlib.ExitStack):
    def __init__(self, folder, head_cpus, **environment):
        super().__init__()
        self.folder, self.port, self.worker_port = folder, free_port(), free_port()
        self.address, self.dashboard = f"127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}"
        self._short_path = Path(self.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))  # For sockets.
        self.settings = {
            **environment,
            **local_ray_environment(folder / "home"),
            **haproxy_environment(self._short_path),
            "RAY_AUTH_TOKEN": "t" * 32,
            "RAY_SERVE_WORKER_PROXY_HTTP_PORT": str(self.worker_port),  # The nodes share one address.
        }
        options = f"""--head --block --num-cpus {head_cpus} --temp-dir {self._short_path} --node-ip-address 127.0.0.1
            --port {self.address.rpartition(":")[2]} --dashboard-port {self.dashboard.rpartition(":")[2]}
            --object-store-memory 100000000 --min-worker-port 0 --max-worker-port 0 --dashboard-agent-listen-port"""
        self.head = self._start(BIN / "ray", "start", *options.split())
        wait_for(lambda: answers(f"{self.dashboard}/api/gcs_healthz"), 90, "Ray")

    def _start(self, *command):
        """`command` ends where its agent's port goes."""
        agent, environment = free_port(), user_environment(**self.settings, **WORKER_SETUP)
        node = psutil.Popen([*command, str(agent)], env=environment, cwd=self.folder)
        node.agent_url = f"http://127.0.0.1:{agent}"
        self.callback(kill_tree, node)
        return node

    def add_worker(self, cpus):
        node = self._start(BIN / "python", "-P", Path(__file__).with_name("worker_node.py"), self.address, str(cpus))
        wait_for(lambda: answers(f"{node.agent_url}/api/healthz"), 60, "the node")
        return node

    def serve(self, *arguments):
        command = [BIN / "serve", *arguments, "--address", self.dashboard]
        return subprocess.check_output(command, env=user_environment(**self.settings), text=True)

    def deploy(self, document):
        self.serve(
            "deploy", write_config(self.folder, {**document, "http_options": {"host": "127.0.0.1", "port": self.port}})
        )

    def nodes(self):
        """By id, whether it is the head."""
        headers = {"Authorization": f"Bearer {self.settings['RAY_AUTH_TOKEN']}"}
        listed = httpx.get(f"{self.dashboard}/api/v0/nodes", headers=headers).json()["data"]["result"]["result"]
        return {node["node_id"]: node["is_head_node"] for node in listed}

    def applications(self):
        return yaml.safe_load(self.serve("status"))["applications"]


def kill_tree(root):
    with contextlib.suppress(psutil.NoSuchProcess):
        kill_all([*root.children(recursive=True), root])
