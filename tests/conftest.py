import os

from hypothesis import settings

# What users' processes would inherit, before this one is set up to import vLLM.
os.environ.setdefault("TESTS_ORIGINAL_VARIABLES", " ".join(os.environ))
os.environ.update(ADAPTIVE_DEVICE="cpu", TRITON_INTERPRET="1", NUMBA_THREADING_LAYER="omp")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

pytest_plugins = ["tests.support.tiny_models"]
