"""The bundled DSpark draft and its trainer."""

from pathlib import Path

TARGET_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BUNDLED_DRAFT = Path(__file__).parent / "smollm2-135m-dspark"
