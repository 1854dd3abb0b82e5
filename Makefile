PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint bench

run: .venv/.runs
	$(BIN)/dashlab

test: .venv/.develops
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/.develops
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.develops
	$(BIN)/python -m benchmarks $(ONLY)

.venv/.runs: requirements.txt pyproject.toml
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "dashlab needs Python 3.11 or later: set PYTHON.")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -r requirements.txt
	$(BIN)/pip install --no-deps -e .
	touch $@

.venv/.develops: requirements-dev.txt .venv/.runs
	$(BIN)/pip install -r requirements-dev.txt
	touch $@
