PYTHON ?= python3
VENV ?= .venv
OUT ?= results
PROFILE ?= quick
BIN := $(VENV)/bin
# Without a GPU, PyTorch's CPU build saves a download of several gigabytes.
CPU_TORCH := torch --no-deps --retries 0 --extra-index-url https://download.pytorch.org/whl/cpu
KERNELS := $(wildcard csrc/*) setup.py pyproject.toml

.PHONY: demo test lint bench gpu-check sanitize cross

demo: $(VENV)/installed
	$(BIN)/python examples/demo.py

test: $(VENV)/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/installed-dev $(VENV)/installed-catboost
	mkdir -p $(OUT)
	$(BIN)/pytest -q bench/test_ops.py bench/test_fit.py --profile $(PROFILE) --benchmark-quiet \
		--benchmark-json $(OUT)/benchmarks.json
	$(BIN)/python -m bench.report $(OUT)/benchmarks.json $(OUT)
	$(BIN)/python -m bench.trees > $(OUT)/default.md
	cat $(OUT)/default.md

# Offline, with the Python that is already there. Each step runs even if another fails.
gpu-check:
	PYTHON=$(PYTHON) PROFILE=$(PROFILE) bash bench/gpu_check.sh $(OUT)

# The native kernels under AddressSanitizer and UndefinedBehaviorSanitizer.
sanitize: $(VENV)/installed-dev
	PYTHON=$(abspath $(BIN))/python bash .ci/sanitize

# Compiles and links the native kernels for aarch64. It needs Debian's g++-aarch64-linux-gnu.
cross: $(VENV)/installed-dev
	PYTHON=$(abspath $(BIN))/python bash .ci/cross

$(VENV)/torch:
	$(PYTHON) -m venv $(VENV)
	nvidia-smi -L >/dev/null 2>&1 || $(BIN)/pip install -q $(CPU_TORCH)
	touch $@

$(VENV)/installed: $(KERNELS) | $(VENV)/torch
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/installed-dev: $(KERNELS) | $(VENV)/torch
	$(BIN)/pip install -q -e '.[dev]'
	touch $(VENV)/installed $@

$(VENV)/installed-catboost: | $(VENV)/installed-dev
	$(BIN)/pip install -q catboost
	touch $@
