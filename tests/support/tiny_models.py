"""Generated checkpoints, with a vocabulary so small that even random drafts are often accepted."""

import json

import pytest

VOCABULARY = 8
HIDDEN = 64
BLOCK = 7
RANK = 16
MILDNESS = 0.35  # Of the logits, so that the two models differ clearly and yet mostly agree.
SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": HIDDEN,
    "intermediate_size": 128,
    "num_attention_heads": 8,
    "num_key_value_heads": 8,
    "head_dim": 16,
    "max_position_embeddings": 8192,
}


def save_tokenizer(folder):
    """Tokens are the letters a to h."""
    from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    tokenizer = Tokenizer(models.WordLevel({chr(ord("a") + i): i for i in range(VOCABULARY)}, unk_token="a"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex("."), "isolated")
    tokenizer.decoder = decoders.Fuse()
    template = "{% for message in messages %}{{ message.content }}{% endfor %}"
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=template).save_pretrained(folder)


def save_target(folder, experts, **changes):
    import torch
    from transformers import AutoModelForCausalLM, Qwen3Config, Qwen3MoeConfig

    torch.manual_seed(0)
    shape = {**SHAPE, "num_hidden_layers": 2, "initializer_range": 0.1, **changes}
    moe = {"moe_intermediate_size": 32, "num_experts": 8, "num_experts_per_tok": 2}
    config = Qwen3MoeConfig(**shape, **moe) if experts else Qwen3Config(**shape)
    model = AutoModelForCausalLM.from_config(config).requires_grad_(False)
    model.lm_head.weight.mul_(MILDNESS)
    model.save_pretrained(folder)
    save_tokenizer(folder)
    return str(folder)


def save_dspark(folder, head=True):
    """The head is confident after an even token and doubtful after an odd one, so the budget depends on drafts."""
    import torch

    from adaptive.draft import BUNDLED_DRAFT
    from adaptive.draft.model import Draft
    from adaptive.draft.train import save

    torch.manual_seed(1)
    config = json.loads((BUNDLED_DRAFT / "config.json").read_text()) | SHAPE
    config |= {"draft_vocab_size": VOCABULARY, "markov_rank": RANK, "mask_token_id": 0}
    config |= {"target_layer_ids": [0, 1], "num_target_layers": 2, "enable_confidence_head": head}
    draft = Draft(config, target_embedding=None)
    with torch.no_grad():
        draft.markov_head["markov_w1"].weight[:, 0] = torch.tensor([1.0, -1.0]).repeat(VOCABULARY // 2)
        draft.lm_head.weight.mul_(MILDNESS)
        draft.markov_head["markov_w2"].weight.mul_(MILDNESS)
        draft.confidence_head["proj"].weight.mul_(0.1)[0, HIDDEN] = 3.0
    del draft.d2t
    save(draft, folder)
    return str(folder)


def save_patterned(folder):
    """An MoE that writes the alphabet round and round, and a draft that is wrong after d and h, and knows it."""
    import torch
    from safetensors.torch import load_file, save_file

    following = torch.eye(VOCABULARY).roll(1, dims=0)
    target, draft = save_target(folder / "target", experts=True), save_dspark(folder / "draft")
    weights = load_file(path := f"{target}/model.safetensors")
    weights["model.embed_tokens.weight"][:, :VOCABULARY] = 100 * torch.eye(VOCABULARY)
    weights["lm_head.weight"][:, :VOCABULARY] = following
    save_file({name: tensor.clone() for name, tensor in weights.items()}, path, {"format": "pt"})

    is_known = torch.tensor([True, True, True, False] * 2)
    path = f"{draft}/model.safetensors"
    weights = {name: tensor.clone() for name, tensor in load_file(path).items()}
    weights["markov_head.markov_w1.weight"].zero_()[:, :VOCABULARY] = torch.eye(VOCABULARY)
    weights["markov_head.markov_w2.weight"][:, :VOCABULARY] = 20 * torch.where(
        is_known, following, torch.eye(VOCABULARY)
    )
    weights["confidence_head.proj.weight"][0, HIDDEN : HIDDEN + VOCABULARY] = torch.where(is_known, 4.0, -4.0)
    save_file(weights, path)
    return target, draft


def dspark(folder, **options):
    return {"method": "dspark", "model": folder, "num_speculative_tokens": BLOCK, **options}


@pytest.fixture(scope="session")
def tiny_target(tmp_path_factory):
    return save_target(tmp_path_factory.mktemp("target"), experts=False)


@pytest.fixture(scope="session")
def tiny_moe(tmp_path_factory):
    return save_target(tmp_path_factory.mktemp("moe"), experts=True)


@pytest.fixture(scope="session")
def tiny_draft(tmp_path_factory):
    return save_dspark(tmp_path_factory.mktemp("draft"))
