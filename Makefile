PYTHON ?= python3
BIN := .venv/bin
# The torch that the results were measured with. Any from 2.3 on works: make demo TORCH=torch
TORCH ?= torch==2.13.0

.PHONY: demo test lint notebooks

demo: .venv/base
	$(BIN)/tpugraphs demo

test: .venv/dev
	$(BIN)/pytest

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Stores outputs from the project's own data in the notebooks.
notebooks: .venv/tpu
	$(BIN)/python -m scripts.run_notebooks --save

.venv/base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q "$(TORCH)"
	$(BIN)/pip install -q -e .
	touch $@

.venv/dev: .venv/base
	$(BIN)/pip install -q -e ".[dev,jax]"
	touch $@

.venv/tpu: .venv/dev
	$(BIN)/pip install -q -e ".[tpu]"
	touch $@
