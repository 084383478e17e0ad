"""Rollouts under load, on two replicas of two expert-parallel ranks each. The tests follow one fleet's life."""

import contextlib
import json
import math
import re
import shlex
import signal
import string
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest

from adaptive.artifacts.head import Head
from adaptive.client import Unreachable
from deployments.alerts import ALERTS
from tests.support.prometheus import scraping
from tests.support.servers import (
    BIN,
    ONE_THREAD,
    SMALL_ENGINE,
    Server,
    adaptive,
    need,
    stopped,
    user_environment,
    wait_for,
    write_config,
)
from tests.support.tiny_models import dspark, save_patterned
from tests.support.traffic import Traffic

ROOT = Path(__file__).parents[2]
STREAMS = 32
PROFILES = {
    "fair": {"verify_curve": [[1, 10], [128, 20]], "draft_curve": [[1, 3]]},
    "steep": {"verify_curve": [[1, 2], [128, 256]], "draft_curve": [[1, 0.1]]},
    # The budget is then constant, and only the head decides how well it is spent. On a slope it swings with this
    # model's period, which hides most of a head's effect and makes its trial take minutes.
    "graph": {"verify_curve": [[1, 10], [64, 10], [128, 200]], "draft_curve": [[1, 3]]},
}
QUICK = ("--wait", "--watch-seconds", 1)


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    target, draft = save_patterned(tmp_path_factory.mktemp("patterned"))
    engine = {**SMALL_ENGINE, "max_num_seqs": STREAMS // 2, "tensor_parallel_size": 2, "enable_expert_parallel": True}
    return {
        "model": target,
        **ONE_THREAD,
        "replicas": 2,
        "policy": "stock",
        "speculation": dspark(draft),
        "engine": engine,
    }


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, config):
    folder = tmp_path_factory.mktemp("fleet")
    with Server(folder, write_config(folder, config)) as fleet:
        fleet.folder = folder
        for name, curves in PROFILES.items():
            (folder / name).write_text(json.dumps(curves))
            fleet.run("profile", "add", folder / name, "--name", name)
        fleet.run("head", "export", "checkpoint", folder / "head")
        tensors = Head.read((folder / "head").read_bytes()).tensors
        own = tensors["weight"]
        for name, weight in {"scrambled": -own, "sharper": 2 * own, "sure": abs(own)}.items():
            (folder / name).write_bytes(Head({**tensors, "weight": weight}).to_bytes())
            fleet.run("head", "add", folder / name, "--name", name)
        yield fleet


@pytest.fixture(scope="module", autouse=True)
def prometheus(fleet, tmp_path_factory):
    with scraping(fleet, tmp_path_factory.mktemp("prometheus")) as query:
        yield query


def verified_share(fleet):
    def counts():
        replicas = fleet.admin.request("GET", "/benchmark/counts").json().values()
        return [sum(replica[name][0] for replica in replicas) for name in ("verified_tokens", "drafted_tokens")]

    counts()  # Lets the steps that were under way finish.
    before = counts()
    wait_for(lambda: time.sleep(0.5) or counts()[1] > before[1] + 2000, 60, "drafts")
    after = counts()
    return (after[0] - before[0]) / (after[1] - before[1])


def descriptions(fleet):
    return [
        replica["running"]["description"]
        for replica in fleet.admin.status()["replicas"]
        if replica["state"] == "serving"
    ]


def test_with_no_traffic_a_trial_is_inconclusive(fleet):
    rollout = fleet.run("rollout", "start", "--profile", "fair", "--wait", "--trial-seconds", 2, expect=1)["rollout"]
    assert (rollout["phase"], rollout["verdict"]["windows"]) == ("inconclusive", 0)
    assert (
        "Rollout 1 is in its inconclusive phase" in fleet.run("rollout", "start", "--policy", "off", expect=1)["error"]
    )
    assert fleet.run("rollout", "abort")["stable"]["cost"] == "auto"


def test_the_budget_follows_a_profile_and_a_head_with_no_restart(fleet):
    workers = fleet.find("VLLM::Worker")
    with Traffic(fleet, STREAMS):
        fleet.run("rollout", "start", "--profile", "steep", "--now")
        steep = verified_share(fleet)
        fleet.run("rollout", "start", "--profile", "fair", "--now")
        fair = verified_share(fleet)
        fleet.run("rollout", "start", "--head", "sure", "--now")
        assert descriptions(fleet) == ["policy stock, head sure, profile fair"] * 2
        sure = verified_share(fleet)
        fleet.run("rollout", "undo")
    assert steep < 0.05 < 0.2 < fair < 0.6 < 0.8 < sure
    assert descriptions(fleet) == ["policy stock, head checkpoint, profile fair"] * 2
    assert fleet.find("VLLM::Worker") == workers != []


