PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest -n 3 --dist loadgroup

.PHONY: demo test test-long test-nodes test-faults soak lint bench

demo: $(VENV)/.lab
	$(BIN)/towline demo $(ARGS)

test: $(VENV)/.dev
	$(PYTEST) -m "not long" $(ARGS)

test-long: $(VENV)/.dev
	$(PYTEST) -n 2 -m long $(ARGS)

test-nodes: $(VENV)/.dev
	$(BIN)/python -m tests.nodes $(ARGS)

# These two files are not named test_*, so that nothing else collects them.
test-faults: $(VENV)/.dev
	$(BIN)/pytest -v -s tests/faults/full_sweep.py $(ARGS)

soak: $(VENV)/.dev
	$(BIN)/pytest -s tests/faults/soak.py $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra in pyproject.toml.
$(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[$*]"
	@touch $@
