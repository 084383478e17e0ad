"""What an artifact may be called, and how large it may be."""

import re

from adaptive.errors import Refusal

CHECKPOINT = "checkpoint"  # The model's own head.
AUTO = "auto"  # The start-up profile, which `learned` corrects from live steps.
BUILT_IN_NAMES = {"head": CHECKPOINT, "profile": AUTO}
MAX_BLOB_BYTES = 512 << 10  # A ConfigMap holds 1 MiB. DeepSeek-V4-Pro's head is 31 KB.


def check_name(kind: str, name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}", name) or name == BUILT_IN_NAMES[kind]:
        raise Refusal(
            f"A name is up to 63 letters, digits, dots, dashes and underscores, and not {BUILT_IN_NAMES[kind]}."
        )