@pytest.mark.parametrize("change", [("--head", "scrambled"), ("--profile", "steep")])
def test_a_harmful_change_is_caught_and_undone(fleet, change):
    fleet.run("rollout", "start", "--profile", "graph", "--now")
    with Traffic(fleet, STREAMS):
        rollout = fleet.run("rollout", "start", *change, *QUICK, expect=1)["rollout"]
    assert (rollout["phase"], rollout["verdict"]["outcome"]) == ("undone", "worse")
    assert descriptions(fleet) == ["policy stock, head checkpoint, profile graph"] * 2


def test_a_helpful_change_is_promoted(fleet):
    fleet.run("rollout", "start", "--profile", "steep", "--now")
    with Traffic(fleet, STREAMS):
        rollout = fleet.run("rollout", "start", "--profile", "fair", *QUICK, "--reason", "[bold]measured")["rollout"]
    assert (rollout["phase"], rollout["verdict"]["outcome"]) == ("done", "better")
    events = [event for event in fleet.run("rollout", "history") if event["rollout"] == rollout["id"]]
    assert [event["what"] for event in events][1:] == ["trial", "promoting", "watching", "done"]
    assert "[bold]measured" in adaptive("rollout", "history", ADAPTIVE_URL=fleet.url, **fleet.environment).stdout
    screen = adaptive("status", ADAPTIVE_URL=fleet.url, **fleet.environment).stdout
    assert all(part in screen for part in ("accepted by position", "budget", "gain", "better: speed +"))


def test_prometheus_scrapes_it_and_the_counts_are_vllms(fleet, prometheus):
    ours = [line for line in fleet.http.get("/metrics").text.splitlines(keepends=True) if "vllm:" not in line]
    check = subprocess.run([need("promtool"), "check", "metrics"], input="".join(ours), capture_output=True, text=True)
    assert (check.returncode, check.stderr) == (0, "")

    def query(expression):
        return {labels.get("replica"): value for labels, value in prometheus(expression)}

    time.sleep(6)  # Until the last step's figures have been scraped.
    for own, theirs in (("drafted", "draft"), ("verified", "verified"), ("accepted", "accepted")):
        assert query(f"adaptive_{own}_tokens_total") == query(f"vllm:spec_decode_num_{theirs}_tokens_total")
    # The workers count for themselves, and also see the step that a finished request still had in flight.
    accepted = query("adaptive_accepted_tokens_total")
    assert query("sum by (replica) (adaptive_judged_accepted_tokens_total)") == pytest.approx(accepted, rel=0.06)
    assert len(accepted) == 2
    assert min(accepted.values()) > 1000
    assert min(query("histogram_quantile(0.9, adaptive_budget_tokens_bucket)").values()) > 1
    assert query('adaptive_rollout_phase{phase="done"}') == {None: 1}


@pytest.mark.parametrize("path", sorted(ROOT.glob("dashboards/*.json")), ids=lambda path: path.stem)
def test_every_query_of_a_dashboard_returns_data(prometheus, path):
    board = json.loads(path.read_text())
    queries = [target["expr"] for panel in board["panels"] for target in panel["targets"]]
    queries += [annotation["expr"] for annotation in board["annotations"]["list"]]
    queries += re.findall(r"label_values\((.*), \w+\)", "\n".join(v["query"] for v in board["templating"]["list"]))
    replica = prometheus("adaptive_steps_total")[0][0]["replica"]
    for query in queries:
        found = prometheus(string.Template(query).substitute(job=".*", replica=replica, __rate_interval="10m"))
        assert found, query
        assert all(math.isfinite(value) for _, value in found), query
    assert all(panel["description"] and panel["fieldConfig"]["defaults"]["unit"] for panel in board["panels"])


def test_the_alerts_read_only_metrics_that_exist(prometheus):
    for name in set(re.findall(r"adaptive_\w+", " ".join(alert.expression for alert in ALERTS))):
        assert prometheus(name), name


