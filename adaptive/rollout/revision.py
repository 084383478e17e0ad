"""What a replica runs. No revision can change the distribution of the output, only its speed."""

import hashlib

from pydantic import BaseModel, ConfigDict

from adaptive.artifacts.fingerprint import Kind
from adaptive.artifacts.names import AUTO, CHECKPOINT
from adaptive.policy_name import PolicyName


class Revision(BaseModel):
    model_config = ConfigDict(frozen=True)

    policy: PolicyName = "learned"
    head: str = CHECKPOINT  # Or an artifact's digest.
    cost: str = AUTO

    @property
    def id(self) -> str:
        return hashlib.sha256(f"{self.policy}/{self.head}/{self.cost}".encode()).hexdigest()[:12]

    @property
    def artifacts(self) -> dict[str, Kind]:
        """By digest."""
        named: dict[str, Kind] = {self.head: "head", self.cost: "profile"}
        return {digest: kind for digest, kind in named.items() if digest not in (CHECKPOINT, AUTO)}
