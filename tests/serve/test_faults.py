"""Processes and nodes that die or freeze under streaming load."""

import signal
import time
from pathlib import Path

import pytest

from adaptive.client import Client
from adaptive.config import Config
from deployments.kuberay.pods import serve_config
from deployments.ray_settings import ingress_settings
from tests.support.clusters import Cluster
from tests.support.servers import (
    SMALL_ENGINE,
    Server,
    answers,
    kill_all,
    title_of,
    wait_for,
    wait_until_gone,
    write_config,
)
from tests.support.streams import Streams, patterned
from tests.support.tiny_models import dspark, save_patterned

SEQUENCES, CLIENTS, POLICY = 4, 4, "fixed:3"


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    target, draft = save_patterned(tmp_path_factory.mktemp("patterned"))
    engine = {**SMALL_ENGINE, "max_num_seqs": SEQUENCES}
    return {"model": target, "device": "cpu", "replicas": 2, "speculation": dspark(draft), "engine": engine}


def serving(admin):
    return {r["name"]: r["running"]["policy"] for r in admin.status()["replicas"] if r["state"] == "serving"}


def set_policy(admin, policy):
    admin.start_rollout(policy=policy, now=True)
    assert admin.wait(lambda status: status["rollout"]["phase"] == "done", 30)["converged"]


def lose_a_replica(url, victims, strike):
    """Its streams end with an error, the others go on, and all its processes go."""
    with Streams(url, CLIENTS, *patterned(400)) as streams:
        wait_for(lambda: streams.open == CLIENTS and streams.tokens > 40, 30, "streams on both replicas")
        strike()
        wait_for(lambda: streams.ends["error"], 45, "its streams to fail")
        wait_until_gone(lambda: victims, 45)
        time.sleep(2)
        before = streams.ends.copy()
        wait_for(lambda: streams.ends["whole"] >= before["whole"] + CLIENTS + 1, 120, "the other replica's streams")
        assert streams.ends["error"] == before["error"] <= 4 * CLIENTS


def assert_replaced(admin, known):
    wait_for(lambda: len(now := serving(admin)) == 2 and now.keys() != known.keys(), 240, "a new replica")
    assert list(serving(admin).values()) == [POLICY] * 2
    assert len(serving(admin).keys() & known.keys()) == 1


