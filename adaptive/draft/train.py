"""Trains a DSpark draft on the target's own output: `python -m adaptive.draft.train CORPUS_DIR OUT_DIR`."""

import json
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import torch
import torch.nn.functional as F
import typer
from rich.progress import track
from safetensors.torch import load_file, save_file
from torch import Tensor

from adaptive.draft import BUNDLED_DRAFT, TARGET_MODEL
from adaptive.draft.corpus import LockstepTarget, sample_shard
from adaptive.draft.model import Draft
from adaptive.draft.precision import FASTEST, HAS_BFLOAT16, FastestCasts

SEQUENCES_PER_STEP = 8
ANCHOR_SHARE = 0.35  # Of a sequence's reply tokens, in one visit. Neighbouring anchors teach much the same.
WEIGHT_AFTER_MISS = 0.3  # A slot counts for less once an earlier one is wrong, as it would not be verified.
SHORT_LENGTH, LONG_LENGTH, LONG_SHARD_EVERY = 240, 1024, 8
HEAD_RIDGE = 100.0
MAX_BLOCK = 16

Sequence = dict[str, Tensor]


def load_corpus(target: LockstepTarget, layers: list[int], folder: Path, shards: range, rows: int) -> list[Sequence]:
    """Samples the shards that `folder` lacks. A shard's number is its seed."""
    folder.mkdir(parents=True, exist_ok=True)
    sequences = []
    for seed in track(shards, "Sampling"):
        if not (path := folder / f"{seed:04}.safetensors").exists():
            count, length = (rows // 3, LONG_LENGTH) if seed % LONG_SHARD_EVERY == 3 else (rows, SHORT_LENGTH)
            save_file(sample_shard(target, layers, count, length, seed), path)
        shard = load_file(path)
        sequences += [{name: values[row] for name, values in shard.items()} for row in range(len(shard["tokens"]))]
    return [sequence for sequence in sequences if sequence["in_reply"][:-MAX_BLOCK].any()]


def initialize(draft: Draft, target: LockstepTarget, corpus: list[Sequence], earlier: dict[str, Tensor]) -> None:
    """From `earlier` weights, if any. The vocabulary is theirs, filled up with the tokens that the target favours."""
    config, weights = draft.config, draft.state_dict()
    favour = 1 / (1 + torch.arange(config["vocab_size"]) / 2000)
    for sequence in corpus:
        favour.index_add_(0, sequence["top_tokens"].flatten(), sequence["top_probs"].flatten().float())
    kept = earlier["d2t"] + torch.arange(len(earlier["d2t"])) if earlier else torch.arange(0)
    favour[kept] = torch.inf
    vocabulary = favour.argsort(descending=True, stable=True)[: config["draft_vocab_size"]].sort().values
    weights["d2t"].copy_(vocabulary - torch.arange(len(vocabulary)))
    weights["lm_head.weight"].copy_(target.model.lm_head.weight[vocabulary].detach())
    weights["markov_head.markov_w1.weight"].normal_(std=0.02)
    for name, values in earlier.items():
        if name in ("lm_head.weight", "markov_head.markov_w2.weight"):
            # New tokens move as the rarest old ones did, or they would outbid everything.
            rows = torch.searchsorted(vocabulary, kept)
            weights[name] += (values - weights[name][rows])[-len(kept) // 8 :].mean(dim=0)
            weights[name][rows] = values.float()
        elif name != "d2t":
            weights[name].copy_(values)


class Blocks(NamedTuple):
    """[anchors, block], with the target's tokens forced."""

    token_loss: Tensor
    head_inputs: Tensor
    acceptance: Tensor
    reach: Tensor  # The chance that all slots before are accepted, within the reply.

    def head_loss(self, head: torch.nn.Module) -> Tensor:
        logits = head(self.head_inputs)[..., 0]
        return F.binary_cross_entropy_with_logits(logits, self.acceptance, self.reach, reduction="sum")

    @property
    def accepted_lengths(self) -> Tensor:
        return 1 + (self.reach * self.acceptance).sum(-1)


def draft_blocks(draft: Draft, sequence: Sequence) -> Blocks:
    """From a random choice of the anchors in the sequence's replies."""
    to_draft_id = torch.full((draft.config["vocab_size"],), -1)
    to_draft_id[draft.vocabulary] = torch.arange(len(draft.d2t))
    block, tokens, in_reply = draft.config["block_size"], sequence["tokens"], sequence["in_reply"]
    candidates = in_reply[:-block].nonzero()[:, 0]
    anchors = candidates[torch.randperm(len(candidates))[: 8 * max(1, round(len(candidates) * ANCHOR_SHARE / 8))]]
    positions = anchors[:, None] + torch.arange(block)
    with torch.autocast("cpu", torch.bfloat16, enabled=HAS_BFLOAT16):
        hidden = draft.backbone(tokens, sequence["features"].to(FASTEST), positions)
        logits, head_inputs = draft.heads(hidden, tokens[positions])

    # Greedy or not, a request accepts most when the draft names the target's likeliest token; the rest smooths.
    top_tokens, top_probs = to_draft_id[sequence["top_tokens"][positions]], sequence["top_probs"][positions].float()
    likeliest = F.one_hot(torch.tensor(0), top_probs.shape[-1])
    labels = (top_probs + likeliest) / 2 * (top_tokens >= 0)
    token_loss = -(labels * logits.log_softmax(-1).gather(-1, top_tokens.clamp(min=0))).sum(-1)

    named = top_tokens == logits.detach().max(-1, keepdim=True).indices
    is_greedy = sequence["temperature"][positions] == 0
    acceptance = torch.where(is_greedy, named[..., 0].float(), (named * top_probs).sum(-1))

    valid = in_reply[positions].cumprod(-1)
    reached = F.pad(acceptance[:, :-1], (1, 0), value=1.0)
    token_weight = torch.lerp(reached, torch.tensor(1.0), WEIGHT_AFTER_MISS).cumprod(-1)
    return Blocks(valid * token_weight * token_loss, head_inputs.float(), acceptance, valid * reached.cumprod(-1))


def fit(draft: Draft, corpus: list[Sequence], steps: int, learning_rate: float) -> list[float]:
    """Returns each step's mean accepted length, measured before that step learns from it."""
    inner = {name: p for name, p in draft.named_parameters() if p.dim() == 2 and name.startswith(("layers", "fc"))}
    optimizers: list[Any] = [
        torch.optim.Muon(inner.values(), learning_rate, weight_decay=0.05, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([p for name, p in draft.named_parameters() if name not in inner], learning_rate, fused=True),
    ]
    epochs = 1 + steps * SEQUENCES_PER_STEP // len(corpus)
    batches = torch.cat([torch.randperm(len(corpus)) for _ in range(epochs)]).split(SEQUENCES_PER_STEP)
    history = []
    for step in track(range(steps), "Training"):
        lengths = []
        for index in batches[step].tolist():
            blocks = draft_blocks(draft, corpus[index])
            (blocks.token_loss.sum() + blocks.head_loss(draft.confidence_head["proj"])).backward()
            lengths.append(blocks.accepted_lengths)
        torch.nn.utils.clip_grad_norm_(draft.parameters(), 1.0)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = learning_rate * min((step + 1) / 20, 1 - step / steps)
            with FastestCasts():
                optimizer.step()
            optimizer.zero_grad()
        history.append(float(torch.cat(lengths).mean()))
        if step % 50 == 49:
            print(f"step {step + 1}: accepted length {sum(history[-50:]) / 50:.3f}", flush=True)
    return history


def fit_head(draft: Draft, held_out: list[Sequence]) -> float:
    """On text that the draft has learned by heart, the head learns to be too sure. Returns the accepted length."""
    with torch.no_grad():
        blocks = Blocks(*map(torch.cat, zip(*(draft_blocks(draft, sequence) for sequence in held_out), strict=True)))
    head = draft.confidence_head["proj"]
    optimizer = torch.optim.LBFGS(head.parameters(), max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = (blocks.head_loss(head) + HEAD_RIDGE * head.get_parameter("weight").square().sum()) / blocks.reach.sum()
        value.backward()
        return value

    optimizer.step(loss)
    return float(blocks.accepted_lengths.mean())


def save(draft: Draft, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    weights = {name: w.bfloat16() if w.is_floating_point() else w for name, w in draft.state_dict().items()}
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(draft.config, indent=1) + "\n")


def main(
    corpus_dir: Annotated[Path, typer.Argument(help="Sampled shards are kept here, and reused.")],
    out_dir: Path,
    shards: Annotated[int, typer.Option(min=1, help="To learn from. One more is held out for the head.")] = 7,
    first_shard: int = 0,
    rows: Annotated[int, typer.Option(min=3, help="Conversations in a shard.")] = 320,
    steps: int = 500,
    learning_rate: float = 1e-3,
    start_from: Annotated[Path | None, typer.Option(help="A draft to continue. Default: from scratch.")] = None,
    keep: Annotated[float, typer.Option(min=0, max=1, help="Average in this share of the starting weights.")] = 0,
    seed: int = 0,
) -> None:
    config, target = json.loads((BUNDLED_DRAFT / "config.json").read_text()), LockstepTarget(TARGET_MODEL)
    layers, last = config["target_layer_ids"], first_shard + shards
    corpus = load_corpus(target, layers, corpus_dir, range(first_shard, last), rows)
    held_out = load_corpus(target, layers, corpus_dir, range(last, last + 1), rows)
    torch.manual_seed(seed)
    draft = Draft(config, target.model.get_input_embeddings().weight.detach())
    initialize(draft, target, corpus, load_file(start_from / "model.safetensors") if start_from else {})
    starting = [weights.detach().clone() for weights in draft.parameters()]
    fit(draft, corpus, steps, learning_rate)
    for weights, earlier in zip(draft.parameters(), starting, strict=True):
        weights.detach().lerp_(earlier, keep)
    print(f"held out: accepted length {fit_head(draft, held_out):.3f}")
    save(draft, out_dir)


if __name__ == "__main__":
    typer.run(main)
