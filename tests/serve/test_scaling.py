"""A fleet that grows and shrinks, routing by session, the admin API under generated requests, and `kill -9`."""

import contextlib
import sqlite3
import subprocess
import time

import pytest

from adaptive.artifacts.head import Head
from adaptive.errors import Refusal
from tests.support.servers import BIN, SMALL_ENGINE, Server, wait_for, wait_until_gone, write_config
from tests.support.streams import Streams, patterned
from tests.support.tiny_models import dspark, save_patterned


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    target, draft = save_patterned(tmp_path_factory.mktemp("patterned"))
    engine = {**SMALL_ENGINE, "max_num_seqs": 4, "enable_prompt_tokens_details": True}
    return {"model": target, "device": "cpu", "speculation": dspark(draft), "engine": engine}


@contextlib.contextmanager
def store_away(path, seconds):
    until = time.monotonic() + seconds
    with contextlib.closing(sqlite3.connect(path, timeout=10)) as database:
        database.execute("BEGIN EXCLUSIVE")
        yield
        time.sleep(max(0, until - time.monotonic()))


def test_scaling_and_a_minute_without_the_store_in_mid_trial(tmp_path, config):
    replicas = {"min": 1, "max": 2, "up_after_seconds": 1, "down_after_seconds": 5}
    config = {**config, "replicas": replicas, "policy": "fixed:7"}  # Then no head is better, and the trial lasts.
    with Server(tmp_path, write_config(tmp_path, config), "--state-dir", tmp_path) as server:
        admin = server.admin

        def running():
            return [r["running"]["description"] for r in admin.status()["replicas"] if r["state"] == "serving"]

        def is_in_trial():
            admin.start_rollout(head="other", watch_seconds=1)  # Again, should noise have ended it.
            return any(replica["in_trial"] for replica in admin.status()["replicas"])

        tensors = Head.read(admin.artifact("GET", "head", "checkpoint").content).tensors
        admin.artifact("PUT", "head", "other", Head({**tensors, "weight": 2 * tensors["weight"]}).to_bytes())
        with Streams(server.url, 1, *patterned(200)) as steady:
            wait_for(is_in_trial, 30, "the trial")
            with Streams(server.url, 5, *patterned(200)) as surge:
                with store_away(tmp_path / "state.sqlite3", 60):
                    wait_for(lambda: admin.status()["store_error"], 15, "the store to be missed")
                    with pytest.raises(Refusal, match="locked"):
                        admin.steer("promote")
                    wait_for(lambda: len(running()) == 2, 180, "a second replica")
                    assert running() == ["policy fixed:7, head checkpoint, profile auto"] * 2
                    assert admin.status()["rollout"]["phase"] == "trial"
                wait_for(lambda: not admin.status()["store_error"] and is_in_trial(), 30, "the trial to go on")
            wait_for(lambda: len(running()) == 1, 90, "the fleet to shrink")
            wait_for(is_in_trial, 30, "the trial to go on")
            admin.steer("promote")
            status = admin.wait(lambda status: status["rollout"]["phase"] == "done", 30)
        assert status["converged"]
        assert running() == ["policy fixed:7, head other, profile auto"]
        assert not any("lost" in event["why"] for event in admin.history(100))
        assert steady.ends.keys() == surge.ends.keys() == {"whole"}


@pytest.fixture(scope="module")
def pair(tmp_path_factory, config):
    folder, config = tmp_path_factory.mktemp("pair"), {**config, "replicas": 2, "ingress": {"session_affinity": True}}
    with Server(folder, write_config(folder, config), ADAPTIVE_ADMIN_TOKEN="admin") as server:
        yield server


def test_a_session_stays_on_one_replica(pair):
    def cached(session):
        request = {"prompt": "abcdefgh" * 40, "max_tokens": 1, "cache_salt": session}
        reply = pair.http.post("/v1/completions", json=request, headers={"x-session-id": session})
        return reply.json()["usage"]["prompt_tokens_details"]["cached_tokens"] > 0

    assert [[cached(f"user {number}") for _ in range(4)] for number in range(16)] == [[False, True, True, True]] * 16

    def prompts():
        return [sample.value for sample in pair.samples() if sample.name == "vllm:prompt_tokens_total"]

    wait_for(lambda: sum(prompts()) >= 64 * 320, 10, "the metrics")
    assert [count > 0 for count in prompts()] == [True, True]


def test_generated_requests_get_no_500_and_no_hang(pair, tmp_path):
    options = "--checks not_a_server_error --max-examples 30 --seed 0 --request-timeout 10 --phases coverage,fuzzing"
    command = [BIN / "schemathesis", "run", f"{pair.url}/admin/openapi.json", "--url", f"{pair.url}/admin"]
    command += [*options.split(), "--header", "Authorization: Bearer admin"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-6000:]
    assert pair.complete("h", max_tokens=8, temperature=0).json()["choices"][0]["text"] == "abcdefgh"


def test_killing_the_command_leaves_no_process(pair):
    engines = [child for replica in pair.find("adaptive-inference") for child in replica.children(recursive=True)]
    assert len(set(engines) & set(pair.find("EngineCore"))) == 2
    pair.process.kill()
    wait_until_gone(lambda: engines, 10)
    wait_until_gone(pair.processes, 120)  # Ray's agents are slow to give up on it.
