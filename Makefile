ARM ?= piper-ljspeech
BIN := .venv/bin
MAKE_VENV := sh scripts/make-venv
SLOW := piper or install or browser or dask

unexport PYTHONDONTWRITEBYTECODE # or every process that the tests start compiles the project anew

.PHONY: venv run test test-slow lint test-swap bench schemas

run: .venv/has-run $(if $(filter kokoro-onnx,$(ARM)),.venv/has-kokoro)
	@$(BIN)/campaign qualify --again $(ARM) || [ $$? = 6 ] # 6: the answer waits for a listener or a quiet host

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
	$(MAKE_VENV) bench
	$(BIN)/python benchmarks/guard.py
	$(BIN)/python benchmarks/clock.py
	$(BIN)/python benchmarks/busy_host.py
	$(BIN)/python benchmarks/upgrade_gate.py
	$(BIN)/python benchmarks/trials.py piper-ljspeech
	$(BIN)/python benchmarks/pages.py
	$(BIN)/python benchmarks/long_runs.py
	$(BIN)/python benchmarks/transcripts.py speed

schemas: .venv/has-run
	$(BIN)/python tests/schemas.py

# A new environment has a new pyvenv.cfg, so all that was installed in the old one is installed again.
.venv/pyvenv.cfg: venv
	@PYTHON="$(PYTHON)" $(MAKE_VENV)

.venv/has-run: pyproject.toml .venv/pyvenv.cfg
	$(MAKE_VENV) piper,quality
	@touch $@

.venv/has-kokoro: .venv/has-run
	$(MAKE_VENV) kokoro
	@touch $@

.venv/has-dev: pyproject.toml .venv/pyvenv.cfg
	$(MAKE_VENV) piper,kokoro,quality,fleet,dev
	@touch $@ .venv/has-run
