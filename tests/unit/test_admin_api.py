"""The control application on a real store, with reports put in by hand."""

import asyncio
import contextlib
import json
import pickle
import resource

import ml_dtypes
import numpy as np
import pytest
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save

from adaptive.artifacts.head import Head
from adaptive.artifacts.profile import read_profile
from adaptive.config import DEFAULT_CONFIG
from adaptive.errors import Refusal
from adaptive.metrics.replica_metrics import render
from adaptive.metrics.tally import Tally
from adaptive.rollout import roster
from adaptive.rollout.control import Control
from adaptive.rollout.ledger import Ledger
from adaptive.rollout.revision import Revision
from adaptive.rollout.sqlite_store import SqliteStore
from deployments.control_api import Access, control_api
from deployments.credentials import digest
from tests.support.fleet_state import ENGINE, report

WEIGHT = "model.mtp.2.confidence_head.proj.weight"
ONES = np.ones((1, 4), np.float32)
HEAD = save({WEIGHT: ONES})
CURVES = {"verify_curve": [[1, 5], [8, 6]], "draft_curve": [[1, 1]]}


def profile(**changes):
    return json.dumps(CURVES | changes).encode()


def client_of(control, metrics_token=None, is_on_loopback=True):
    access = Access(digest(b"admin"), metrics_token and digest(metrics_token), is_on_loopback)
    return TestClient(control_api(control, DEFAULT_CONFIG, access), headers={"Authorization": "Bearer admin"})


@pytest.fixture
def control(tmp_path):
    control = Control(Ledger(SqliteStore(tmp_path), Revision()), "cluster")
    control.roster.hear(report(metrics=render("a", Tally(3, 0), 0)))
    asyncio.run(control.tick())
    return control


@pytest.fixture
def api(control):
    with client_of(control) as api:
        yield api


def test_every_admin_route_needs_the_token(api):
    paths = api.get("/admin/openapi.json").json()["paths"]
    routes = [(method, path) for path, methods in paths.items() for method in methods]
    assert len(routes) > 10
    for method, path in [*routes, ("get", "/openapi.json"), ("get", "/unknown")]:
        for authorization in ("", "Bearer", "Bearer admi", "Basic admin"):
            assert api.request(method, f"/admin{path}", headers={"Authorization": authorization}).status_code == 401


@pytest.mark.parametrize(
    ("token", "is_on_loopback", "sent", "code"),
    [
        (None, True, "", 200),
        (None, False, "", 401),
        (b"m", False, "m", 200),
        (b"m", True, "", 401),
        (None, False, "admin", 200),
    ],
)
def test_metrics_need_a_token_beyond_loopback(control, token, is_on_loopback, sent, code):
    api = client_of(control, token, is_on_loopback)
    assert api.get("/metrics", headers={"Authorization": f"Bearer {sent}"}).status_code == code
    assert api.get("/admin/status", headers={"Authorization": "Bearer m"}).status_code == 401


def test_a_silent_replica_shows_as_stale_then_goes(api, control):
    assert 'adaptive_replica_stale{replica="a"} 0.0' in api.get("/metrics").text
    control.roster.members["a"].heard -= roster.STALE_SECONDS
    assert 'adaptive_replica_stale{replica="a"} 1.0' in api.get("/metrics").text
    assert api.get("/health").status_code == 503
    control.roster.members["a"].heard -= roster.FORGOTTEN_SECONDS
    assert 'replica="a"' not in api.get("/metrics").text


@pytest.mark.parametrize(
    ("kind", "content", "same"),
    [
        ("head", HEAD, save({"confidence_head.proj.weight": ONES.astype(ml_dtypes.bfloat16), "other": ONES})),
        ("profile", profile(), json.dumps(CURVES, indent=2).replace("\n", "\r\n").encode("utf-8-sig")),
    ],
    ids=["head", "profile"],
)
def test_an_artifact_is_named_by_its_content(api, kind, content, same):
    def add(name, body):
        return api.put(f"/admin/artifacts/{kind}/{name}", content=body).json()

    first = add("a", content)
    exported = api.get(f"/admin/artifacts/{kind}/a").content
    assert first["was_bound"]
    assert not add("b", exported)["was_bound"]
    assert add("a", same)["artifact"]["digest"] == first["artifact"]["digest"]
    assert [each["digest"] for each in api.get(f"/admin/artifacts/{kind}").json()] == [first["artifact"]["digest"]] * 2
    assert api.delete(f"/admin/artifacts/{kind}/a").status_code == 204
    assert api.get(f"/admin/artifacts/{kind}/b").content == exported


