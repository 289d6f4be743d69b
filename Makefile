# Each target sets up all that it needs.
PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

.PHONY: demo test soak

demo: .venv/ready
	$(BIN)/labctl demo

test: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 3 --dist worksteal

# A check that has passed leaves a stamp, so an interrupted soak goes on where it stopped.
soak: $(patsubst tests/soak/%.py,.soak/%.passed,$(wildcard tests/soak/soak_*.py))

.soak/%.passed: tests/soak/%.py .venv/ready $(shell find labctl drivers calibration -name '*.py')
	$(BIN)/pytest -s $<
	mkdir -p .soak && touch $@

# constraints.txt pins every package. Installing just those keeps out the second OpenCV that slmsuite asks for.
.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt torch
	$(BIN)/python -m pip install --quiet --no-deps --requirement constraints.txt
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@
