"""What an engine core imports. A fork server imports this module first, so the platform's settings are made here."""

import importlib

from adaptive.engine.cpu import activate
from adaptive.engine.processes import long_imports

activate()
with long_imports():
    for module in ("vllm.v1.engine.core", "adaptive.engine.cpu.worker"):
        importlib.import_module(module)
