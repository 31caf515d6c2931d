PYTHON ?= python3
BIN := .venv/bin
# Most of the dependencies' modules are never imported, so none is compiled ahead.
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile
# The tests pin the behaviour of these releases.
TESTED := torch==2.13.0 torchao==0.18.0 onnx==1.24.0 onnxruntime==1.32.0
C := pipeline/_c_runtime
C_FLAGS := -std=c99 -Wall -Wextra -Wpedantic -Wshadow -Wconversion -I $(C)/include
C_ANALYSES := clang-analyzer-*,-clang-analyzer-security.insecureAPI.DeprecatedOrUnsafeBufferHandling

# Without bytecode, each of the tests' processes would compile the project again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bench bench-drivers bench-gpu demo test test-bounds test-oldest test-newest test-models test-onnx-nodes test-onnx-programs test-litert-ops test-loop-programs test-torch-ops test-c-runtime lint lint-types lint-others lit pytest driver c-tools

demo: .venv/.installed
	@mkdir -p build
	$(BIN)/pipeline compile examples/demo.mlir -o build/demo.vkm
	$(BIN)/pipeline inspect build/demo.vkm
	@if $(BIN)/pipeline devices; then \
		$(BIN)/pipeline run build/demo.vkm; \
	else \
		echo "Running on the CPU reference instead."; \
		$(BIN)/pipeline run examples/demo.mlir --device reference; \
	fi

# The other checks run beside pytest, and fill the time in which its workers wait.
test: .venv/.installed-dev c-tools driver
	@$(MAKE) --no-print-directory --jobs 2 pytest lint-others lint-types lit

pytest:
	MAKEFLAGS= OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal --durations 10

lit:
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/lit --succinct --verbose lit_tests

# The tests at both ends of each dependency's range. For example: make test-newest ARGS=test/frontends
test-bounds: test-oldest test-newest

test-oldest test-newest: test-%: .tools/%/.installed driver c-tools
	OMP_NUM_THREADS=1 .tools/$*/bin/pytest --numprocesses 2 --dist worksteal $(ARGS)

test-models: .venv/.installed-dev .tools/llama.cpp driver c-tools
	@command -v espeak-ng >/dev/null || .ci/apt-install espeak-ng
	$(BIN)/pytest -m models --durations 10

# Every node test of the onnx package. For example: make test-onnx-nodes ARGS=resize
test-onnx-nodes: .venv/.installed-dev driver
	PYTHONPATH=test $(BIN)/python -m onnx_import.node_tests $(ARGS)

# Random programs of quantized ONNX ops along ranges. For example: make test-onnx-programs ARGS="--count 100"
test-onnx-programs: .venv/.installed-dev driver
	PYTHONPATH=test $(BIN)/python -m onnx_import.random_programs $(ARGS)

# Random cases of LiteRT's builtin ops. For example: make test-litert-ops ARGS="PAD --count 50"
test-litert-ops: .venv/.installed-dev driver
	OMP_NUM_THREADS=1 PYTHONPATH=test $(BIN)/python -m litert_import.sweep $(ARGS)

# Random programs with loops, branches and masks. For example: make test-loop-programs ARGS="--front-end torch"
test-loop-programs: .venv/.installed-dev driver
	PYTHONPATH=test $(BIN)/python -m loops.random_programs $(ARGS)

# PyTorch's operator database, edge values and random programs. For example: make test-torch-ops ARGS="pool --most 4"
# With ARGS=--mlir, each case goes through .mlir text.
test-torch-ops: .venv/.installed-dev driver
	OMP_NUM_THREADS=1 PYTHONPATH=test nice $(BIN)/python -m torch_sweep $(ARGS)

# The C runtime's slow checks: other compilers and systems, static analysis, the long fuzz, and whole models.
test-c-runtime: .venv/.installed-dev driver c-tools
	.ci/apt-install clang clang-format gcc-aarch64-linux-gnu libc6-dev-arm64-cross gcc-mingw-w64-x86-64-win32
	clang-format --dry-run --Werror $(C)/*/*.[ch] test/c_runtime/*.[ch] benchmarks/*.c benchmarks/*/*.c
	printf '%s\n' $(C)/*/*.c | xargs -P 2 -I FILE clang-tidy --quiet --checks='$(C_ANALYSES)' FILE -- $(C_FLAGS)
	$(BIN)/pytest -m models test/c_runtime $(ARGS)

# For example: make bench ARGS="linear --shape 64x4096x4096"
bench: .venv/.installed-bench .tools/llama.cpp driver
	.ci/apt-install mate-backgrounds pocketsphinx-testdata codec2-examples
	$(BIN)/python -m benchmarks $(ARGS)

# For example: make bench-drivers ARGS="--device a750 --model Q4_K --opcodes"
bench-drivers: .venv/.installed-dev c-tools
	$(BIN)/python -m benchmarks.drivers $(ARGS)

bench-gpu: .venv/.installed-dev
	$(BIN)/python -m benchmarks.gpu $(ARGS)

lint: .venv/.installed-dev c-tools
	@$(MAKE) --no-print-directory --jobs 2 --output-sync lint-types lint-others

lint-types:
	$(BIN)/mypy

lint-others:
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/lint-imports
	clang-tidy --quiet $(C)/*/*.c -- $(C_FLAGS)
	clang-tidy --quiet benchmarks/drivers/*.c -- -std=c11 -isystem /usr/include/libdrm

driver:
	@ls /usr/share/vulkan/icd.d/lvp_icd*.json >/dev/null 2>&1 || .ci/apt-install libvulkan1 mesa-vulkan-drivers

c-tools:
	@(command -v cmake && command -v g++ && command -v clang-tidy && ls /usr/include/vulkan /usr/include/libdrm) >/dev/null 2>&1 || \
		.ci/apt-install cmake g++ clang-tidy libvulkan-dev libdrm-dev

.venv/.installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) --editable .
	@touch $@

.venv/.installed-dev: .venv/.installed
	$(PIP) $(TESTED) --editable '.[dev]'
	@touch $@

.venv/.installed-bench: .venv/.installed-dev
	$(PIP) onnxruntime-ep-webgpu==0.4.0 ncnn==1.0.20261020 scikit-image==0.26.0
	@touch $@

.tools/oldest/.installed: PINS := $(shell sed -n '/^dependencies/,/^dev/p' pyproject.toml | grep -o '[a-z0-9_]*>=[0-9.]*' | tr '>' '=')
.tools/%/.installed: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet $(PINS) --editable '.[dev]'
	@touch $@

# conda-forge's build has ggml's Vulkan backend.
.tools/llama.cpp:
	micromamba create --yes --quiet --prefix "$(CURDIR)/$@" --channel conda-forge llama.cpp=9222
