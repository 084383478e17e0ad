PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: run test test-fast lint install

run: $(INSTALLED)  ## Serve the default model, or: make run ARGS="my.yaml --port 8001"
	@exec $(BIN)/adaptive serve $(ARGS)

test: $(INSTALLED)  ## Every test, on the real engine
	$(BIN)/pytest $(ARGS)

test-fast: $(INSTALLED)  ## The tests that need no engine
	$(BIN)/pytest tests/unit $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/pip install --quiet uv; }
	$(BIN)/uv pip install --python $(BIN)/python --compile-bytecode --editable '.[dev]'
	touch $@
