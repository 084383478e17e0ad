"""Whether there is a draft, and whether it fits the target. vLLM finds these late, or serves on with none accepted."""

from collections.abc import Iterator
from typing import Any

from adaptive.artifacts.head import KEYS, is_key
from adaptive.config import Config
from adaptive.preflight.checkpoint import Checkpoint
from adaptive.preflight.finding import Finding

DRAFT = ("speculation", "model")
BLOCK_METHODS = ("dspark", "dflash")


def check_draft(config: Config, target: Checkpoint, draft: Checkpoint | None) -> Iterator[Finding]:
    """`draft` is None where it should be inside the target's checkpoint."""
    speculation = config.speculation or {}
    method = speculation.get("method")
    if absent := _absence(method, target, draft):
        yield absent
        return
    from_anchor = True
    if draft and method in (*BLOCK_METHODS, "eagle3", "mtp") and (differences := list(_differences(target, draft))):
        problem = f"the draft was made for another target: {', '.join(differences)}"
        yield Finding(DRAFT, problem, f"use a draft trained for {config.model}")
    if draft and method in BLOCK_METHODS:
        from_anchor = yield from _layout(speculation, draft)
    if method == "dspark" and config.is_adaptive:
        yield from _head(draft or target, is_on_by_default=draft is None)
    settings, drafts = (draft or target).shape, speculation.get("num_speculative_tokens")
    block = settings.get("dspark_block_size") or (draft and settings.get("block_size"))
    if method in BLOCK_METHODS and isinstance(block, int) and isinstance(drafts, int):
        yield from _block_size(drafts, block - (not from_anchor))


def _absence(method: Any, target: Checkpoint, draft: Checkpoint | None) -> Finding | None:
    if draft:
        if method == "dspark" and not draft.mentions("markov_rank"):
            return Finding(DRAFT, "this is no DSpark draft: it has no markov_rank", "name one, or change the method")
        return None
    words = {"dspark": ("dspark",), "mtp": ("nextn", "mtp"), "eagle3": (), "dflash": ()}.get(str(method))
    if words is None or "minimax" in str(target.config.get("model_type")):  # vLLM knows where those keep theirs.
        return None
    marks = "mtp", "nextn", f"layers.{target.shape.get('num_hidden_layers')}."
    has_weights = target.tensor_names is None or any(mark in name for name in target.tensor_names for mark in marks)
    if target.mentions(*words) and has_weights:
        return None
    problem = f"the checkpoint holds no {method} draft"
    return Finding(
        ("speculation", "method"), problem, "set speculation.model to one, or serve a checkpoint that has it"
    )


def _differences(target: Checkpoint, draft: Checkpoint) -> Iterator[str]:
    own, theirs = target.shape, draft.shape
    tapped = theirs.get("target_layer_ids") or (theirs.get("dflash_config") or {}).get("target_layer_ids") or []
    expected = {
        "hidden_size": theirs.get("target_hidden_size")
        or theirs.get("backbone_hidden_size")
        or theirs.get("hidden_size"),
        "vocab_size": theirs.get("vocab_size"),
        # Some trainers count the layers that the draft reads instead.
        "num_hidden_layers": None
        if theirs.get("num_target_layers") == len(tapped)
        else theirs.get("num_target_layers"),
    }
    for key, value in expected.items():
        if value and own.get(key) and value != own[key]:
            yield f"{key} {value} (here {own[key]})"
    if tapped and max(tapped) >= own.get("num_hidden_layers", float("inf")):
        yield f"it reads layer {max(tapped)} (here the last is {own['num_hidden_layers'] - 1})"


def _layout(speculation: dict[str, Any], draft: Checkpoint) -> Any:
    """Yields findings, and returns whether vLLM will take a block's first draft from the anchor's position."""
    key, is_dspark = "sample_from_anchor", speculation.get("method") == "dspark"
    nested = draft.config.get("dflash_config") or {}
    written = [settings[key] for settings in (draft.config, nested) if key in settings]
    # DSpark reads the top level only, and its default depends on the format.
    assumed = draft.config.get(key, "speculators_config" not in draft.config) if is_dspark else any(written)
    stated = [*written, *([speculation[key]] if key in speculation else [])]
    if any(value is not assumed for value in stated) or not isinstance(assumed, bool):
        problem = f"{key} is ambiguous: it is given as {stated}, and vLLM would take {bool(assumed)}"
        yield Finding(DRAFT, problem, "write it once, as true or false, at the top of the draft's config.json")
    elif is_dspark and not stated:
        problem = f"{key} is ambiguous: the draft does not say, and the wrong layout gets under 1% of drafts accepted"
        guess = str(assumed).lower()
        fix = f"if it was trained so, confirm with speculation.{key}: {guess}; else set it in its config.json"
        yield Finding(DRAFT, problem, fix)
    return bool(assumed)


def _head(checkpoint: Checkpoint, is_on_by_default: bool) -> Iterator[Finding]:
    names = checkpoint.tensor_names
    is_built = checkpoint.shape.get("enable_confidence_head", is_on_by_default)
    if is_built and names is not None and not any(is_key(name, KEYS["weight"]) for name in names):
        problem = f"the checkpoint has no {KEYS['weight']}, so vLLM would run a head of random weights"
        fix = "set enable_confidence_head to false in its config.json, for vLLM's online estimator"
        yield Finding(("model",) if is_on_by_default else DRAFT, problem, fix)


def _block_size(drafts: int, trained: int) -> Iterator[Finding]:
    if drafts > trained:
        problem = f"the draft was trained for blocks of {trained} tokens, not {drafts}"
        fix = f"watch acceptance by position, and use {trained} if it is poor"
        yield Finding(("speculation", "num_speculative_tokens"), problem, fix, "warning")
