PYTHON ?= python3
BIN := .venv/bin
UV ?= $(BIN)/uv
# A version, which uv finds or downloads, or an interpreter's path.
NEWEST ?= 3.14
TESTS ?= -n auto --dist worksteal

.PHONY: demo demo-medicine test test-oldest test-newest lint bench

demo: .venv/with-dashboard
	$(BIN)/liveband demo

demo-medicine: .venv/with-core
	$(BIN)/liveband demo medicine

# Tests start hundreds of processes, and each would compile the package if it may not cache that.
test: .venv/with-test
	$(BIN)/python -m compileall -q liveband migrations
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
	$(BIN)/python -m pip install --quiet --disable-pip-version-check "uv>=0.8"

.venv/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e ".$(if $(filter core,$*),,[$*])"
	touch $@
