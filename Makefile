PYTHON ?= python3
BIN := .venv/bin
INSTALL ?= $(BIN)/pip install
PYTEST := $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

# Without bytecode, each of the tests' many processes would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-all check lint bench docs

run: .venv/.runs
	$(BIN)/dashlab

test: .venv/.develops
	$(PYTEST) -m "not thorough"

test-all: .venv/.develops
	$(PYTEST)

check: lint
	$(PYTEST) -m "not browser and not compiler and not thorough"

lint: .venv/.develops
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

bench: .venv/.develops
	$(BIN)/python -m benchmarks $(ONLY)

docs: .venv/.develops
	$(BIN)/python -m manual $(ONLY)

$(BIN)/pip:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "dashlab needs Python 3.11 or later: set PYTHON.")'
	$(PYTHON) -m venv .venv

.venv/.runs: requirements.txt requirements-no-deps.txt pyproject.toml | $(BIN)/pip
	$(INSTALL) -r requirements.txt
	$(INSTALL) --no-deps -r requirements-no-deps.txt -e .
	-NUMBA_OPT=0 $(BIN)/python -m dashlab.allocators.compiled.build > /dev/null
	touch $@

.venv/.develops: requirements-dev.txt .venv/.runs
	$(INSTALL) -r requirements-dev.txt
	touch $@
