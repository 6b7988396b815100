# Every target sets up .venv by itself, and needs only make and any Python, or uv.
# uv finds or downloads the Python that .python-version names.
UV ?= $(or $(shell command -v uv),.uv/bin/uv)
BIN := .venv/bin
SYNC := $(UV) sync --quiet --frozen --inexact $(SYNC_OPTIONS)

.PHONY: demo test test-cluster test-thorough test-engine import-engine cluster lint ui benchmark install

demo: install
	$(BIN)/fsl train glyphs

# With the slow ones in MARKS, the other tests fill their waits.
MARKS ?= not slow and not thorough
SIDE_BY_SIDE := --numprocesses 2 --dist loadgroup --no-loadscope-reorder

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -m "$(MARKS)" $(SIDE_BY_SIDE)

test-cluster: install
	$(BIN)/pytest -m "slow and not thorough"

test-thorough:
	$(MAKE) test MARKS=thorough

# The engine as a GPU image would run it: on an older Python and torch, without Ray, MLflow or boto3.
ENGINE_PYTHON ?= 3.12
ENGINE := $(UV) run --quiet --no-project --isolated --no-compile-bytecode \
	--python $(ENGINE_PYTHON) --with-requirements tests/engine-requirements.txt python -m

test-engine: $(UV)
	OMP_NUM_THREADS=1 $(ENGINE) pytest -m "not stack" $(SIDE_BY_SIDE)

import-engine: $(UV)
	$(ENGINE) pytest -q tests/test_imports.py

cluster: install
	@exec $(BIN)/python infra/rehearsal.py

lint: install
	$(SYNC) --group lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	shellcheck .ci/run infra/*.sh
	PATH="$(BIN):$$PATH" hadolint infra/Dockerfile

ui: install
	$(BIN)/fsl ui

# make benchmark DATA=path/to/mini-imagenet
benchmark: install
	$(SYNC) --group benchmarks
	$(BIN)/python -m benchmarks.beside_easyfsl "$(DATA)"

install: .venv/installed

.venv/installed: .python-version pyproject.toml uv.lock | $(UV)
	@echo "Installing into .venv. The first time, this downloads about 3 GB."
	$(SYNC)
	touch $@

# From another folder, as pyenv would obey .python-version, and refuse to run without that version.
.uv/bin/uv:
	cd / && python3 -m venv "$(CURDIR)/.uv"
	.uv/bin/pip install --quiet --disable-pip-version-check "uv>=0.14,<1"
