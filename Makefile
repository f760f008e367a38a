PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The public models and data that the benchmarks use; docs/performance.md lists them.
SHARED ?= ../shared

.PHONY: demo test lint bench

demo: $(VENV)/.product
	$(BIN)/circleval run jobs/digits_compare.toml --overwrite

test: $(VENV)/.development
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 --dist loadgroup

lint: $(VENV)/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(VENV)/.development
	$(BIN)/python -m benchmarks.kernels $(SHARED)/models $(if $(MINILM),--minilm $(MINILM))
	$(BIN)/python -m benchmarks.steady $(SHARED)/models
	$(BIN)/python -m benchmarks.pipeline $(SHARED)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.product: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.development: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/.product
