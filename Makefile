# Every target sets up .venv by itself, and needs only Python 3.11 or later and make.
PYTHON ?= $(if $(shell command -v python3.11),python3.11,python3)
BIN := .venv/bin
SYNC := $(BIN)/uv sync --quiet --frozen --inexact --python $(BIN)/python

.PHONY: demo test test-cluster cluster lint ui benchmark install

demo: install
	$(BIN)/fsl train glyphs

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -m "not slow" --numprocesses 2 --dist loadfile

test-cluster: install
	$(BIN)/pytest -m slow

cluster: install
	@exec $(BIN)/python infra/rehearsal.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

ui: install
	$(BIN)/fsl ui

# make benchmark DATA=path/to/mini-imagenet
benchmark: install
	$(SYNC) --group benchmarks
	$(BIN)/python -m benchmarks.beside_easyfsl "$(DATA)"

install: .venv/installed

.venv/installed: pyproject.toml uv.lock
	@echo "Installing into .venv. The first time, this downloads about 3 GB."
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check "uv>=0.9,<1"
	$(SYNC)
	touch $@
