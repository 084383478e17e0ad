"""What an engine is, as far as heads and cost profiles depend on it."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from adaptive.errors import Refusal

Kind = Literal["head", "profile"]
Fingerprint = dict[str, str | int | bool]


class HeadShape(BaseModel):
    model_config = ConfigDict(frozen=True)

    digest: str  # Of the checkpoint's own head: it names the draft, wherever its files lie.
    width: int
    has_bias: bool


class EngineIdentity(BaseModel):
    model_config = ConfigDict(frozen=True)

    model: str
    draft: str
    method: str
    positions: int
    head: HeadShape | None
    device: str
    tensor_parallel_size: int
    expert_parallel: bool
    vllm_version: str
    max_requests: int
    graph_limit: int

    def head_shape(self) -> HeadShape:
        if self.head is None:
            raise Refusal(f"This {self.method} drafter has no confidence head: it uses vLLM's online estimator.")
        return self.head

    def fingerprint(self, kind: Kind) -> Fingerprint:
        if kind == "head":
            head = self.head_shape()
            return {"model": self.model, "draft": head.digest[:16], "width": head.width, "has_bias": head.has_bias}
        return self.model_dump(exclude={"head", "graph_limit", "max_requests"})

    def check(self, kind: Kind, fingerprint: Fingerprint) -> None:
        own = self.fingerprint(kind)
        differences = [
            f"{key} {fingerprint.get(key)} (here {own[key]})" for key in own if fingerprint.get(key) != own[key]
        ]
        if differences:
            raise Refusal(f"The {kind} was made for another engine: {', '.join(differences)}.")
