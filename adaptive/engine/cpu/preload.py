"""What an engine core and its ranks import. A fork server imports this module first, so the platform's settings are
made here."""

import importlib

from adaptive.engine.cpu import activate
from adaptive.engine.processes import long_imports

MODULES = (
    "vllm.v1.engine.core",
    "vllm.compilation.caching",
    "adaptive.engine.cpu.worker",
    "adaptive.engine.cpu.attention",
    "adaptive.engine.cpu.kernels",
)

activate()
with long_imports():
    for module in MODULES:
        importlib.import_module(module)
