"""On a Ray cluster that is already running, from an installed wheel."""

import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import yaml

from adaptive.config import DEFAULT_CONFIG, Config
from deployments.app import replica_resources
from tests.support.clusters import Cluster
from tests.support.servers import (
    BIN,
    ONE_THREAD,
    SMALL_ENGINE,
    Server,
    answers,
    wait_for,
    write_config,
)
from tests.support.tiny_models import dspark

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Ahead of the checkout on the path of every process."""
    folder = tmp_path_factory.mktemp("wheel")
    source = shutil.copytree(ROOT, folder / "source", ignore=shutil.ignore_patterns(".*", "*.egg-info", "__pycache__"))
    subprocess.run(
        [BIN / "uv", "build", "--quiet", "--wheel", "--python", sys.executable, source, "-o", folder], check=True
    )
    return shutil.unpack_archive(next(folder.glob("*.whl")), folder / "site", "zip") or folder / "site"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, installed):
    with Cluster(tmp_path_factory.mktemp("cluster"), head_cpus=2, PYTHONPATH=str(installed)) as cluster:
        yield cluster


@pytest.fixture
def config(tiny_target, tiny_draft):
    return {"model": tiny_target, **ONE_THREAD, "speculation": dspark(tiny_draft), "engine": SMALL_ENGINE}


def test_the_wheel_holds_the_draft_and_the_dashboards(installed):
    assert len(list(installed.glob("deployments/kuberay/dashboards/*.json"))) == 3
    draft = installed / "adaptive/draft/smollm2-135m-dspark"
    assert {path.name for path in draft.iterdir()} == {"README.md", "config.json", "model.safetensors"}
    assert (draft / "model.safetensors").stat().st_size <= 40e6


def test_joining_by_address_leaves_the_cluster_running(cluster, config, tmp_path):
    arguments = write_config(tmp_path, config), "--address", cluster.address
    with Server(tmp_path, *arguments, ADAPTIVE_API_KEY="key", **cluster.settings) as server:
        assert server.complete(max_tokens=5).json()["usage"]["completion_tokens"] == 5
        assert httpx.get(f"{server.url}/v1/models").status_code == 401
        server.press_ctrl_c()
        assert server.process.wait(30) == 0
    wait_for(lambda: not cluster.applications(), 30, "the applications to go")
    cluster.serve("shutdown", "--yes")


def test_a_serve_config_file(cluster, config):
    document, port = yaml.safe_load((ROOT / "configs/serve-cpu.yaml").read_text()), cluster.port
    for application in document["applications"]:
        assert Config(**application["args"]) == DEFAULT_CONFIG
        application["args"] = config
    cluster.deploy(document)
    wait_for(lambda: answers(f"http://127.0.0.1:{port}/health"), 180, "a replica")
    response = httpx.post(
        f"http://127.0.0.1:{port}/v1/completions", json={"prompt": "abc", "max_tokens": 5}, timeout=30
    )
    assert response.json()["usage"]["completion_tokens"] == 5


def test_resources_follow_from_tensor_parallelism():
    engine = {"tensor-parallel-size": 8}
    assert replica_resources(Config(model="m", device="cuda", engine=engine)) == {"num_cpus": 1, "num_gpus": 8}
    assert replica_resources(Config(model="m", device="cpu", engine=engine)) == {"num_cpus": 8}
