VERSION := $(file < .python-version)
UV := .tools/uv/bin/uv
BIN := .venv/bin
INSTALLED := .venv/.installed-$(VERSION)
# Where PYTHONDONTWRITEBYTECODE is set, every process would otherwise compile vLLM anew.
export UV_COMPILE_BYTECODE ?= 1

.PHONY: run test test-fast lint install

run: $(INSTALLED)  ## Serve the default model, or: make run ARGS="my.yaml --port 8001"
	@exec $(BIN)/adaptive serve $(ARGS)

test: $(INSTALLED)  ## Every test, on the real engine
	$(BIN)/pytest --numprocesses 2 --dist loadgroup $(ARGS)

test-fast: $(INSTALLED)  ## The tests that need no engine
	$(BIN)/pytest tests/unit $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(INSTALLED)

$(UV):
	python3 -m venv .tools/uv
	.tools/uv/bin/pip install --quiet uv

# uv takes the Python that .python-version names, and downloads it if the machine has none.
$(INSTALLED): pyproject.toml | $(UV)
	test -x $(BIN)/python$(VERSION) || $(UV) venv --clear .venv
	$(UV) pip install --python $(BIN)/python --editable '.[dev]'
	touch $@
