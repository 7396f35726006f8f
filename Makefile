# Every target sets up what it needs in .venv. It takes Python 3.11 or later and a C++20 compiler.
#
#   make            build the library, and install the package there in editable form
#   make demo       run attention on the best device present
#   make test       the tests; `make test-full` adds the tools, the slow tests and two real models
#   make test-upstream   five test files of AMD's hipDNN, from UPSTREAM_TESTS; it takes micromamba
#   make sanitize   a short round of the fuzzers and of failing allocations; it takes clang
#   make fuzz       each fuzzer for FUZZ_SECONDS, by default ten minutes
#   make names      add the newly documented names to the listing that later versions must keep
#   make wheel      a wheel and an sdist of the last commit, in dist/; it takes micromamba
#   make lint       ruff, mypy and clang-format; `make format` applies what they can fix
#   make bench      the benchmarks against PyTorch
#   make tools      the optional tools from PyPI, without which some tests skip
#
# HIPCC=1 builds with hipcc, NO_AVX=1 builds sooner by leaving out the CPU's fast kernels, WERROR=1
# makes warnings errors, and ARGS is passed to pytest.

PYTHON ?= python3
VENV ?= .venv
FUZZ_SECONDS ?= 600
UPSTREAM_TESTS ?= ../shared/upstream-tests
BIN := $(abspath $(VENV))/bin
PIP := "$(BIN)/python" -m pip install --quiet
export PATH := $(BIN):$(PATH)

BUILD := build/$(if $(HIPCC),hipcc,host)$(if $(NO_AVX),-no-avx)$(if $(WERROR),-werror)
ifdef HIPCC
# The library is host code; kernels are compiled at run time. The variables are part of the command
# because importing an editable install rebuilds it, outside make.
export CXX := env HIP_PLATFORM=amd HCC_AMDGPU_TARGET=gfx90a HIP_COMPILE_CXX_AS_HIP=0 hipcc
endif

NVIDIA := $(shell $(PYTHON) -c 'import ctypes; ctypes.CDLL("libcuda.so.1"); print(1)' 2>/dev/null)
INSTALLED := $(VENV)/installed-$(notdir $(BUILD))
PYTEST := python -m pytest --numprocesses auto --maxprocesses 12 --dist worksteal
CPP_FILES = $(shell find include lib kernels tests examples benchmarks -type f \
  \( -name '*.[ch]' -o -name '*.[ch]pp' -o -name '*.hip' -o -name '*.cu' -o -name '*.cuh' \))

.PHONY: build demo test test-full test-upstream sanitize fuzz names wheel lint format bench tools clean
.NOTPARALLEL:

build: $(INSTALLED)
	ninja -C $(BUILD)

demo: build
	python examples/demo.py

test: build $(VENV)/group-test
	$(PYTEST) -m "not full" $(ARGS)

test-full: build $(VENV)/group-test $(VENV)/group-tools
	$(PYTEST) $(ARGS)

test-upstream: build
	tests/upstream/run $(UPSTREAM_TESTS)

sanitize: build $(VENV)/group-test
	$(PYTEST) tests/sanitizers -k "fuzzer or allocation" $(ARGS)

fuzz: build $(VENV)/group-test
	FUZZ_SECONDS=$(FUZZ_SECONDS) $(PYTEST) -rP tests/sanitizers/test_fuzzers.py $(ARGS)

names: build $(VENV)/group-tools
	PYTHONPATH=tests python -m compatibility.names

wheel: $(VENV)/group-wheel
	packaging/build-wheel

lint: $(INSTALLED) $(VENV)/group-lint
	ruff check
	ruff format --check
	mypy
	@clang-format --dry-run --Werror $(CPP_FILES)

format: $(VENV)/group-lint
	ruff check --fix-only
	ruff format
	@clang-format -i $(CPP_FILES)

bench: build $(VENV)/group-bench $(if $(NVIDIA),$(VENV)/group-vision)
	hipdnn bench all --device cpu
	$(if $(NVIDIA),hipdnn bench all --device cuda)
	python benchmarks/resnet18_images.py

tools: $(VENV)/group-tools

clean:
	rm -rf build dist $(VENV)

$(VENV)/created:
	$(PYTHON) -m venv $(VENV)
	$(PIP) --no-compile 'pip>=25.1'
	touch $@

.PRECIOUS: $(VENV)/group-%
$(VENV)/group-%: pyproject.toml | $(VENV)/created
	$(PIP) --group $*
	touch $@

# An editable install rebuilds on import, so its build requirements stay in the environment.
LIST_REQUIREMENTS := import tomllib; file = tomllib.load(open("pyproject.toml", "rb")); \
  project = file["project"]; \
  print("ninja", *file["build-system"]["requires"], *project["dependencies"], \
  *$(if $(NVIDIA),project["optional-dependencies"]["cuda"],[]), sep="\n")
# With --verbose, pip shows each file that is compiled.
$(INSTALLED): pyproject.toml | $(VENV)/created
	@python -c '$(LIST_REQUIREMENTS)' > $(VENV)/requirements.txt
	$(PIP) --no-compile --requirement $(VENV)/requirements.txt
	@rm -f $(VENV)/installed-*
	python -m pip install --verbose --no-deps --no-build-isolation --editable . \
	  -Cbuild-dir=$(BUILD) $(if $(WERROR),-Csetup-args=-Dwerror=true) \
	  $(if $(NO_AVX),-Csetup-args=-Davx=false)
	@touch $@
