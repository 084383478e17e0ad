import os
import signal

import pytest

# What users' processes would inherit, before this one is set up to import vLLM.
os.environ.setdefault("TESTS_ORIGINAL_VARIABLES", " ".join(os.environ))
os.environ.update(ADAPTIVE_DEVICE="cpu", TRITON_INTERPRET="1", NUMBA_THREADING_LAYER="omp")
os.environ.update(ADAPTIVE_CPU_THREADS="1", OMP_NUM_THREADS="1")  # Thread pools would spin against the other lane.
# A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# In this order: the first use one core, and so leave one for the other lane.
START_ENGINES = ("tests/engine/", "tests/serve/", "tests/engine/test_greedy.py", "tests/kubernetes/test_cpu_overlay.py")


def pytest_configure(config):
    if config.option.markexpr == "gpu":  # It has PyTorch and NumPy only, so no other test may even be imported.
        config.args = [str(config.rootpath / "tests/gpu")]
        del os.environ["TRITON_INTERPRET"]
        return
    from hypothesis import settings

    settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
    settings.load_profile("seeded")
    for fixtures in ("tests.support.tiny_models", "tests.support.kubernetes"):
        config.pluginmanager.import_plugin(fixtures)


def pytest_collection_modifyitems(config, items):
    """Two lanes, of which only one starts engines."""

    def place(item):
        return max(number * item.nodeid.startswith(start) for number, start in enumerate(START_ENGINES, 1))

    if config.pluginmanager.hasplugin("xdist"):
        items.sort(key=place)
        for item in items:
            item.add_marker(pytest.mark.xdist_group("engines" if place(item) else "rest"))
