# `make bench [MATRIX=smoke] [DATA=dir] [ONLY=glob] [ARGS=--check]`; every target does its own set-up.
PYTHON ?= python3
VENV ?= .venv
MATRIX ?= smoke
DATA ?= $(HARNESS_DATA)
GPU ?= $(shell nvidia-smi -L >/dev/null 2>&1 && echo 1)

BIN := $(VENV)/bin
LOCK := requirements/$(if $(filter 1,$(GPU)),gpu,cpu).txt
READY := $(VENV)/.ready-$(notdir $(LOCK))
COMPILE := $(BIN)/uv pip compile --quiet --universal --generate-hashes --no-header --python-version 3.11

# The shell leaves the ~ of DATA=~/data alone.
export HARNESS_DATA := $(patsubst ~/%,$(HOME)/%,$(DATA))

.PHONY: bench setup test perf precision lint leaderboard surveys lock

bench: $(READY)
	$(BIN)/harness run "$(MATRIX)" $(if $(ONLY),--only "$(ONLY)") $(ARGS)

setup: $(READY)

test: $(READY)
	$(BIN)/pytest $(ARGS)

perf: $(READY)
	$(BIN)/pytest tests/perf --benchmark-columns=min,max,rounds --benchmark-sort=name --benchmark-time-unit=s $(ARGS)

precision: $(READY)
	$(BIN)/python tests/perf/precision.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Rebuilds leaderboard/, after adding the results of runs/$(MATRIX) if MATRIX is given.
leaderboard: $(READY)
	$(BIN)/harness leaderboard $(if $(filter-out file,$(origin MATRIX)),"runs/$(basename $(notdir $(MATRIX)))")

surveys: $(READY)
	$(BIN)/python -m harness.runner.surveys

lock: $(BIN)/uv
	echo uv | $(COMPILE) - -o requirements/uv.txt $(ARGS)
	$(COMPILE) pyproject.toml --group build --group dev --extra ray -o requirements/cpu.txt $(ARGS)
	$(COMPILE) pyproject.toml --group build --group dev --extra ray --extra gpu -o requirements/gpu.txt $(ARGS)

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 14) or sys.exit("Python 3.11 to 3.13 is needed: pass PYTHON=python3.12, for example.")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --require-hashes -r requirements/uv.txt

$(READY): $(LOCK) pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(VENV) --compile-bytecode --require-hashes -r $(LOCK)
	$(BIN)/uv pip install --quiet --python $(VENV) --no-deps --no-build-isolation --editable .
	@touch $@
