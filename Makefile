PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# Installing builds the compiled core, so an edit of its sources installs again.
BUILD_INPUTS = pyproject.toml hatch_build.py $(wildcard native/*.[ch])
EXAMPLE_ADAPTER = ./examples/redis_streams

.PHONY: demo test lint docs install-test

demo: $(VENV)/.installed
	$(BIN)/lzreplay demo

test: $(VENV)/.installed-test
	$(BIN)/pytest -q -n auto --dist worksteal $(PYTEST_ARGS)

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed
	$(BIN)/python docs/generate.py

install-test: $(VENV)/.installed-test

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-test: $(BUILD_INPUTS) $(wildcard $(EXAMPLE_ADAPTER)/*.*) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[test]'
	@# Their pins would hold back protobuf, eventsourcing or SQLAlchemy, and they run without them.
	$(BIN)/python -m pip install --quiet --no-deps \
		aioraft-ng==0.1.5 eventsourcing-django==0.6 eventsourcing-sqlalchemy==1.0.1
	$(BIN)/python -m pip install --quiet --no-deps $(EXAMPLE_ADAPTER)
	$(BIN)/python -m compileall -q lzreplay adapters
	touch $@

$(VENV)/.installed-lint: $(VENV)/.installed-test
	$(BIN)/python -m pip install --quiet --editable '.[lint]'
	touch $@
