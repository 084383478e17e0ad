"""Preflight's checks of checkpoints, which need no vLLM."""

import json

import pytest

from adaptive.config import Config
from adaptive.draft import BUNDLED_DRAFT
from adaptive.errors import Refusal
from adaptive.preflight.checkpoint import Checkpoint, read_checkpoint
from adaptive.preflight.drafts import check_draft
from adaptive.preflight.sizes import check_division, check_memory

TARGET = {"hidden_size": 576, "vocab_size": 49152, "num_hidden_layers": 30}
DRAFT = json.loads((BUNDLED_DRAFT / "config.json").read_text())
UNSTATED = {key: value for key, value in DRAFT.items() if key != "sample_from_anchor"}
SPECULATORS = {"speculators_config": {}, "markov_rank": 8, "block_size": 8, "transformer_layer_config": TARGET}
EMBEDDED = {**TARGET, "dspark_block_size": 7}


def problems(target, draft, **speculation):
    speculation = {"method": "dspark", "num_speculative_tokens": 7, **speculation}
    target, draft = (Checkpoint(each) if isinstance(each, dict) else each for each in (target, draft))
    return [
        str(finding) for finding in check_draft(Config(model="m", device="cpu", speculation=speculation), target, draft)
    ]


@pytest.mark.parametrize(
    ("target", "draft", "speculation"),
    [
        (TARGET, read_checkpoint(str(BUNDLED_DRAFT), None), {}),
        ({"text_config": TARGET}, DRAFT, {}),
        (TARGET, UNSTATED, {"sample_from_anchor": True}),
        (TARGET, SPECULATORS, {"sample_from_anchor": False}),
        (TARGET, Checkpoint({**DRAFT, "enable_confidence_head": False}, ["fc.weight"]), {}),
        (Checkpoint(EMBEDDED, ["mtp.2.confidence_head.proj.weight"]), None, {}),
        (
            Checkpoint({**TARGET, "num_nextn_predict_layers": 1}, ["model.layers.30.eh_proj.weight"]),
            None,
            {"method": "mtp"},
        ),
    ],
)
def test_a_fitting_draft_passes(target, draft, speculation):
    assert problems(target, draft, **speculation) == []


@pytest.mark.parametrize(
    ("target", "draft", "speculation", "cause"),
    [
        (TARGET, None, {}, "holds no dspark draft"),
        ({**TARGET, "num_nextn_predict_layers": 0}, None, {"method": "mtp"}, "holds no mtp draft"),
        (Checkpoint(EMBEDDED, ["model.layers.0.mlp.weight"]), None, {}, "holds no dspark draft"),
        (TARGET, TARGET, {}, "no DSpark draft"),
        (Checkpoint(EMBEDDED, ["mtp.0.norm.weight"]), None, {}, "a head of random weights"),
        (TARGET, Checkpoint(DRAFT, ["fc.weight"]), {}, "a head of random weights"),
        ({**TARGET, "hidden_size": 960}, DRAFT, {}, "another target: hidden_size 576 (here 960)"),
        ({**TARGET, "vocab_size": 32000}, DRAFT, {}, "another target: vocab_size 49152 (here 32000)"),
        ({**TARGET, "num_hidden_layers": 24}, DRAFT, {}, "it reads layer 29 (here the last is 23)"),
        (TARGET, {"backbone_hidden_size": 64, "text_config": TARGET}, {"method": "mtp"}, "hidden_size 64"),
        (TARGET, UNSTATED, {}, "the draft does not say"),
        (TARGET, SPECULATORS, {}, "confirm with speculation.sample_from_anchor: false"),
        (TARGET, UNSTATED, {"sample_from_anchor": False}, "given as [False], and vLLM would take True"),
        (TARGET, {**DRAFT, "sample_from_anchor": "false"}, {}, "given as ['false'], and vLLM would take True"),
        (TARGET, {**UNSTATED, "dflash_config": {"sample_from_anchor": False}}, {}, "vLLM would take True"),
        (
            TARGET,
            {"sample_from_anchor": True, "dflash_config": {"sample_from_anchor": False}},
            {"method": "dflash"},
            "ambiguous",
        ),
        (TARGET, {"block_size": 7}, {"method": "dflash"}, "trained for blocks of 6 tokens, not 7"),
    ],
)
def test_a_draft_that_does_not_fit_is_found(target, draft, speculation, cause):
    (problem,) = problems(target, draft, **speculation)
    assert cause in problem


@pytest.mark.parametrize(("ranks", "fix"), [(3, []), (9, []), (2, ["use one of 1, 3, 9"]), (6, ["use one of 1, 3, 9"])])
def test_ranks_must_divide_the_heads(ranks, fix):
    config = Config(model="m", device="cpu", engine={"tensor_parallel_size": ranks})
    model = Checkpoint({"num_attention_heads": 9, "num_key_value_heads": 3, "intermediate_size": 1152})
    assert [finding.fix for finding in check_division(config, [model])] == fix


def test_an_index_gives_the_weights_real_size(tmp_path):
    (tmp_path / "config.json").write_text("\ufeff{}\r\n")
    index = {"metadata": {"total_size": 100 << 30}, "weight_map": {"a": "absent.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    checkpoints = [read_checkpoint(str(tmp_path), None)]
    found = {
        gpu: list(check_memory(Config(model="m", device="cuda", gpu=gpu), checkpoints)) for gpu in ("h100", "h200")
    }
    assert found["h200"] == []
    assert "at least 100 GiB, and 1 H100 at 100% have 80" in found["h100"][0].problem


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("config.json", "{", "not valid JSON"),
        ("config.json", "[]", "not a JSON object"),
        ("a.safetensors", "x", "not a whole"),
    ],
)
def test_a_damaged_checkpoint_is_named(tmp_path, name, content, cause):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / name).write_text(content)
    with pytest.raises(Refusal, match=cause):
        read_checkpoint(str(tmp_path), None)
