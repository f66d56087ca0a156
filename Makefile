PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test test-slow lint example bench

# make run ARGS="answers.csv target_error=0.02"
run: $(VENV)/.installed
	$(BIN)/harn-eval $(ARGS)

test: $(VENV)/.installed-test
	$(BIN)/pytest -n 2 -m "not slow" $(ARGS)

test-slow: $(VENV)/.installed-test $(VENV)/.installed-bench
	$(BIN)/pytest -n 2 -m slow $(ARGS)

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Rewrites what is generated and committed: the example page and the config reference.
example: $(VENV)/.installed
	$(BIN)/python docs/generate.py

bench: $(VENV)/.installed-bench
	$(BIN)/python benchmarks/speed.py $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
