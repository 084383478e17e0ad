import contextlib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adaptive.config import DEFAULT_CONFIG, Ingress, load_config
from adaptive.errors import Refusal

DEFAULT = (Path(__file__).parents[2] / "configs/cpu.yaml").read_text()
MINIMAL = "model: m\ndevice: cpu\n"


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("config") / "c.yaml"

    def load(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_config(path)

    return load


@pytest.mark.parametrize(
    "content",
    [
        DEFAULT,
        DEFAULT.replace("\n", "\r\n").encode("utf-8-sig"),
        DEFAULT.encode("utf-16"),
        DEFAULT.replace("_", "-"),
        DEFAULT.replace("max_model_len", "--max-model-len"),
        DEFAULT + "ingress:\nreplicas: 1\n",
    ],
)
def test_a_config_as_people_save_it_reads_like_a_clean_one(load, content):
    assert load(content) == DEFAULT_CONFIG


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (MINIMAL + "replica: 2", "c.yaml:3: replica: unknown key; did you mean replicas?"),
        (MINIMAL + "ingress:\n  prot: 1", "c.yaml:4: ingress.prot: unknown key; did you mean port?"),
        (MINIMAL + "replicas: two", "c.yaml:3: replicas: expected a count"),
        (MINIMAL + "replicas: true", "c.yaml:3: replicas: expected a count"),
        (MINIMAL + "replicas: {min: 3, max: 2}", "min is above max"),
        (MINIMAL + "engine:\n  a-b: 1\n  a_b: 2", "c.yaml:5: a_b is also set on line 4"),
        (MINIMAL + "engine:\n  tensor_parallel_size: many", "tensor_parallel_size should be a whole number"),
        (MINIMAL + "engine:\n  api_key: hunter2", "set ADAPTIVE_API_KEY"),
        (MINIMAL + "speculation: {model: bundled}", "the bundled draft fits"),
        (MINIMAL + "\tengine: {}", "c.yaml:3: not valid YAML"),
        ("device: cpu", "model: Field required"),
        ("model: m\ndevice: gpu", "c.yaml:2: device: Input should be 'cpu', 'cuda' or 'rocm'"),
        ("", "expected keys with values"),
        (b"model: caf\xe9", "save it as UTF-8"),
        ("a: &a [*a]", "not valid YAML"),
        pytest.param("#" * (2 << 20), "limit of 1 MiB", id="large"),
        pytest.param(
            "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(9)),
            "limit of 100,000 values",
            id="aliases",
        ),
    ],
)
def test_a_mistake_gets_one_line_with_its_place_and_cause(load, content, message):
    with pytest.raises(Refusal) as refusal:
        load(content)
    assert message in str(refusal.value)
    assert "\n" not in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


@given(st.integers(0, len(DEFAULT)), st.text(":-[]{}&*!|>'\"%@ \n\t0aé", max_size=6))
def test_a_damaged_config_is_read_or_refused(load, at, damage):
    with contextlib.suppress(Refusal):
        assert load(DEFAULT[:at] + damage + DEFAULT[at:]).device == "cpu"


def test_adaptive_verification_is_on_unless_switched_off(load):
    assert DEFAULT_CONFIG.engine_options["speculative_config"]["enable_adaptive_verification"] is True
    fixed = load(MINIMAL + "speculation: {method: mtp, enable-adaptive-verification: false}")
    assert fixed.engine_options["speculative_config"]["enable_adaptive_verification"] is False


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "example.org", ""])
def test_beyond_loopback_needs_a_key_or_consent(host):
    with pytest.raises(Refusal, match="ADAPTIVE_API_KEY"):
        Ingress().check_exposure(host, has_api_key=False)
    Ingress().check_exposure(host, has_api_key=True)
    Ingress(allow_unauthenticated=True).check_exposure(host, has_api_key=False)
