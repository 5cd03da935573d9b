# Each target sets up what it needs in .venv. Options go in ARGS, as in `make serve ARGS="--port 9000"`.
PYTHON ?= python3
BIN := .venv/bin
export ORT_DISABLE_TELEMETRY := 1
INSTALL := $(if $(shell command -v uv),uv pip install --compile-bytecode --python $(BIN)/python,$(BIN)/python -m pip install)
PIN := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-annotate --custom-compile-command "make lock"

.PHONY: serve test lint benchmark openapi lock

serve: .venv/installed-product
	$(BIN)/tensorkiln serve $(ARGS)

test: .venv/installed-dev
	$(BIN)/pytest -n 2 $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

benchmark: .venv/installed-dev .venv/installed-benchmark
	$(BIN)/python -m benchmarks.models $(ARGS)

# A test fails while the document is stale.
openapi: .venv/installed-product
	$(BIN)/python -m tensorkiln_service.app > openapi/openapi.json

# Pins what pyproject.toml asks for. `make lock ARGS=--upgrade` also moves to the newest versions.
lock: | $(BIN)/uv
	$(PIN) $(ARGS) pyproject.toml --all-extras --group dev -o requirements/dev.txt
	$(PIN) $(ARGS) pyproject.toml --all-extras -c requirements/dev.txt -o requirements/product.txt
	$(PIN) $(ARGS) --group benchmark -c requirements/dev.txt -o requirements/benchmark.txt

$(BIN)/uv:
	$(MAKE) .venv/installed-dev

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed-%: requirements/%.txt pyproject.toml | $(BIN)/python
	$(INSTALL) --quiet -r $< -e .
	$(BIN)/python -m compileall -q compiler workers service cli
	touch $@
