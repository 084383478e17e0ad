"""`adaptive check` on vLLM's real engine config. Each call has a process of its own, as the command's does."""

import copy
import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
import yaml

from adaptive.config import Config, load_config
from tests.support.servers import adaptive, shared_data, user_environment, write_config
from tests.support.tiny_methods import METHODS
from tests.support.tiny_models import dspark

CONFIGS = Path(__file__).parents[2] / "configs"
FLAGSHIP = yaml.safe_load((CONFIGS / "deepseek-v4-pro-h200.yaml").read_text())


def check_all(configs):
    """They name one GPU, since a process can stand in for only one."""
    from adaptive.engine.preflight import preflight

    return [preflight(config) for config in configs]


def findings_of(configs):
    with pytest.MonkeyPatch.context() as patch, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for name in os.environ.keys() - user_environment().keys():
            patch.delenv(name)
        found = pool.submit(check_all, list(configs.values())).result()
    return {
        name: [f"{each.severity}: {'.'.join(each.location)}: {each}" for each in own]
        for name, own in zip(configs, found, strict=True)
    }


def flagship(engine=(), speculation=(), **changes):
    config = copy.deepcopy(FLAGSHIP) | {"model": str(shared_data("DeepSeek-V4-Pro-0813")), **changes}
    config["engine"] |= dict(engine)
    config["speculation"] |= {"num_speculative_tokens": 5, **dict(speculation)}
    return config


def graphs(**settings):
    return {"engine": {"compilation_config": FLAGSHIP["engine"]["compilation_config"] | settings}}


MISTAKES = {
    "error: engine.enforce_eager: adaptive verification needs full CUDA graphs": {"engine": {"enforce_eager": True}},
    "error: engine.compilation_config.cudagraph_mode: ": graphs(cudagraph_mode="PIECEWISE"),
    "error: engine.enable_lora: ": {"engine": {"enable_lora": True}},
    "error: engine.pipeline_parallel_size: ": {"engine": {"pipeline_parallel_size": 2}},
    "error: engine.enable_return_routed_experts: ": {"engine": {"enable_return_routed_experts": True}},
    "error: speculation.method: ngram gives no confidences": {"speculation": {"method": "ngram"}},
    "error: speculation.method: the checkpoint holds no eagle3 draft": {"speculation": {"method": "eagle3"}},
    "error: speculation.prefill_context_kv_only: this would switch": {"speculation": {"prefill_context_kv_only": True}},
    "error: speculation.prefill_skip_draft_verification: ": {"speculation": {"prefill_skip_draft_verification": True}},
    "error: speculation.rejection_sample_method: fly is lossy": {"speculation": {"rejection_sample_method": "fly"}},
    "error: speculation.rejection_sample_method: synthetic": {"speculation": {"rejection_sample_method": "synthetic"}},
    "error: engine.attention_backend: FLASHINFER can't verify": {"engine": {"attention_backend": "FLASHINFER"}},
    "error: engine.tensor_parallel_size: 12 ranks can't share 128": {"engine": {"tensor_parallel_size": 12}},
    "error: gpu: the weights need at least 722 GiB, and 4 H200": {"engine": {"tensor_parallel_size": 4}},
    "error: engine.max_model_length: unknown key; did you mean max_model_len?": {"engine": {"max_model_length": 9}},
    "error: engine.block_size: invalid": {"engine": {"block_size": "big"}},
    "error: engine.enable_prefix_caching: expected true or false": {"engine": {"enable_prefix_caching": "maybe"}},
    "error: speculation.draft_sampling_method: unknown key; did you": {"speculation": {"draft_sampling_method": "x"}},
    "error: speculation.model: /no/draft is neither a folder": {"speculation": {"model": "/no/draft"}},
    "warning: speculation.num_speculative_tokens: the draft was trained for blocks of 5": {
        "speculation": {"num_speculative_tokens": 7}
    },
    "warning: engine.compilation_config: CUDA graphs end at 498 tokens": {"engine": {"compilation_config": {}}},
    "warning: engine.max_num_seqs: vLLM verifies at most 2076": {
        "engine": {"max_num_seqs": 512, "compilation_config": {"max_decode_cudagraph_capture_requests": 512}}
    },
    "warning: engine.max_model_len: start-up costs are timed at a context of 8192": {
        "engine": {"max_model_len": 800000}
    },
}


