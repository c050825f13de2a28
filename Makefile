PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
INSTALLED_DEV := .venv/.installed-dev
GPU_NODE := .venv/gpu-node
DATATROVE := .peers/datatrove-env

.PHONY: demo ui install test test-slow test-gpu-node test-kills lint peers

demo: $(INSTALLED)
	$(BIN)/data-assets demo demo

ui: demo
	$(BIN)/data-assets ui -c demo/data_assets.yaml

install: $(INSTALLED)

test: $(INSTALLED_DEV)
	$(BIN)/pytest -n 2 -m "not slow"

test-slow: $(INSTALLED_DEV)
	$(BIN)/pytest -m slow

# The entropy models with a bare GPU node's packages, and their CUDA kernels. It needs no GPU.
test-gpu-node: $(GPU_NODE)/.installed
	$(GPU_NODE)/bin/pytest tests/entropy -m "not slow"
	REQUIRE_KERNELS=1 $(GPU_NODE)/bin/pytest tests/entropy/test_kernels.py

test-kills: $(INSTALLED_DEV)
	KILLS=100 $(BIN)/pytest -n 2 tests/durability/test_kills.py

lint: $(INSTALLED_DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict data_assets
	$(BIN)/lint-imports

# The benchmarks' peers that cannot share an environment with this package.
peers: $(INSTALLED_DEV) .peers/.installed $(DATATROVE)/.installed

.peers/.installed: benchmarks/requirements/libraries.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target .peers -r $<
	touch $@

$(DATATROVE)/.installed: benchmarks/requirements/datatrove.txt
	$(PYTHON) -m venv $(DATATROVE)
	$(DATATROVE)/bin/python -m pip install --quiet --no-deps -r $<
	@$(DATATROVE)/bin/python -c "import magic" || { echo "datatrove's WARC reader needs libmagic: apt-get install libmagic1"; exit 1; }
	touch $@

# A CUDA build of the oldest torch that is supported: 5 GB. `transformers` is the tests' oracle.
$(GPU_NODE)/.installed: constraints.txt
	$(PYTHON) -m venv $(GPU_NODE)
	$(GPU_NODE)/bin/python -m pip install --quiet torch==2.11.0 transformers==5.17.0 \
		$$(grep -E '^(numba|numpy|pyarrow|pytest|safetensors)==' constraints.txt)
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e .
	touch $@

# dagster-postgres asks for one exact Dagster, and its releases may lag.
$(INSTALLED_DEV): pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[dev,ray,s3]"
	$(BIN)/python -m pip install --quiet -c constraints.txt --no-deps dagster-postgres
	touch $@ $(INSTALLED)
