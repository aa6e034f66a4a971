PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test test-image test-oldest lint servers bench soak lock

demo: $(VENV)/installed
	$(BIN)/gitsync demo

# Whole files to a process, so that a file's servers start once. Tests often wait, hence three.
# In the order of their names: by number of tests, the longest would come last.
test: $(VENV)/installed-dev servers
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder $(ARGS)

# Each needs the machine to itself. See docs/performance.md.
bench: servers
	sh scripts/make-optimized-venv.sh .lab/venv
	$(MAKE) VENV=.lab/venv .lab/venv/installed-dev
	.lab/venv/bin/python -m benchmarks.race $(ARGS)

soak: $(VENV)/installed-dev servers
	SOAK=1 $(BIN)/pytest tests/faults $(ARGS)

# Builds the Dockerfile's final stage as a folder. It needs root and debootstrap.
test-image: $(VENV)/installed-dev servers
	IMAGE=1 $(BIN)/pytest tests/install/test_image.py $(ARGS)

# The tests, with each dependency at the lowest version that is allowed.
test-oldest: servers
	sh scripts/try-lower-bounds.sh $(ARGS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lock:
	sh scripts/lock.sh

servers:
	@sh scripts/install-servers.sh
	@sh scripts/unpack-debian-programs.sh

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[dev]'
	touch $@ $(VENV)/installed
