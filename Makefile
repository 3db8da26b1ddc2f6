PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/with-core
	$(BIN)/liveband demo

test: .venv/with-test
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto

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

.venv/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e ".$(if $(filter core,$*),,[$*])"
	touch $@
