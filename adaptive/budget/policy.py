"""The policies by name: `learned`, `stock`, `fixed:K` and `off`."""

import re
from dataclasses import dataclass
from typing import Self

from adaptive.budget.learned import LearnedPolicy
from adaptive.budget.steps import Plan, Shape


@dataclass(frozen=True)
class Policy:
    name: str
    max_drafts: int  # For one request.

    @classmethod
    def named(cls, name: str, positions: int) -> Self:
        if fixed := re.fullmatch(r"fixed:([0-9]+)", name):
            return cls(name, min(int(fixed[1]), positions))
        return cls(name, 0 if name == "off" else positions)

    def plan(self, shape: Shape, learned: LearnedPolicy) -> Plan:
        """`shape` counts no more than `max_drafts` drafts for a request."""
        if self.name == "learned":
            return learned.plan(shape)
        return Plan(None if self.name == "stock" else shape.max_budget, self.max_drafts)
