"""What format version 1 wrote opens whole. The files in tests/data/format-1 must never change."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from adaptive.artifacts.head import Head
from adaptive.artifacts.profile import read_profile
from adaptive.artifacts.trace import Block
from adaptive.jsonlines import read_lines
from adaptive.rollout import commands
from adaptive.rollout.kube_store import KubernetesStore
from adaptive.rollout.ledger import Ledger
from adaptive.rollout.revision import Revision
from adaptive.rollout.sqlite_store import SqliteStore
from adaptive.rollout.state import Author
from tests.support.fleet_state import ENGINE
from tests.support.servers import need

pytestmark = pytest.mark.filterwarnings("ignore:Unverified HTTPS")
STORED = Path(__file__).parents[1] / "data/format-1"


@pytest.fixture(params=["sqlite", "kubernetes"])
def store(request, tmp_path, monkeypatch):
    if request.param == "sqlite":
        shutil.copy(STORED / "state.sqlite3", tmp_path)
        return SqliteStore(tmp_path)
    monkeypatch.setenv("KUBECONFIG", request.getfixturevalue("kubeconfig"))
    subprocess.run([need("kubectl"), "create", "-f", STORED / "configmaps.json", "--cache-dir", tmp_path], check=True)
    return KubernetesStore("default", "format-1")


def test_a_store_in_mid_trial_opens_and_goes_on(store):
    ledger = Ledger(store, Revision(policy="off"))
    state, history = ledger.refresh(), ledger.history(1000)
    assert state.describe(state.stable) == "policy stock, head checkpoint, profile measured"
    assert state.describe(state.rollout.candidate) == "policy learned, head refit, profile measured"
    assert (state.rollout.phase, state.rollout.canary, state.rollout.verdict.windows) == ("trial", "a", 24)
    assert state.rollout.pairs["2.0/run"][1] == (-0.1, 8, 8, 0.5)
    assert (len(history), history[3].who, history[3].why) == (208, "operator", "première")
    assert store.get_blob(state.digest_of("head", "refit")) == (STORED / "head.safetensors").read_bytes()
    assert store.get_blob(state.digest_of("profile", "measured")) == (STORED / "profile.json").read_bytes()
    assert store.acquire("leader", "a later cluster", 1)
    assert ledger.edit(lambda state: commands.promote(state, Author("operator", 0))).rollout.phase == "promoting"


def test_a_head_a_profile_and_a_trace_open():
    head = Head.read((STORED / "head.safetensors").read_bytes()).bound_to(ENGINE)
    assert {name: values.tolist() for name, values in head.tensors.items()} == {
        "weight": [[0.5, -1, 2, 0.25]],
        "temperatures": [1, 1.5, 2],
    }
    profile = read_profile(content := (STORED / "profile.json").read_bytes()).bound_to(ENGINE)
    assert json.loads(content).items() <= json.loads(profile.to_bytes()).items()
    assert [list(point) for point in profile.verify_curve] == [[1, 5], [8, 6], [64, 20]]
    blocks = [block for _, block in read_lines(STORED / "trace.jsonl", Block)]
    assert [(list(b.confidences), b.accepted, b.context_len) for b in blocks] == [
        ([0.9, 0.6, 0.2], 2, 116),
        ([0.9, 0.6, 0.2], 0, 114),
    ]
