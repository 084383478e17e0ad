import os
import signal

# What users' processes would inherit, before this one is set up to import vLLM.
os.environ.setdefault("TESTS_ORIGINAL_VARIABLES", " ".join(os.environ))
os.environ.update(ADAPTIVE_DEVICE="cpu", TRITON_INTERPRET="1", NUMBA_THREADING_LAYER="omp")
# A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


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
