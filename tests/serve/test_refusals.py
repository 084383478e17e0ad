"""A bad start gets one line that names the cause, and exit 1."""

import socket

import pytest

from tests.support.servers import adaptive, free_port, write_config


def refusal(*arguments, **environment):
    result = adaptive("serve", *arguments, **environment)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    *progress, line = result.stderr.splitlines()
    assert all(earlier.startswith(("Starting", "Loading")) for earlier in progress), result.stderr
    return line


def test_a_busy_port():
    with socket.create_server(("127.0.0.1", 0)) as busy:
        assert "already in use. Choose another --port" in refusal("--port", busy.getsockname()[1])


def test_an_open_ingress_with_no_key():
    assert "Set ADAPTIVE_API_KEY" in refusal("--host", "0.0.0.0")


def test_a_missing_config():
    assert refusal("nowhere.yaml") == "error: nowhere.yaml: No such file or directory"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": "/no/such/model"}, "config.yaml:2: model: /no/such/model is neither a folder nor a model"),
        ({"device": "cuda"}, "needs 1 GPU(s) and this machine has 0. Use `device: cpu`"),
    ],
)
def test_a_config_that_cannot_run_here(tmp_path, tiny_target, change, message):
    config = write_config(tmp_path, {"model": tiny_target, "device": "cpu", **change})
    assert message in refusal(config, "--port", free_port(), "--state-dir", tmp_path, CUDA_VISIBLE_DEVICES="")
