"""The CPU overlay's Serve config and pod settings on a Ray cluster of two nodes, with the store under its RBAC."""

import json
import subprocess

import httpx
import yaml

from adaptive.client import Client
from k8s.generate import rendered
from tests.support.clusters import Cluster
from tests.support.servers import BIN, answers, user_environment, wait_for

SECRETS = {"api-key": "for users", "admin-token": "for operators", "metrics-token": "for Prometheus"}


def bearer(key):
    return {"Authorization": f"Bearer {SECRETS[key]}"}


def test_it_serves_answers_its_probes_and_drains(tmp_path, kuberay, controllers_kubeconfig):
    (spec,) = [each["spec"] for each in rendered("cpu") if each["kind"] == "RayService"]
    groups = spec["rayClusterConfig"]["headGroupSpec"], spec["rayClusterConfig"]["workerGroupSpecs"][0]
    head, worker = (group["template"]["spec"]["containers"][0] for group in groups)
    environment = {
        variable["name"]: variable.get("value") or SECRETS.get(variable["valueFrom"]["secretKeyRef"]["key"], "")
        for variable in head["env"]
    }
    cpus = [group["rayStartParams"]["num-cpus"] for group in groups]
    with Cluster(tmp_path, cpus[0], **environment, KUBECONFIG=controllers_kubeconfig) as cluster:
        node = cluster.add_worker(cpus[1])
        cluster.deploy(yaml.safe_load(spec["serveConfigV2"]))
        head_url, url = (f"http://127.0.0.1:{port}" for port in (cluster.port, cluster.worker_port))
        wait_for(lambda: answers(f"{url}/v1/models", headers=bearer("api-key")), 240, "a replica")
        probes = [(url, worker, "readiness"), (node.agent_url, worker, "liveness")]
        probes += [(cluster.dashboard, head, "readiness"), (cluster.head.agent_url, head, "liveness")]
        for address, container, kind in probes:
            assert answers(address + container[f"{kind}Probe"]["httpGet"]["path"]), (address, kind)
        assert [httpx.get(f"{url}{path}").status_code for path in ("/v1/models", "/metrics", "/admin/status")] == [
            401
        ] * 3
        assert "adaptive_replica_stale" in httpx.get(f"{head_url}/metrics", headers=bearer("metrics-token")).text

        admin = Client(url, SECRETS["admin-token"])
        admin.start_rollout(policy="fixed:2", now=True)
        assert admin.wait(lambda status: status["rollout"]["phase"] == "done", 30)["converged"]
        state = kuberay("get", "configmap", "adaptive-verify-state", "-o", r"jsonpath={.data.state\.json}")
        assert json.loads(state)["stable"]["policy"] == "fixed:2"

        # On one machine the script can't tell which node and processes are its own.
        (node_id,) = [node_id for node_id, is_head in cluster.nodes().items() if not is_head]
        *shell, script = worker["lifecycle"]["preStop"]["exec"]["command"]
        script = script.replace(
            "ray drain-node", f"{BIN}/ray drain-node --address {cluster.address} --node-id {node_id}"
        )
        (raylet,) = [process for process in node.children() if process.name() == "raylet"]
        script = script.replace("pgrep", f"pgrep -P {raylet.pid}")
        request = {"prompt": "1, 2, 3, 4,", "max_tokens": 400, "temperature": 0, "ignore_eos": True, "stream": True}
        with httpx.stream(
            "POST", f"{url}/v1/completions", json=request, headers=bearer("api-key"), timeout=60
        ) as reply:
            lines = filter(None, reply.iter_lines())
            assert json.loads(next(lines)[5:])["choices"][0]["text"].startswith(" ")
            stopping = subprocess.Popen([*shell, script], env=user_environment(**cluster.settings))
            cluster.callback(stopping.kill)
            assert list(lines)[-1] == "data: [DONE]"
        assert stopping.wait(90) == 0
