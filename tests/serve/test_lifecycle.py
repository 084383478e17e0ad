"""Overload, lost clients, a dead engine and Ctrl-C, on a server that runs two requests at once."""

import json
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.servers import (
    BIN,
    ONE_THREAD,
    SMALL_ENGINE,
    Server,
    is_alive,
    user_environment,
    wait_for,
    wait_until_gone,
    write_config,
)
from tests.support.tiny_models import dspark

LONG = 8000  # Tokens: many seconds, even for the tiny model.


@pytest.fixture(scope="module")
def server(tmp_path_factory, tiny_target, tiny_draft):
    folder = tmp_path_factory.mktemp("lifecycle")
    config = {
        "model": tiny_target,
        **ONE_THREAD,
        "speculation": dspark(tiny_draft),
        "engine": {**SMALL_ENGINE, "max_num_seqs": 2},
        "ingress": {"max_queued_requests": 2},
    }
    # The user's own value for the variable that our HAProxy option rides on.
    with Server(folder, write_config(folder, config), RAY_SERVE_HAPROXY_RETRY_ON="conn-failure") as server:
        yield server


def engine_is_idle(server):
    (engine,) = server.find("EngineCore")
    before = sum(engine.cpu_times()[:2])
    time.sleep(0.5)
    return sum(engine.cpu_times()[:2]) - before < 0.05


@pytest.mark.parametrize("body_delay", [0, 0.1])
@pytest.mark.parametrize("streamed", [False, True])
def test_generation_stops_when_the_client_leaves(server, streamed, body_delay):
    body = json.dumps({"prompt": "abc", "max_tokens": LONG, "ignore_eos": True, "stream": streamed, "n": 8})
    head = "POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    head += f"Content-Length: {len(body)}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", server.port)) as client:
        for packet in (head, body) if body_delay else (head + body,):
            client.sendall(packet.encode())
            time.sleep(body_delay)
        wait_for(lambda: not engine_is_idle(server), 10, "the engine to take the request")
    wait_for(lambda: engine_is_idle(server), 3, "the engine to drop the request")


def test_overload_is_shed_with_503_and_control_still_answers(server):
    with ThreadPoolExecutor(6) as pool:
        with server.stream(max_tokens=LONG), server.stream(max_tokens=LONG):
            waiting = [pool.submit(server.complete, max_tokens=2) for _ in range(6)]
            wait_for(lambda: sum(request.done() for request in waiting) == 4, 10, "four refusals")
            assert server.http.get("/health").status_code == 200
        responses = [request.result() for request in waiting]
    assert sorted(response.status_code for response in responses) == [200] * 2 + [503] * 4
    assert {response.headers["Retry-After"] for response in responses if response.status_code == 503} == {"1"}


def test_bench_compares_policies_and_records_a_scenario_that_replays(server, tmp_path):
    arguments = "--policies learned,off,fixed:1,fixed:7 --concurrency 1,2 --rounds 2 --seconds 0.3 --max-tokens 32"
    report = server.run("bench", *arguments.split(), "--record", tmp_path, "--plot", tmp_path / "plot.svg")
    results = {(result["arm"], result["load"]): result for result in report["results"]}
    assert (report["label"], len(results), len(report["best_fixed"])) == ("CPU", 8, 2)
    assert all(result["tokens_per_second"]["mean"] > 0 for result in results.values())
    assert [rate is not None for rate in results["fixed:1", 2]["acceptance_by_position"]] == [True] + [False] * 6
    assert results["off", 2]["accepted_length"] is None
    first = json.loads((tmp_path / "trace.jsonl").read_text().splitlines()[0])
    assert first.keys() == {"format_version", "confidences", "accepted", "context_len"}
    assert server.run("replay", tmp_path / "scenario.yaml", "--policies", "stock")["label"] == "simulated"


def test_bench_at_an_arrival_rate(server):
    """The seeded arrivals are at 0, 0.15, 0.25 and 1.9 s. Four can't overflow this server, however slow it is."""
    arguments = "--policies off --rate 1 --seconds 1.7 --rounds 1 --max-tokens 4"
    (at_a_rate,) = server.run("bench", *arguments.split())["results"]
    assert at_a_rate["first_token_ms"]["mean"] > 0


def test_an_interrupted_bench_leaves_the_server_as_it_was(server):
    def policy():
        return server.admin.status()["replicas"][0]["running"]["policy"]

    command = [BIN / "adaptive", "bench", "--policies", "off", "--concurrency", "2", "--seconds", "60"]
    bench = subprocess.Popen(
        command, env=user_environment(ADAPTIVE_URL=server.url, **server.environment), stderr=subprocess.PIPE
    )
    wait_for(lambda: policy() == "off" and not engine_is_idle(server), 30, "the benchmark's load")
    bench.send_signal(signal.SIGINT)
    assert b"Traceback" not in bench.communicate(timeout=10)[1]
    wait_for(lambda: policy() == "learned" and engine_is_idle(server), 4, "the server's own policy")
    assert [event["who"] for event in server.run("rollout", "history")] == ["config"]


def test_a_dead_engine_fails_its_streams_and_is_replaced(server):
    with server.stream(max_tokens=LONG) as stream:
        lines = stream.iter_lines()
        next(lines)
        server.find("EngineCore")[0].kill()
        assert any('"error"' in line for line in lines)
    wait_for(lambda: server.http.get("/health").status_code == 503, 60, "the health check to fail")
    wait_for(lambda: server.http.get("/health").status_code == 200, 180, "a new replica")
    assert server.complete(max_tokens=2).status_code == 200


def test_ctrl_c_drains_streams_and_leaves_no_process(server):
    started = server.processes()
    with server.stream(max_tokens=2000, stream_options={"include_usage": True}) as stream:
        lines = stream.iter_lines()
        next(lines)
        server.press_ctrl_c()
        *_, usage, done = filter(None, lines)
    assert done == "data: [DONE]"
    assert json.loads(usage.removeprefix("data:"))["usage"]["completion_tokens"] == 2000
    assert server.process.wait(60) == 0
    assert [process for process in started if is_alive(process)] == []
    wait_until_gone(server.processes, 2)
    assert "Traceback" not in server.errors.read_text()
