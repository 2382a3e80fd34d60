PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint setup pins

demo: setup
	$(BIN)/python cli.py train payload/jobs/sample.yaml -s local --set gpus=2

# New agents borrow the checkout's bytecode.
test: setup
	$(BIN)/python -m compileall -q gpuyard
	$(BIN)/python -m pytest -n 3 --dist loadfile $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	cd payload && ../$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python .ci/check_shipped_imports.py

setup: .venv/ready

.venv/ready: requirements.txt
	@$(PYTHON) -c 'import sys; sys.exit(None if (3, 11) <= sys.version_info[:2] <= (3, 13) else \
		"gpuyard needs Python 3.11 to 3.13. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --compile --no-deps --requirement requirements.txt
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	$(BIN)/python -m compileall -q gpuyard
	touch $@

# Needs uv. Run it after changing the dependencies in pyproject.toml.
pins:
	uv pip compile --quiet pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate --output-file requirements.txt
