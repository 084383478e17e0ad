"""A tiny target and draft for each of the five drafting methods, as a config's `model` and `speculation`."""

import json

from tests.support.tiny_models import (
    HIDDEN,
    MILDNESS,
    SHAPE,
    VOCABULARY,
    dspark,
    save_dspark,
    save_target,
    save_tokenizer,
)

DRAFTS = 3
HEADS = SHAPE["num_attention_heads"] * SHAPE["head_dim"]


def _random(shapes):
    """Norms are ones."""
    import torch

    torch.manual_seed(2)
    weights = {
        name: torch.ones(shape) if "norm" in name else 0.1 * torch.randn(shape) for name, shape in shapes.items()
    }
    return {name: values * MILDNESS if "lm_head" in name else values for name, values in weights.items()}


def _layer(prefix, inputs=HIDDEN, **more):
    wide = SHAPE["intermediate_size"]
    shapes = {f"self_attn.{name}_proj": (HEADS, inputs) for name in "qkv"} | {"self_attn.o_proj": (HIDDEN, HEADS)}
    shapes |= {"mlp.gate_proj": (wide, HIDDEN), "mlp.up_proj": (wide, HIDDEN), "mlp.down_proj": (HIDDEN, wide)}
    shapes |= {"input_layernorm": HIDDEN, "post_attention_layernorm": HIDDEN, **more}
    return {f"{prefix}.{name}.weight": shape for name, shape in shapes.items()}


def _save(folder, config, weights):
    from safetensors.torch import save_file

    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return str(folder)


def _save_model(folder, config):
    import torch
    from transformers import AutoModelForCausalLM

    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config).requires_grad_(False)
    model.lm_head.weight.mul_(MILDNESS)
    model.save_pretrained(folder)
    save_tokenizer(folder)
    return str(folder)


def native_mtp(folder):
    """MiMo: Qwen2 with one more layer that drafts. Transformers reads the same weights from `reference`."""
    from safetensors.torch import load_file
    from transformers import Qwen2Config

    shape = {**SHAPE, "num_hidden_layers": 2, "initializer_range": 0.1}
    reference = _save_model(folder / "reference", Qwen2Config(**shape))
    config = json.loads((folder / "reference/config.json").read_text())
    config |= {"architectures": ["MiMoForCausalLM"], "num_nextn_predict_layers": 1}
    norms = dict.fromkeys(("token_layernorm", "hidden_layernorm", "final_layernorm"), HIDDEN)
    shapes = _layer("model.mtp_layers.0", input_proj=(HIDDEN, 2 * HIDDEN), **norms)
    shapes |= {f"model.mtp_layers.0.self_attn.{name}_proj.bias": HEADS for name in "qkv"}
    model = _save(folder / "target", config, load_file(f"{reference}/model.safetensors") | _random(shapes))
    save_tokenizer(model)
    return model, {"method": "mtp", "num_speculative_tokens": DRAFTS}, reference


def gemma4_mtp(folder):
    from transformers import Gemma4AssistantConfig, Gemma4TextConfig

    shape = {**SHAPE, "num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"]}
    shape |= {"sliding_window": 32, "global_head_dim": SHAPE["head_dim"], "initializer_range": 0.1}
    shape |= {"hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 0, "tie_word_embeddings": False}
    model = _save_model(folder / "target", Gemma4TextConfig(**shape))
    assistant = Gemma4AssistantConfig(
        text_config=Gemma4TextConfig(**shape), backbone_hidden_size=HIDDEN, tie_word_embeddings=False
    )
    draft = _save_model(folder / "draft", assistant)
    return model, {"method": "mtp", "model": draft, "num_speculative_tokens": DRAFTS}, model


def eagle3(folder):
    config = {**SHAPE, "architectures": ["LlamaForCausalLMEagle3"], "model_type": "llama", "num_hidden_layers": 1}
    config |= {"draft_vocab_size": VOCABULARY, "eagle_aux_hidden_state_layer_ids": [0, 1, 2]}
    shapes = _layer("midlayer", 2 * HIDDEN, hidden_norm=HIDDEN)
    shapes |= {"fc.weight": (HIDDEN, 3 * HIDDEN), "norm.weight": HIDDEN, "lm_head.weight": (VOCABULARY, HIDDEN)}
    model, draft = save_target(folder / "target", experts=False), _save(folder / "draft", config, _random(shapes))
    return model, {"method": "eagle3", "model": draft, "num_speculative_tokens": DRAFTS}, model


def dflash(folder):
    config = {**SHAPE, "architectures": ["DFlashDraftModel"], "model_type": "qwen3", "num_hidden_layers": 1}
    config |= {"block_size": DRAFTS + 1, "num_target_layers": 2}
    config["dflash_config"] = {"mask_token_id": 0, "target_layer_ids": [0, 1]}
    shapes = _layer("layers.0", **{f"self_attn.{name}_norm": SHAPE["head_dim"] for name in "qk"})
    shapes |= {"fc.weight": (HIDDEN, 2 * HIDDEN), "hidden_norm.weight": HIDDEN, "norm.weight": HIDDEN}
    model, draft = save_target(folder / "target", experts=False), _save(folder / "draft", config, _random(shapes))
    return model, {"method": "dflash", "model": draft, "num_speculative_tokens": DRAFTS}, model


def block_with_head(folder):
    model = save_target(folder / "target", experts=False)
    return model, dspark(save_dspark(folder / "draft")), model


METHODS = {"mtp": native_mtp, "gemma4-mtp": gemma4_mtp, "eagle3": eagle3, "dflash": dflash, "dspark": block_with_head}
