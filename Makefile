PYTHON ?= python3
BIN := .venv/bin
UV ?= $(BIN)/uv
# A version, which uv finds or downloads, or an interpreter's path.
NEWEST ?= 3.14
TESTS ?= -n auto --dist worksteal

# Most installed modules are never imported, so each is compiled on first use, and must be cached.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile

.PHONY: demo demo-medicine test test-all test-oldest test-newest lint bench

demo: .venv/with-dashboard
	$(BIN)/liveband demo

demo-medicine: .venv/with-core
	$(BIN)/liveband demo medicine

test: .venv/with-test
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -m "not long" $(TESTS)

# With the longest tests too. Run it after changing an estimator, a policy or the locks.
test-all: .venv/with-test
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q $(TESTS)

# The lower bounds of pyproject.toml, with whichever test tools fit them.
test-oldest: | $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON) .venv-oldest
	$(UV) pip compile --quiet --python .venv-oldest --resolution lowest-direct --extra all \
		pyproject.toml > .venv-oldest/pins.txt
	$(UV) pip install --quiet --python .venv-oldest --constraints .venv-oldest/pins.txt -e ".[test]"
	OPENBLAS_NUM_THREADS=1 .venv-oldest/bin/pytest -q $(TESTS)

test-newest: | $(UV)
	$(UV) venv --quiet --clear --python $(NEWEST) .venv-newest
	$(UV) pip install --quiet --python .venv-newest -e ".[test]"
	OPENBLAS_NUM_THREADS=1 .venv-newest/bin/pytest -q $(TESTS)

lint: .venv/with-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q tests/test_boundaries.py

bench: .venv/with-bench
	OPENBLAS_NUM_THREADS=1 $(BIN)/python benchmarks/speed.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(BIN)/uv: | $(BIN)/python
	$(INSTALL) "uv>=0.8"

.venv/with-%: pyproject.toml | $(BIN)/python
	$(INSTALL) -e ".$(if $(filter core,$*),,[$*])"
	touch $@
