# Needs only Python 3.11 or later and make. Everything is installed into .venv.
PYTHON ?= python3
BIN := .venv/bin
# mypy follows only a strict editable install: a tree of links, which each install refreshes.
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint requirements.lock \
	--reinstall-package gridsentry --config-settings-package gridsentry:editable_mode=strict --editable

.PHONY: demo test mypy pytest dev benchmark lock

demo: $(BIN)/uv
	$(INSTALL) .
	$(BIN)/gridsentry run quickstart

dev: $(BIN)/uv
	$(INSTALL) '.[dev]'

test: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(MAKE) --no-print-directory --jobs 2 mypy pytest

mypy:
	$(BIN)/mypy

pytest:
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist worksteal

benchmark: dev
	$(BIN)/python -m benchmarks

lock: $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --quiet --extra dev --universal --python-version 3.11 --upgrade \
		--no-header --no-annotate --output-file requirements.lock

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet 'uv>=0.9'
