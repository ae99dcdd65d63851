PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo test lint bench faults fuzz lock proto

demo: .venv/.base
	@$(BIN)/callgate demo

test: .venv/.dev
	$(BIN)/python -m pytest -q -n auto --dist loadgroup

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev .venv-peers/.installed
	$(BIN)/python -m benchmarks

faults: .venv/.dev
	$(BIN)/python -m tests.faults --faults 200

fuzz: .venv/.dev
	$(INSTALL) atheris==3.0.0
	$(BIN)/python -m tests.fuzz

proto: .venv/.dev
	$(BIN)/uv tool run --from grpcio-tools==1.86.1 python -m grpc_tools.protoc -Istreams --python_out=streams --pyi_out=streams callgate/policy/cel/parsed.proto

# Pins every version. The files name no index, so they work with any mirror.
COMPILE := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate pyproject.toml
lock:
	$(COMPILE) $(addprefix --extra ,worker server otel mcp pydantic-ai langchain openai-agents claude-code dev) --output-file requirements/dev.txt
	$(COMPILE) --extra crewai --output-file requirements/crewai.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "callgate needs Python 3.11 or later: set PYTHON")'
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml requirements/dev.txt | $(BIN)/python
	$(INSTALL) --constraint requirements/dev.txt --editable '.[worker,server]'
	@touch $@

.venv/.dev: .venv/.base
	$(INSTALL) --no-deps --requirement requirements/dev.txt
	@touch $@

.venv-peers/.installed: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@