BAD_FILES = {
    "may be truncated": ("head", HEAD[:-3]),
    "is a pickle": ("head", pickle.dumps({"a": 1})),
    "NaN or infinite": ("head", save({WEIGHT: ONES * np.nan})),
    "has shape [1, 5]; this draft needs [1, 4]": ("head", save({WEIGHT: np.ones((1, 5))})),
    "has a bias, and this draft's head has none": (
        "head",
        save({WEIGHT: ONES, "confidence_head.proj.bias": np.ones(1)}),
    ),
    "is I32": ("head", save({WEIGHT: ONES.astype(np.int32)})),
    "no tensor named": ("head", save({"weight": ONES})),
    "several heads": ("head", save({WEIGHT: ONES, "confidence_head.proj.weight": ONES})),
    "Temperatures must be positive": ("head", Head({"weight": ONES, "temperatures": np.zeros(3)}).to_bytes()),
    "model other (here target)": (
        "head",
        Head({"weight": ONES}, ENGINE.fingerprint("head") | {"model": "other"}).to_bytes(),
    ),
    "device H200 (here cpu)": ("profile", profile(fingerprint=ENGINE.fingerprint("profile") | {"device": "H200"})),
    "sizes must increase": ("profile", profile(verify_curve=[[8, 6], [1, 5]])),
    "greater than or equal to 0": ("profile", profile(draft_curve=[[1, -1]])),
    "draft_curve.0.1": ("profile", profile(draft_curve=[[1, float("nan")]])),
    "not valid JSON": ("profile", profile()[:-2]),
    "did you mean cudagraph_limit": ("profile", profile(cudagraph_limt=8)),
    "format_version": ("profile", profile(format_version=2)),
    "over the limit of 512 KiB": ("head", bytes(600 << 10)),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_refused_with_its_cause(api, control, cause):
    kind, content = BAD_FILES[cause]
    response = api.put(f"/admin/artifacts/{kind}/bad", content=content)
    assert response.status_code in (409, 413)
    assert cause in response.json()["detail"]
    assert control.ledger.refresh().artifacts == []


@given(
    st.sampled_from([(Head.read, HEAD), (read_profile, profile())]),
    st.integers(0, 120),
    st.binary(max_size=3),
    st.integers(0, 3),
)
def test_a_damaged_file_is_read_or_refused(sample, at, damage, removed):
    read, content = sample
    with contextlib.suppress(Refusal):
        assert read(content[:at] + damage + content[at + removed :]).bound_to(ENGINE).fingerprint


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"head": "nope"}, "There is no head named 'nope'. There are: checkpoint."),
        ({"policy": "fixed:4"}, "proposes 3 tokens"),
        ({"policy": "fast"}, "is not a policy"),
        ({"polcy": "off"}, "did you mean policy"),
    ],
)
def test_a_bad_rollout_is_refused(api, body, cause):
    assert cause in api.post("/admin/rollouts", json=body).text
    assert api.get("/admin/status").json()["rollout"] is None


def test_a_name_keeps_its_content(api):
    api.put("/admin/artifacts/profile/p", content=profile())
    assert "never change" in api.put("/admin/artifacts/profile/p", content=profile(cudagraph_limit=8)).text
    for name in ("auto", "a b", "-x", "x" * 64):
        assert api.put(f"/admin/artifacts/profile/{name}", content=profile()).status_code == 409


def test_a_full_disk_fails_the_command_and_changes_nothing(api, control):
    before, limits = control.ledger.store.read(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        responses = [
            api.put("/admin/artifacts/head/h", content=HEAD),
            api.post("/admin/rollouts", json={"policy": "off"}),
        ]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [response.status_code for response in responses] == [503, 503]
    assert control.ledger.store.read() == before
    assert api.get("/admin/status").json()["rollout"] is None


def test_a_benchmark_and_a_rollout_exclude_each_other(api, control):
    def borrow(holder, **params):
        return api.put("/admin/benchmark/policy", params={"holder": holder, **params}).status_code

    assert (borrow("x", policy="off"), borrow("y", policy="stock")) == (200, 409)
    assert control.assignment("a").revision.policy == "off"
    assert api.post("/admin/rollouts", json={"policy": "stock"}).status_code == 409
    assert borrow("x", policy="off", seconds=1e-9) == 200
    assert control.assignment("a").revision.policy == "learned"
    assert api.post("/admin/rollouts", json={"policy": "stock"}).status_code == 200
    assert borrow("x", policy="off") == 409


def test_a_profile_keeps_its_remarks():
    assert read_profile(profile(notes="a", source="b")).notes == {"notes": "a", "source": "b"}
    assert read_profile(profile(notes={"why": "a"}, source="b")).notes == {"why": "a", "source": "b"}