def test_the_commands_in_the_tuning_guide(fleet):
    """From a scrambled head. Only the waits are shortened."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tuning.md").read_text(), re.DOTALL)
    commands, outputs = [shlex.split(line, comments=True)[1:] for line in "".join(blocks).splitlines()], {}
    fleet.run("rollout", "start", "--head", "scrambled", "--profile", "graph", "--now")
    with Traffic(fleet, STREAMS), contextlib.chdir(fleet.folder):
        for command in commands:
            shorter = ["--seconds", 6] * ("--seconds" in command) + ["--watch-seconds", 1] * ("--wait" in command)
            outputs.setdefault(" ".join(command[:2]), []).append(fleet.run(*command, *shorter))
    fit, evaluation = outputs["head fit"][0], outputs["head eval"][0]
    assert fit["before"]["auc"] < 0.1 < 0.95 < fit["after"]["auc"]
    assert outputs["rollout start"][0]["rollout"]["verdict"]["outcome"] == "better"
    assert evaluation["heads"]["refit"]["all"]["auc"] > 0.95
    assert evaluation["throughput_change"]["label"] == "simulated"
    assert outputs["head add"][0]["artifact"]["digest"] == fit["artifact"]["digest"]
    assert any(is_measured for *_, is_measured in outputs["profile show"][0]["measured"]["tokens"])
    assert all((fleet.folder / name).stat().st_size > 10_000 for name in ("reliability.png", "costs.png"))
    assert any(sample.name == "adaptive_profile_drift_ratio" for sample in fleet.samples())
    fleet.run("rollout", "start", "--head", "checkpoint", "--profile", "fair", "--now")


def test_a_fit_with_no_traffic_stores_nothing_and_an_interrupted_one_stops_sampling(fleet):
    assert (
        "Too few samples: 0 verdicts" in fleet.run("head", "fit", "--name", "none", "--seconds", 1, expect=1)["error"]
    )
    command = [BIN / "adaptive", "head", "fit", "--name", "none", "--calibrate-only"]
    fit = subprocess.Popen(command, env=user_environment(ADAPTIVE_URL=fleet.url, **fleet.environment))
    wait_for(lambda: "fixed:7" in descriptions(fleet)[0], 60, "sampling to begin")
    fit.send_signal(signal.SIGINT)
    assert fit.wait(20) != 0
    fleet.admin.request("DELETE", "/samples", {"holder": "another"})  # Refused if the fit still held the tap.
    assert "none" not in [head["name"] for head in fleet.run("head", "list")]
    wait_for(lambda: all("policy stock" in each for each in descriptions(fleet)), 5, "the fleet's own policy")


def kill_the_controller(fleet):
    """Returns the phase that the new one finds."""
    (controller,) = fleet.find("adaptive-control")
    controller.kill()

    def status():
        with contextlib.suppress(Unreachable):
            return (found := fleet.admin.status())["engine"] and found

    return wait_for(lambda: fleet.find("adaptive-control") not in ([], [controller]) and status(), 90, "a controller")[
        "rollout"
    ]["phase"]


def test_killing_the_controller_in_each_phase_loses_nothing(fleet):
    def reach(phase):
        assert fleet.admin.wait(lambda status: status["rollout"]["phase"] == phase, 60)["rollout"]["phase"] == phase

    def counted():
        return Counter({s.labels["replica"]: s.value for s in fleet.samples() if s.name == "adaptive_steps_total"})

    steps, found = counted(), []
    with Traffic(fleet, 2):
        with stopped(fleet.find("EngineCore")):  # So that the phase lasts until it is paused.
            fleet.admin.start_rollout(head="sharper", watch_seconds=5)
            fleet.admin.steer("pause")
        found.append(kill_the_controller(fleet))
        fleet.admin.steer("resume")
        reach("trial")
        found.append(kill_the_controller(fleet))
        with stopped(fleet.find("EngineCore")):
            fleet.admin.steer("promote")
            fleet.admin.steer("pause")
        found.append(kill_the_controller(fleet))
        fleet.admin.steer("resume")
        reach("watching")
        found.append(kill_the_controller(fleet))
        reach("done")
    assert found == ["validating", "trial", "promoting", "watching"]
    assert descriptions(fleet) == ["policy stock, head sharper, profile fair"] * 2
    assert (counted() - steps).keys() == steps.keys()


def test_the_token_is_in_no_log(fleet):
    token = (Path(fleet.environment["XDG_STATE_HOME"]) / f"adaptive-verify/tokens/{fleet.port}").read_bytes()
    assert [path for path in Path(fleet.logs).rglob("*") if path.is_file() and token in path.read_bytes()] == []


def test_after_a_full_restart_as_one_rank_the_state_is_there(fleet, config):
    history = fleet.run("rollout", "history")
    fleet.press_ctrl_c()
    assert fleet.process.wait(120) == 0
    smaller = {**config, "replicas": 1, "policy": "learned", "engine": {**SMALL_ENGINE, "max_num_seqs": STREAMS}}
    with Server(fleet.folder, write_config(fleet.folder, smaller)) as single:
        status = single.run("status")
        assert single.run("rollout", "history") == history
        assert status["stable"]["description"] == "policy stock, head sharper, profile fair"
        # The profile was timed on two ranks, so it is kept, reported and not applied.
        assert "tensor_parallel_size 2 (here 1)" in single.errors.read_text()
        assert "The store's policy, stock, is used" in single.errors.read_text()
        assert descriptions(single) == ["policy learned, head checkpoint, profile auto"]

        single.run("profile", "add", fleet.folder / "graph", "--name", "graph-alone")
        single.run("rollout", "start", "--profile", "graph-alone", "--now")
        assert descriptions(single) == ["policy stock, head sharper, profile graph-alone"]
        with Traffic(single, STREAMS):
            assert (
                single.run("rollout", "start", "--head", "scrambled", *QUICK, expect=1)["rollout"]["phase"] == "undone"
            )
