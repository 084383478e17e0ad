from typing import Literal, NamedTuple

from adaptive.yamlfile import Location


class Finding(NamedTuple):
    location: Location
    problem: str
    fix: str = ""  # Empty where the problem, in vLLM's words or the parser's, already says it.
    severity: Literal["error", "warning"] = "error"

    def __str__(self) -> str:
        return "; ".join(filter(None, (self.problem, self.fix)))
