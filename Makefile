PYTHON ?= python3
ARM ?= piper-ljspeech
BIN := .venv/bin
SLOW := piper or install or browser or dask

unexport PYTHONDONTWRITEBYTECODE # or every process that the tests start compiles the project anew

.PHONY: run test test-slow lint test-swap bench schemas

run: .venv/has-run $(if $(filter kokoro-onnx,$(ARM)),.venv/has-kokoro)
	@$(BIN)/campaign run $(ARM)

test: .venv/has-dev
	$(BIN)/pytest -n auto --dist worksteal -m "not ($(SLOW) or long or swap or gpu)"

test-slow: .venv/has-dev
	$(BIN)/pytest -n auto --dist worksteal -m "long and not ($(SLOW) or swap)"
	$(BIN)/pytest -n 2 --dist worksteal -m "$(SLOW)"

lint: .venv/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test-swap: .venv/has-dev
	$(BIN)/pytest -m swap -s

bench: .venv/has-dev
	$(BIN)/pip install --quiet --editable ".[bench]"
	$(BIN)/python benchmarks/guard.py
	$(BIN)/python benchmarks/clock.py
	$(BIN)/python benchmarks/busy_host.py
	$(BIN)/python benchmarks/trials.py piper-ljspeech
	$(BIN)/python benchmarks/pages.py
	$(BIN)/python benchmarks/long_runs.py
	$(BIN)/python benchmarks/transcripts.py speed

schemas: .venv/has-run
	$(BIN)/python tests/schemas.py

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "campaign needs Python 3.11 or newer: try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/has-run: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[piper]"
	@touch $@

.venv/has-kokoro: .venv/has-run
	$(BIN)/pip install --quiet --editable ".[kokoro]"
	@touch $@

.venv/has-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[piper,kokoro,quality,fleet,dev]"
	@touch $@ .venv/has-run
