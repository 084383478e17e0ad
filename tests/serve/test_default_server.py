"""`adaptive serve` with no config, behind an API key, with every socket call recorded."""

import ipaddress
import json
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import psutil
import pytest
from huggingface_hub import snapshot_download

from adaptive.draft import TARGET_MODEL
from tests.support.servers import BIN, Server, need, user_environment, wait_for

KEY = "a key with spaces"
QUESTION = [{"role": "user", "content": "Explain what a prime number is."}]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    snapshot_download(TARGET_MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    folder = tmp_path_factory.mktemp("default")
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-e",
        "trace=connect,bind",
        "-e",
        "signal=none",
        "-o",
        "sockets.txt",
    ]
    with Server(
        folder, command=[*(trace if shutil.which("strace") else []), BIN / "adaptive"], ADAPTIVE_API_KEY=KEY
    ) as s:
        s.sockets = folder / "sockets.txt"
        yield s


@pytest.fixture(scope="module")
def client(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY, max_retries=0)


def chat(client, **options):
    options = {"messages": QUESTION, "max_tokens": 24, "temperature": 0, **options}
    return client.chat.completions.create(model=TARGET_MODEL, **options)


def reply(client, **options):
    return chat(client, **options).choices[0].message.content


def test_chat_streamed_or_not(client):
    assert [model.id for model in client.models.list()] == [TARGET_MODEL]
    whole = reply(client)
    assert "prime number" in whole
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chat(client, stream=True)) == whole


def test_completions_streamed_or_not_with_a_stop_string(client):
    request = {"model": TARGET_MODEL, "prompt": "1, 2, 3, 4,", "max_tokens": 40, "temperature": 0, "stop": [" 9"]}
    choice = client.completions.create(**request).choices[0]
    assert (choice.text, choice.finish_reason) == (" 5, 6, 7, 8,", "stop")
    assert "".join(chunk.choices[0].text for chunk in client.completions.create(**request, stream=True)) == choice.text


def test_a_seed_repeats_a_sample(client):
    first, again, other = (reply(client, temperature=1, top_p=0.95, seed=seed) for seed in (1, 1, 2))
    assert first == again != other


def test_the_narrowest_top_k_and_top_p_are_greedy(client):
    greedy = reply(client)
    assert reply(client, temperature=1, extra_body={"top_k": 1}) == greedy
    assert reply(client, temperature=1, top_p=0.001) == greedy


@pytest.mark.parametrize("penalty", ["frequency_penalty", "presence_penalty", "repetition_penalty"])
def test_penalties_break_a_loop(server, penalty):
    def text(**options):
        return server.complete("I like it. I like it.", max_tokens=32, temperature=0, **options).json()["choices"][0][
            "text"
        ]

    assert text(**{penalty: 2.0}).count("like") < text().count("like")


def test_logprobs_describe_each_token(client):
    choice = chat(client, logprobs=True, top_logprobs=3).choices[0]
    assert "".join(entry.token for entry in choice.logprobs.content) == choice.message.content
    for entry in choice.logprobs.content:
        assert len(entry.top_logprobs) == 3
        assert entry.logprob == max(top.logprob for top in entry.top_logprobs) < 0


