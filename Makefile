PYTHON ?= python3
VENV ?= .venv
# Another index for torch alone, such as one with its CPU build: the default build on Linux brings gigabytes of CUDA.
TORCH_INDEX_URL ?=

BIN := $(VENV)/bin
INSTALLED := $(VENV)/installed

# The tests start hundreds of Pythons, and each would compile the source afresh.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup triton demo test lint test-browser test-wheels test-faults test-adapter test-torch-npu docker-wheels test-docker test-helm conformance bench

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet torch==2.13.0 $(if $(TORCH_INDEX_URL),--index-url $(TORCH_INDEX_URL))
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

setup: $(INSTALLED)
	@tools/need redis-server

demo: setup
	$(BIN)/python tools/demo.py

triton: setup
	@NPUQ_HOME=build $(BIN)/npuq install triton || echo "Without Triton-Ascend, its tests are skipped."

test: triton
	@tools/need g++
	$(BIN)/pytest -n 3 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-browser: triton
	@tools/need chromium
	$(BIN)/pytest -m browser -n 2 --dist loadfile

test-wheels: setup
	$(BIN)/pytest -m wheel

test-faults: setup
	$(BIN)/pytest -m long tests/system/faults

test-adapter: setup
	$(BIN)/pytest -m adapter

# Beside the virtual environment, where it would pass for an NPU toolchain.
build/torch_npu: | $(INSTALLED)
	$(BIN)/pip install --quiet --no-deps --target $@ torch_npu==2.13.0

test-torch-npu: triton build/torch_npu
	@tools/need g++
	$(BIN)/pytest -m torch_npu -n 2 --dist loadfile

# With a BASE_IMAGE, images are built with no registry and no package index: from that image and these wheels.
docker-wheels: build/wheels.done
build/wheels.done: pyproject.toml deploy/docker/download-wheels | $(INSTALLED)
	PYTHON=$(BIN)/python TORCH_INDEX_URL=$(TORCH_INDEX_URL) deploy/docker/download-wheels
	touch $@

WITH_IMAGES = $(if $(BASE_IMAGE),BASE_IMAGE=$(BASE_IMAGE) WHEELS=build/wheels) $(BIN)/pytest -o timeout_func_only=true -rs

test-docker: $(INSTALLED) $(if $(BASE_IMAGE),docker-wheels)
	$(WITH_IMAGES) -m docker

build/cluster.done:
	tools/cluster-programs $(CURDIR)/build/cluster
	touch $@

test-helm: $(INSTALLED) build/cluster.done $(if $(BASE_IMAGE),docker-wheels)
	PATH="$$PATH:$(CURDIR)/build/cluster/bin" $(WITH_IMAGES) -m helm

# EXAMPLES holds folders of upstream's examples, and any options: see docs/emulator.md.
conformance: triton
	$(BIN)/python -m tools.conformance.run $(EXAMPLES)

bench: triton
	$(BIN)/python -m tools.benchmarks $(ONLY)
