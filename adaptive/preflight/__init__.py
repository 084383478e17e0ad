"""The checks of a config that need no vLLM. `adaptive.engine.preflight` runs them, then its own."""