class TestTwoReplicasOfTwoRanks:
    @pytest.fixture(scope="class")
    @classmethod
    def fleet(cls, tmp_path_factory, config):
        folder, engine = tmp_path_factory.mktemp("faults"), {**config["engine"], "tensor_parallel_size": 2}
        config = {**config, "engine": engine, "stall_seconds": 10, "ingress": {"max_queued_requests": 4}}
        with Server(folder, write_config(folder, config)) as fleet:
            set_policy(fleet.admin, POLICY)
            yield fleet

    def test_ten_times_capacity_is_shed_control_answers_and_nothing_is_restarted(self, fleet):
        engines = fleet.find("EngineCore")
        set_policy(fleet.admin, "stock")
        with Streams(fleet.url, 10 * 2 * SEQUENCES, *patterned(100)) as streams:
            wait_for(lambda: streams.ends["shed"], 30, "a refusal")
            for _ in range(15):  # Longer than `stall_seconds`.
                for path in ("/health", "/metrics"):
                    assert fleet.http.get(path, timeout=2).status_code == 200
                time.sleep(1)
            assert fleet.admin.request("POST", "/rollouts/undo", timeout=2).json()["stable"]["policy"] == POLICY
            assert fleet.admin.wait(lambda status: status["converged"], 10)["converged"]
        assert streams.ends.keys() == {"whole", "shed"}
        assert fleet.find("EngineCore") == engines

    def test_serves_own_controller_restarts_and_nothing_is_lost(self, fleet):
        def recovered():
            logs = [Path(fleet.logs, f"serve/controller_{each.pid}.log") for each in fleet.find("ServeController")]
            return any(log.exists() and "Finished recovering" in log.read_text() for log in logs)

        known = serving(fleet.admin)
        with Streams(fleet.url, CLIENTS, *patterned(100)) as streams:
            fleet.find("ServeController")[0].kill()
            wait_for(recovered, 60, "a new controller")
            before = streams.ends["whole"]
            wait_for(lambda: streams.ends["whole"] > before + 2 * CLIENTS, 30, "more streams")
        assert streams.ends.keys() == {"whole"}
        assert serving(fleet.admin) == known

    def test_a_dead_haproxy_is_replaced_and_the_replicas_stay(self, fleet):
        known = serving(fleet.admin)
        with Streams(fleet.url, CLIENTS, *patterned(100)) as streams:
            wait_for(lambda: streams.open == CLIENTS, 30, "streams")
            kill_all(fleet.find("bin/haproxy"))
            wait_for(lambda: streams.ends["error"], 10, "its streams to fail")
            before = streams.ends["whole"]
            wait_for(lambda: streams.ends["whole"] > before + CLIENTS, 90, "a new HAProxy")
        assert serving(fleet.admin) == known

    @pytest.mark.parametrize(
        ("title", "blow"),
        [
            ("VLLM::Worker_TP1", signal.SIGKILL),
            ("VLLM::EngineCore", signal.SIGKILL),
            ("ray::ServeReplica", signal.SIGKILL),
            ("VLLM::Worker_TP1", signal.SIGSTOP),
        ],
    )
    def test_a_replica_is_replaced(self, fleet, title, blow):
        known, replica = serving(fleet.admin), fleet.find("adaptive-inference")[0]
        victims = [replica, *replica.children(recursive=True)]
        (target,) = [process for process in victims if title in title_of(process)]
        lose_a_replica(fleet.url, victims, lambda: target.send_signal(blow))
        assert_replaced(fleet.admin, known)
        wait_for(lambda: fleet.http.get("/health").json() == {"replicas": 2}, 10, "the roster")
        assert len(fleet.find("VLLM::Worker")) == 4
        time.sleep(3)  # HAProxy hears of it last.

    def test_the_log_of_a_replica_says_why_it_left(self, fleet):
        logs = "".join(path.read_text() for path in Path(fleet.logs).glob("serve/replica_*.log"))
        assert "The engine has died" in logs
        assert "The engine has stalled" in logs

    def test_without_its_raylet_the_command_fails_and_leaves_no_process(self, fleet):
        """Without a raylet, a worker exits in one of two ways, and one leaves its children. A kill stands for that."""
        with Streams(fleet.url, CLIENTS, *patterned(400)) as streams:
            wait_for(lambda: streams.open == CLIENTS, 30, "streams")
            (raylet,) = [process for process in fleet.processes() if process.name() == "raylet"]
            parents = [*fleet.find("ray::HAProxyManager"), fleet.find("adaptive-inference")[0]]
            assert len(parents) == 2
            raylet.suspend()
            kill_all([*parents, raylet])
            assert fleet.process.wait(60) == 1
            wait_until_gone(fleet.processes, 30)
            wait_for(lambda: not streams.open, 5, "the streams to end")
        assert "Ray's raylet died" in fleet.errors.read_text()


def test_a_node_is_lost(tmp_path, config):
    document = serve_config(Config(**config))
    for application in document["applications"]:
        application["args"]["store"] = {"directory": str(tmp_path)}
    with Cluster(tmp_path, 1, **ingress_settings(Config(**config).ingress), ADAPTIVE_ADMIN_TOKEN="admin") as cluster:
        node, url = cluster.add_worker(1), f"http://127.0.0.1:{cluster.port}"
        cluster.deploy(document)
        admin = Client(url, "admin")
        wait_for(lambda: answers(f"{url}/health") and len(serving(admin)) == 2, 240, "two replicas")
        set_policy(admin, POLICY)
        time.sleep(3)
        known, victims = serving(admin), node.children(recursive=True)
        cluster.callback(kill_all, victims)
        (raylet,) = [process for process in victims if process.name() == "raylet"]
        lose_a_replica(url, victims, raylet.kill)
        cluster.add_worker(1)
        assert_replaced(admin, known)
