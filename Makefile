PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
INSTALLED_DEV := .venv/.installed-dev

.PHONY: demo ui install test test-slow test-kills lint peers

demo: $(INSTALLED)
	$(BIN)/data-assets demo demo

ui: demo
	$(BIN)/data-assets ui -c demo/data_assets.yaml

install: $(INSTALLED)

test: $(INSTALLED_DEV)
	$(BIN)/pytest -n 2 -m "not slow"

test-slow: $(INSTALLED_DEV)
	$(BIN)/pytest -m slow

test-kills: $(INSTALLED_DEV)
	KILLS=100 $(BIN)/pytest -n 2 tests/durability/test_kills.py

lint: $(INSTALLED_DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict data_assets
	$(BIN)/lint-imports

# The benchmarks' peers that cannot share an environment with this package.
peers: $(INSTALLED_DEV)
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target .peers \
		tokenizers==1.0.1 gigatoken==0.10.0 awkward awkward-cpp \
		litdata==0.2.78 lightning-utilities obstore tifffile pillow

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e .
	touch $@

$(INSTALLED_DEV): pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[dev,ray,s3]"
	touch $@ $(INSTALLED)
