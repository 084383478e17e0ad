"""A policy's name as users write it. Apart from `budget/`, so that client commands needn't import NumPy."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator


def policy_name(value: Any) -> str:
    name = "off" if value is False else str(value).strip().lower()  # YAML reads a bare `off` as false.
    if not re.fullmatch(r"learned|stock|off|fixed:[1-9][0-9]{0,2}", name):
        raise ValueError(f"{name[:40]!r} is not a policy; use learned, stock, off or fixed:K, as in fixed:3")
    return name


PolicyName = Annotated[str, BeforeValidator(policy_name)]
