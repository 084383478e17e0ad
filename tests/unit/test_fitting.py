import json
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from scipy.special import expit

from adaptive.artifacts.fitting import fit_head, fit_temperatures
from adaptive.artifacts.head import Head
from adaptive.artifacts.importing import import_head
from adaptive.artifacts.samples import Samples
from adaptive.artifacts.scoring import confidences_of, score
from adaptive.budget.steps import labels
from adaptive.errors import Refusal

WIDTH, POSITIONS = 40, 3
TRUTH = np.random.default_rng(0).normal(size=WIDTH) / 4


def head(weight, bias=None):
    return Head({"weight": np.float32([weight]), **({} if bias is None else {"bias": np.float32([bias])})})


def blocks(count, seed=1, bias=0.0, temperatures=1.0, trimmed=True):
    """Unlabelled rows are there too, and say `rejected`, as they do on the wire."""
    rng = np.random.default_rng(seed)
    features = (rng.normal(size=(count, POSITIONS, WIDTH)) + 0.3).astype(ml_dtypes.bfloat16)
    probabilities = expit((features.astype(float) @ TRUTH + bias) / temperatures)
    verified = rng.integers(0, POSITIONS + 1, count) if trimmed else np.full(count, POSITIONS)
    accepted = np.minimum((rng.random(probabilities.shape) < probabilities).cumprod(axis=1).sum(axis=1), verified)
    judged, passed = labels(verified, accepted, POSITIONS)
    position, request = np.tile(np.arange(POSITIONS), count), np.arange(count * POSITIONS) // (20 * POSITIONS)
    return Samples(features.reshape(-1, WIDTH).view(np.uint16), position, judged.ravel(), passed.ravel(), request)


def scored(candidate, **options):
    fresh = blocks(20_000, seed=2, **options)
    return score(confidences_of(candidate, fresh[fresh.judged]), fresh.passed[fresh.judged])


@pytest.mark.parametrize("bias", [None, 0.7])
def test_a_spoiled_head_is_mended_and_trimmed_drafts_are_not_taken_for_rejections(bias):
    samples, truth = blocks(10_000, bias=bias or 0), head(TRUTH, bias)
    fit = fit_head(head(np.roll(TRUTH, 1), bias), [samples[:9000], samples[9000:]])
    assert fit.head.tensors.keys() == truth.tensors.keys()
    assert fit.before["auc"] < 0.65 < fit.after["auc"]
    assert scored(fit.head, bias=bias or 0)["auc"] > scored(truth, bias=bias or 0)["auc"] - 0.005
    assert scored(fit.head, bias=bias or 0)["calibration_error"] < 0.02


def test_few_samples_do_not_harm_a_good_head():
    fit = fit_head(head(TRUTH, 0), [blocks(600)])
    assert scored(fit.head)["auc"] > scored(head(TRUTH, 0))["auc"] - 0.003


def test_sequential_scaling_finds_each_positions_temperature():
    temperatures = np.array([2.0, 0.5, 1.0])
    fit = fit_temperatures(head(TRUTH), [blocks(30_000, temperatures=temperatures, trimmed=False)], POSITIONS)
    assert fit.head.tensors["temperatures"] == pytest.approx(temperatures, rel=0.25)
    assert fit.after["calibration_error"] < fit.before["calibration_error"] / 2


def test_too_few_samples_or_one_class_is_refused():
    samples = blocks(2000)
    with pytest.raises(Refusal, match="Too few samples"):
        fit_head(head(TRUTH), [samples[:300]])
    with pytest.raises(Refusal, match="Nearly every draft was rejected"):
        fit_head(head(TRUTH), [replace(samples, passed=samples.passed & False)])


def test_scores_by_hand():
    scores = score(np.array([0.9, 0.65, 0.65, 0.1]), np.array([True, True, False, False]))
    assert scores == pytest.approx({"samples": 4, "auc": 0.875, "calibration_error": 0.125, "brier": 0.14125})


def checkpoint(folder, names, dtype=torch.bfloat16):
    """The other shard is absent, so reading it would fail."""
    save_file(
        {name: torch.tensor([[1.0, -2.0]]).to(dtype) for name in names} | {"big": torch.zeros(1 << 18)},
        folder / "b.safetensors",
    )
    index = {"weight_map": {"embed.weight": "a.safetensors", **dict.fromkeys(names, "b.safetensors")}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return str(folder)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn])
@pytest.mark.parametrize("prefix", ["", "model.", "mtp.2."])
def test_a_head_comes_out_of_a_checkpoint_or_its_shard(tmp_path, prefix, dtype):
    folder = checkpoint(tmp_path, [f"{prefix}confidence_head.proj.weight"], dtype)
    for source in (folder, f"{folder}/b.safetensors"):
        assert import_head(source).tensors["weight"].tolist() == [[1, -2]]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["lm_head.weight"], "has no confidence head"),
        (["mtp.1.confidence_head.proj.weight", "mtp.2.confidence_head.proj.weight"], "has several heads: mtp.1."),
        (["confidence_head.proj.weight", "confidence_head.proj.weight_scale"], "is quantized"),
    ],
)
def test_a_checkpoint_without_one_plain_head_is_refused(tmp_path, names, cause):
    with pytest.raises(Refusal, match=cause):
        import_head(checkpoint(tmp_path, names))


def test_sglangs_calibration_file(tmp_path):
    folder, path = checkpoint(tmp_path, ["confidence_head.proj.weight"]), tmp_path / "sts.json"
    path.write_bytes('{"temperatures": [1.5, 1], "dataset": "", "ece_before": []}\r\n'.encode("utf-8-sig"))
    assert import_head(folder, path).tensors["temperatures"].tolist() == [1.5, 1]
    path.write_text('{"temperatures": [1.5, 0]}')
    with pytest.raises(Refusal, match=r"temperatures\.1: Input should be greater than 0"):
        import_head(folder, path)