@pytest.fixture(scope="module")
def on_h200(tmp_path_factory):
    configs = {expected: flagship(**change) for expected, change in MISTAKES.items()}
    configs["clean"] = flagship(engine={"max_logprobs": 20})
    configs["several"] = flagship(
        {"enforce_eager": True, "enable_lora": True, "max_model_length": 9, "compilation_config": {}},
        {"rejection_sample_method": "fly"},
    )
    for name, save in METHODS.items():
        model, speculation, _ = save(tmp_path_factory.mktemp(name))
        configs[name] = yaml.safe_load((CONFIGS / f"{name}.yaml").read_text()) | {"model": model}
        configs[name]["speculation"] |= speculation
        configs[name]["engine"] |= {"max_model_len": 8192}
    return findings_of({name: Config(**config) for name, config in configs.items()})


@pytest.mark.parametrize("expected", MISTAKES)
def test_each_mistake_is_found_alone(on_h200, expected):
    (finding,) = on_h200[expected]
    assert finding.startswith(expected)


@pytest.mark.parametrize("name", ["clean", *METHODS])
def test_sound_configs_have_no_findings(on_h200, name):
    """The small configs' own options, on tiny checkpoints of their method."""
    assert on_h200[name] == []


def test_all_findings_come_at_once(on_h200):
    places = sorted(finding.split(": ")[1].rpartition(".")[2] for finding in on_h200["several"])
    assert places == [
        "compilation_config",
        "enable_lora",
        "enforce_eager",
        "max_model_length",
        "rejection_sample_method",
    ]


@pytest.mark.parametrize("gpu", ["b300", "h200", "mi355x"])
def test_the_flagship_configs_pass(gpu):
    folder = shared_data("DeepSeek-V4-Pro-0813")
    result = adaptive("check", CONFIGS / f"deepseek-v4-pro-{gpu}.yaml", "--model-folder", folder, "--json")
    assert result.returncode == 0, result.stdout + result.stderr
    (finding,) = json.loads(result.stdout)["findings"]
    assert (finding["severity"], finding["location"]) == ("warning", ["speculation", "num_speculative_tokens"])


@pytest.mark.parametrize(
    ("device", "gpu", "engine", "backend"),
    [("cuda", "A100", {}, "FLASH_ATTN"), ("rocm", "MI300X", {"attention-backend": "ROCM_AITER_FA"}, "ROCM_AITER_FA")],
)
def test_a_backend_that_cannot_on_this_gpu(tmp_path, tiny_target, tiny_draft, device, gpu, engine, backend):
    config = {"model": tiny_target, "device": device, "gpu": gpu, "speculation": dspark(tiny_draft), "engine": engine}
    result = adaptive("check", write_config(tmp_path, config))
    assert result.returncode == 1
    assert f"engine.attention_backend: {backend} can't verify trimmed drafts in a CUDA graph on {gpu}" in result.stdout


def test_on_the_cpu(tiny_target):
    changes = {"dtype": {"engine": {"dtype": "bfloat16"}}, "no gpu": {"device": "cuda"}}
    found = findings_of(
        {name: Config(**{"model": tiny_target, "device": "cpu", **own}) for name, own in changes.items()}
    )
    assert "does not support a dtype other than float32" in found["dtype"][0]
    assert "device: this machine has no cuda GPU to check against; name the one" in found["no gpu"][0]


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*-mi300x.yaml")), ids=lambda path: path.stem)
def test_an_mi300x_config_differs_in_its_hardware_only(path):
    amd, nvidia = load_config(path), load_config(CONFIGS / path.name.replace("-mi300x", ""))
    engine = {**amd.engine, "tensor_parallel_size": 1}
    assert amd.model_copy(update={"device": "cuda", "gpu": "H200", "engine": engine}) == nvidia
