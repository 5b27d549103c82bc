# Each target sets up what it needs in .venv, with nothing but Python 3.11 to 3.13.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet

.PHONY: demo test lint figures bench calibration

demo: $(VENV)/.core
	$(BIN)/vbdecide demo

test: $(VENV)/.dev
	$(BIN)/python -m pytest -n auto --dist worksteal

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

figures: $(VENV)/.core
	$(BIN)/python -m case_studies

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks

calibration: $(VENV)/.dev
	$(BIN)/python -m benchmarks.regret_calibration
	$(BIN)/python -m benchmarks.planted_errors
	$(BIN)/python -m benchmarks.metric_calibration

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable ".[dev]"
	touch $@ $(VENV)/.core
