PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test drill lint install wheels server-wheels

demo: .venv/base
	$(BIN)/fedwild run $(ARGS)

# One more process than two cores, since the tests of deployments mostly wait.
test: .venv/all
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 3 --dist loadgroup -m "not slow and not drill" $(ARGS)

drill:
	$(MAKE) test ARGS='-m drill'

lint: .venv/all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/all

# Folders of wheels, from which a site or the server installs with no internet.
wheels: | $(BIN)/python
	rm -rf wheels
	$(BIN)/python -m pip wheel --quiet --wheel-dir wheels --requirement docker/edge-requirements.txt
	$(BIN)/python -m pip wheel --quiet --wheel-dir wheels --no-deps .

server-wheels: | $(BIN)/python
	rm -rf wheels
	$(BIN)/python -m pip wheel --quiet --wheel-dir wheels --constraint constraints.txt '.[dicom,heic,export]'

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15) and "FedWild needs Python 3.11 to 3.14. Name one: make PYTHON=python3.11")'
	@$(PYTHON) -c 'import platform, sys; sys.exit(sys.platform == "darwin" and platform.machine() != "arm64" and "PyTorch has no build for Intel Macs. On Apple silicon, name an arm64 Python: make PYTHON=PATH")'
	$(PYTHON) -m venv .venv

.venv/base: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing FedWild into .venv. The first time, this takes a few minutes."
	$(PIP) --editable .
	@touch $@

.venv/all: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing FedWild and every extra into .venv. The first time, this takes a few minutes."
	$(PIP) --editable '.[dev,dicom,heic,hub,tune,export,tensorboard,wandb]'
	@touch $@ .venv/base
