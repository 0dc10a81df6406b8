# `make bench [MATRIX=smoke] [DATA=dir] [ONLY=glob] [ARGS=--check] [DOCKER=1]`; every target does its own set-up.
PYTHON ?= python3
VENV ?= .venv
MATRIX ?= smoke
DATA ?= $(HARNESS_DATA)
GPU ?= $(shell nvidia-smi -L >/dev/null 2>&1 && echo 1)
BUILD ?= docker build
HADOLINT ?= hadolint
ACTIONLINT ?= actionlint
COMPOSE ?= docker compose

export GPU := $(GPU)
VARIANT := $(if $(filter 1,$(GPU)),gpu,cpu)
TORCH_VERSION := 2.13.0
# TORCH=1 adds PyTorch to the CPU image. The GPU image has it anyway.
CPU_TORCH := $(if $(filter cpu1,$(VARIANT)$(TORCH)),$(TORCH_VERSION))
export IMAGE := clinical-harness:$(VARIANT)$(if $(CPU_TORCH),-torch)
BIN := $(VENV)/bin
# Two processes fill two cores, and idle BLAS or OpenMP threads would spin on them.
PYTEST := OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal
LOCK := requirements/$(VARIANT).txt
READY := $(VENV)/.ready-$(notdir $(LOCK))
COMPILE := $(BIN)/uv pip compile --quiet --universal --generate-hashes --no-header --python-version 3.11

# The shell leaves the ~ of DATA=~/data alone.
export HARNESS_DATA := $(patsubst ~/%,$(HOME)/%,$(DATA))

# These two reach the harness as text, which neither make nor the shell expands.
unexport MATRIX ONLY
export BENCH_MATRIX := $(value MATRIX)
export BENCH_ONLY := $(value ONLY)

ifeq ($(DOCKER),1)
HARNESS := docker/run
INSTALLED := image
else
HARNESS := $(BIN)/harness
INSTALLED := $(READY)
endif

.PHONY: bench gpu-check cli setup torch test test-slow test-all perf perf-short perf-tiny h100-counts precision hyperband lint lint-deploy leaderboard surveys lock image image-smoke

ifeq ($(GPU),1)
bench gpu-check: export HARNESS_DEVICE ?= gpu
endif
# With exec, the SIGTERM that make passes on does not stop at the shell.
bench: $(INSTALLED)
	@exec $(HARNESS) run "$$BENCH_MATRIX" $(if $(BENCH_ONLY),--only "$$BENCH_ONLY") $(ARGS)

gpu-check: $(INSTALLED)
	@exec $(HARNESS) gpu-check $(ARGS)

cli: $(INSTALLED)
	@exec $(HARNESS) $(ARGS)

setup: $(READY)

# The GPU lock has PyTorch. Otherwise pip installs it, so that pip's own settings can choose a build without CUDA.
# A lock would hold only the hashes of the default build, and so force CUDA on everyone.
# The last line compiles the few modules that training uses, since workers write no bytecode.
torch: $(READY)
	$(if $(filter gpu,$(VARIANT)),,$(BIN)/pip install --quiet --no-compile torch==$(TORCH_VERSION))
	PYTHONDONTWRITEBYTECODE= $(BIN)/python -c 'import torch, torch.utils.flop_counter; torch.optim.Adam([torch.ones(1)]).step()'

test: $(READY)
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: $(VENV)/h100
	$(PYTEST) -m slow $(ARGS)

test-all: $(VENV)/h100
	$(PYTEST) $(ARGS)

perf: torch
	$(BIN)/pytest tests/perf --benchmark-columns=min,max,rounds --benchmark-sort=name --benchmark-time-unit=s $(ARGS)

perf-short:
	$(MAKE) perf ARGS=--short

perf-tiny: $(READY)
	$(BIN)/pytest tests/perf --tiny --benchmark-disable $(ARGS)

h100-counts: $(VENV)/h100
	PYTHONPATH=$< $(BIN)/python tests/perf/h100.py $(ARGS)

precision: $(READY)
	$(BIN)/python tests/perf/precision.py

hyperband: torch
	$(BIN)/python tests/perf/hyperband.py $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

lint-deploy:
	$(HADOLINT) - <Dockerfile
	$(ACTIONLINT)
	shellcheck docker/run docker/smoke .github/scripts/*
	HARNESS_USER=1000:1000 HARNESS_DATA=/data $(COMPOSE) --file docker/compose.yaml --profile '*' config --quiet

# Rebuilds leaderboard/, after adding the results of runs/$(MATRIX) if MATRIX is given.
leaderboard: $(INSTALLED)
	$(HARNESS) leaderboard --out leaderboard $(if $(filter-out file,$(origin MATRIX)),"runs/$(basename $(notdir $(MATRIX)))")

# Passes on, by name, the settings that a network with a proxy or a mirror needs. Stdout is left to `--json`.
NETWORK_SETTINGS := HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy https_proxy no_proxy PIP_INDEX_URL UV_DEFAULT_INDEX
CA := $(or $(SSL_CERT_FILE),$(PIP_CERT),$(REQUESTS_CA_BUNDLE))
CA_SECRET := id=ca,src=$(CA)
image:
	@$(BUILD) --tag $(IMAGE) --build-arg VARIANT=$(VARIANT) $(if $(BASE),--build-arg BASE=$(BASE)) \
		$(if $(CPU_TORCH),--build-arg CPU_TORCH=$(CPU_TORCH)) \
		$(foreach name,$(NETWORK_SETTINGS),$(if $(value $(name)),--build-arg $(name))) \
		$(if $(CA),--secret "$(CA_SECRET)") . >&2

image-smoke:
	docker/smoke

surveys: $(READY)
	$(BIN)/python -m harness.runner.shipped_profiles

lock: $(BIN)/uv
	echo uv | $(COMPILE) - -o requirements/uv.txt $(ARGS)
	$(COMPILE) pyproject.toml --group build --group dev --extra ray -o requirements/cpu.txt $(ARGS)
	$(COMPILE) pyproject.toml --group build --group dev --extra ray --extra gpu --extra torch \
		--overrides requirements/gpu-overrides.txt -o requirements/gpu.txt $(ARGS)
	printf '%s; sys_platform == "linux"\n' jax-cuda12-pjrt jax-cuda12-plugin nvidia-cuda-nvcc-cu12 | \
		$(COMPILE) - --no-deps --constraints requirements/gpu.txt -o requirements/h100.txt $(ARGS)

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 14) or sys.exit("Python 3.11 to 3.13 is needed: pass PYTHON=python3.12, for example.")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --require-hashes -r requirements/uv.txt

# XLA's GPU compiler stays off the import path, except for the scripts that need it.
$(VENV)/h100: requirements/h100.txt | $(READY)
	rm -rf $@ $@.partial
	$(BIN)/uv pip install --quiet --python $(VENV) --target $@.partial --no-deps --require-hashes -r $<
	mv $@.partial $@

$(READY): $(LOCK) pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(VENV) --compile-bytecode --no-deps --require-hashes -r $(LOCK)
	$(BIN)/uv pip install --quiet --python $(VENV) --no-deps --no-build-isolation --editable .
	@touch $@
