"""The trainer works from scratch, and a head can be fetched by a Hugging Face id."""

import pytest
import torch

from adaptive.artifacts.importing import import_head
from adaptive.draft import BUNDLED_DRAFT, TARGET_MODEL, precision, train
from adaptive.errors import Refusal
from tests.support import engines


def train_and_serve(folder):
    train.SHORT_LENGTH, histories, fit = 110, [], train.fit
    train.fit = lambda *args: histories.append(fit(*args))
    train.main(folder / "corpus", folder / "draft", shards=1, rows=8, steps=30, learning_rate=3e-3)
    speculation = {"method": "dspark", "model": str(folder / "draft"), "enable_adaptive_verification": False}
    llm = engines.start(TARGET_MODEL, {**speculation, "num_speculative_tokens": 7})
    shard = train.load_file(folder / "corpus/0000.safetensors")
    rows = zip(shard["tokens"], shard["in_reply"], strict=True)
    engines.generate(
        llm,
        [tokens[: in_reply.int().argmax() + 1].tolist() for tokens, in_reply in rows if in_reply.any()],
        max_tokens=16,
    )
    return histories[0], engines.counters(llm)


def test_a_draft_trained_from_scratch_is_accepted_by_vllm(tmp_path):
    lengths, counters = engines.isolated(train_and_serve, tmp_path)
    assert lengths[0] < 1.2 < 1.6 < lengths[-1]
    # It has learned these replies by heart, which shows in vLLM only if both compute alike.
    assert counters["spec_decode_num_accepted_tokens"] > 0.5 * counters["spec_decode_num_drafts"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_muon_multiplies_in_the_type_that_the_processor_has(dtype, monkeypatch):
    monkeypatch.setattr(precision, "FASTEST", dtype)
    weight = torch.nn.Parameter(torch.ones(4, 4))
    weight.grad = torch.eye(4)
    with torch.profiler.profile(record_shapes=True) as profile, precision.FastestCasts():
        torch.optim.Muon([weight]).step()
    types = {event.input_dtypes[0] for event in profile.events() if event.name in ("aten::mm", "aten::addmm")}
    assert types == {"float" if dtype == torch.float32 else "c10::BFloat16"}


def test_the_bundled_draft_has_its_head():
    assert torch.tensor(import_head(str(BUNDLED_DRAFT)).tensors["weight"]).shape == (1, 576 + 128)


def test_a_hub_model_with_no_head():
    with pytest.raises(Refusal, match="no tensor named confidence_head"):
        import_head(TARGET_MODEL)
