PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN = $(VENV)/bin
LINT = $(VENV)-lint
INSTALL = $(BIN)/uv pip install --quiet --python $(BIN)/python

.PHONY: demo test test-slow test-lengthy lint docs accelerator

demo: $(VENV)/.demo
	$(BIN)/python -m experiments.demo

test: $(VENV)/.test
	$(BIN)/pytest -n auto --maxprocesses 8 --dist loadfile -m "not slow" $(ARGS)

test-slow: $(VENV)/.test
	$(BIN)/pytest -n auto --maxprocesses 8 --dist loadfile -m "slow and not lengthy" $(ARGS)

test-lengthy: $(VENV)/.test
	$(BIN)/pytest -n auto --maxprocesses 8 --dist loadfile -m lengthy $(ARGS)

lint: $(LINT)/.lint
	$(LINT)/bin/ruff check .
	$(LINT)/bin/ruff format --check .
	$(LINT)/bin/lint-imports
	$(LINT)/bin/mypy

docs: $(VENV)/.docs
	$(BIN)/mkdocs build --strict --config-file .mkdocs.yml

# Uses $(PYTHON) as it is, since that is where the user's accelerator build of JAX is installed.
# A TPU serves one process at a time.
accelerator: WORKERS = $(shell $(PYTHON) -c 'import jax; print(0 if jax.default_backend() == "tpu" else "auto")')
accelerator:
	XLA_PYTHON_CLIENT_PREALLOCATE=false $(PYTHON) -m pytest -n $(WORKERS) --maxprocesses 8 tests/core tests/networks tests/nebula
	$(PYTHON) -m benchmarks.accelerator

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv

$(LINT)/.lint: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(LINT)
	$(BIN)/uv pip install --quiet --python $(LINT)/bin/python -e ".[lint]" && touch $@

$(VENV)/.demo: pyproject.toml | $(BIN)/uv
	$(INSTALL) -e ".[plots,report]" && touch $@

$(VENV)/.%: pyproject.toml | $(BIN)/uv
	$(INSTALL) -e ".[$*]" && touch $@