@pytest.mark.parametrize("temperature", [0, 1])
def test_output_follows_a_json_schema(client, temperature):
    properties = {"prime": {"type": "boolean"}, "colour": {"enum": ["red", "blue"]}}
    schema = {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
    wanted = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    answer = json.loads(reply(client, response_format=wanted, max_tokens=200, temperature=temperature, seed=0))
    assert answer["colour"] in ("red", "blue")
    assert isinstance(answer["prime"], bool)


def test_bad_requests_get_a_4xx_and_disturb_no_stream(server, client):
    expected = reply(client, max_tokens=64)
    with ThreadPoolExecutor(1) as pool:
        stream = pool.submit(
            lambda: [c.choices[0].delta.content or "" for c in chat(client, max_tokens=64, stream=True)]
        )
        responses = [
            server.http.post("/v1/completions", content=b"{not json", headers={"Content-Type": "application/json"}),
            server.http.post("/v1/chat/completions", json={"messages": "hello"}),
            server.complete("word " * 5000),
            server.complete(max_tokens=10**6),
            server.complete(top_p=7),
            server.complete([10**9]),
            server.complete(logit_bias={"999999": 1}),
            server.complete(model="another"),
            server.complete("x" * (33 << 20)),
        ]
        assert "".join(stream.result()) == expected
    assert [response.status_code for response in responses] == [400] * 7 + [404, 413]
    assert all(response.json()["error"]["message"] for response in responses)


@pytest.mark.parametrize("authorization", ["", "Bearer wrong", f"Basic {KEY}"])
def test_inference_needs_the_key(server, authorization):
    for method, path in [("GET", "/v1/models"), ("POST", "/v1/completions"), ("POST", "/v1/v1/completions")]:
        assert server.http.request(method, path, headers={"Authorization": authorization}).status_code == 401


@pytest.mark.parametrize(
    "route", ["invocations", "scale_elastic_ep", "load_lora_adapter", "tokenize", "collective_rpc"]
)
def test_other_routes_of_vllm_are_closed(server, route):
    for path in (f"/{route}", f"/v1/{route}", f"/v1/models/%2e%2e/%2e%2e/{route}"):
        assert server.http.post(path, json={"prompt": "a"}).status_code == 404


def test_metrics_name_the_model_and_not_its_cached_files(server):
    names = wait_for(lambda: {s.labels["model_name"] for s in server.samples() if "model_name" in s.labels}, 10, "them")
    assert names == {TARGET_MODEL}


def test_health_needs_no_key(server):
    assert httpx.get(f"{server.url}/health").json() == {"replicas": 1}


def test_the_admin_token_is_made_for_local_clients_and_the_key_is_not_it(server):
    assert server.http.get("/admin/status").status_code == 401
    assert server.run("status")["replicas"][0]["running"]["policy"] == "learned"


def test_a_schema_holds_while_the_drafter_is_skipped(server, client):
    server.run("rollout", "start", "--policy", "off", "--now")
    test_output_follows_a_json_schema(client, temperature=0)
    assert server.run("rollout", "undo")["stable"]["policy"] == "learned"


def test_vllm_bench_serve(server, tmp_path):
    options = (
        f"--base-url {server.url} --model {TARGET_MODEL} --num-prompts 4 --random-input-len 16 --random-output-len 8"
    )
    command = [BIN / "vllm", "bench", "serve", *options.split(), "--save-result", "--result-filename", "result.json"]
    environment = user_environment(OPENAI_API_KEY=KEY, HF_HUB_OFFLINE="1", ADAPTIVE_DEVICE="cpu")
    subprocess.run(command, cwd=tmp_path, env=environment, check=True, capture_output=True)
    result = json.loads((tmp_path / "result.json").read_text())
    assert (result["completed"], result["total_output_tokens"]) == (4, 32)


def is_loopback(address):
    parsed = ipaddress.ip_address(address)
    return (getattr(parsed, "ipv4_mapped", None) or parsed).is_loopback


def test_every_listener_is_on_loopback(server):
    sockets = [(process.name(), s) for process in server.processes() for s in process.net_connections("inet")]
    listeners = [(name, s.laddr.ip) for name, s in sockets if s.status == psutil.CONN_LISTEN]
    assert len(listeners) > 5
    assert [listener for listener in listeners if not is_loopback(listener[1])] == []


def test_no_connection_left_loopback(server):
    need("strace")
    connections = re.findall(r'connect\(.*AF_INET6?, sin6?_port=htons\((\d+)\).*?"([^"]+)"', server.sockets.read_text())
    assert len(connections) > 10
    assert {(port, address) for port, address in connections if not is_loopback(address) or port == "53"} == set()
