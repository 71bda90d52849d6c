# A front for CMake; CONTRIBUTING.md lists the suites. Plain `make` installs nothing.

BUILD ?= build
JOBS ?= $(shell nproc)
CTEST = ctest -j $(JOBS) --output-on-failure --timeout 600 $(CTEST_FLAGS)
UNITTEST = env UNSPOOL_BUILD=$(abspath $(BUILD)) PYTHONPATH=$(CURDIR)/tests/e2e python3 -B -m unittest
SUITE = $(UNITTEST) discover -v -s
MAKEFLAGS += --no-print-directory

# No target is a file.
.PHONY: $(shell sed -n 's/^\([a-z0-9-]*\):.*/\1/p' Makefile)

all:
	@cmake -S . -B $(BUILD) --log-level=WARNING $(CMAKE_FLAGS)
	@cmake --build $(BUILD) -j $(JOBS) $(TARGETS)

deps:
	@scripts/install-packages build

package:
	@scripts/install-packages build package
	@$(MAKE) all TARGETS="--target package"

demo:
	@scripts/install-packages build demo
	@$(MAKE) all TARGETS="--target unspool" >/dev/null
	$(CC) -O1 -g -fno-inline -o $(BUILD)/anagrams examples/anagrams.c
	$(BUILD)/unspool record --emulate -o $(BUILD)/demo.data -- $(BUILD)/anagrams
	$(BUILD)/unspool report $(BUILD)/demo.data -o $(BUILD)/flame.html
	$(BUILD)/unspool timeline $(BUILD)/demo.data -o $(BUILD)/timeline.fxt
	$(BUILD)/unspool report $(BUILD)/demo.data --limit 8
	@echo
	@echo "The flame graph is $(BUILD)/flame.html; open it in a browser."
	@echo "The timeline is $(BUILD)/timeline.fxt; open it at https://ui.perfetto.dev."

# BENCH_FLAGS chooses what to measure: see bench/run.py --help.
bench:
	@scripts/install-packages build test bench
	@$(MAKE) all CMAKE_FLAGS="-DUNSPOOL_TESTS=ON" \
	    TARGETS="--target unspool reference timeshare $(if $(filter x86_64,$(shell uname -m)),small_traces)" >/dev/null
	@bench/run.py --build $(BUILD) $(BENCH_FLAGS)

test:
	@scripts/install-packages build test
	@$(MAKE) all CMAKE_FLAGS="-DUNSPOOL_TESTS=ON $(CMAKE_FLAGS)"
	@$(CTEST) --test-dir $(BUILD)

# For AArch64, against Debian's arm64 libraries, which are unpacked into the build folder.
CROSS = $(BUILD)-aarch64
aarch64:
	@scripts/install-packages build cross
	@scripts/debian_tree.py $(CROSS)/debian arm64 qemu-user libcmocka-dev libopencsd-dev \
	    $(filter %-dev,$(shell scripts/packages build))
	@$(MAKE) all BUILD=$(CROSS) CMAKE_FLAGS="--toolchain cmake/toolchain-aarch64.cmake \
	    -DSYSROOT=$(abspath $(CROSS))/debian/root $(CMAKE_FLAGS)"

test-aarch64:
	@scripts/install-packages build test
	@$(MAKE) all TARGETS="--target unspool_qemu"
	@$(MAKE) aarch64 CMAKE_FLAGS="-DUNSPOOL_TESTS=ON -DHOST_PLUGIN=$(abspath $(BUILD))/unspool-qemu.so $(CMAKE_FLAGS)"
	@$(CTEST) --test-dir $(CROSS)

test-consumers:
	@scripts/install-packages build test consumers
	@$(MAKE) all
	@$(SUITE) tests/consumers

# The installed library: its examples, symbols and ABI. After a change that abi/check allows, `make abi` records it.
test-library:
	@scripts/install-packages build test library
	@$(MAKE) all
	@$(SUITE) tests/library

abi:
	@scripts/install-packages build library
	@$(MAKE) all TARGETS="--target unspool_shared"
	abi/check $(BUILD)/libunspool.so include/unspool --update

test-install:
	@scripts/install-packages build demo package test-install
	@$(SUITE) tests/install

test-fleet:
	@scripts/install-packages build test fleet
	@$(MAKE) all
	@scripts/with-spark build-spark $(SUITE) tests/fleet

SEEDS ?= 0:2000
test-long:
	@scripts/install-packages build test
	@$(MAKE) all CMAKE_FLAGS="-DUNSPOOL_TESTS=ON $(CMAKE_FLAGS)" TARGETS="--target unspool reference timeshare"
	UNSPOOL_SEEDS=$(SEEDS) $(UNITTEST) test_property

# PERFETTO_UI is a folder with a build of Perfetto's UI: see docs/testing.md.
test-viewers:
	@scripts/install-packages build test viewers
	@$(MAKE) all TARGETS="--target unspool"
	PERFETTO_UI=$(abspath $(PERFETTO_UI)) $(UNITTEST) -v viewers

# Boots guests under QEMU; see docs/testing.md.
test-kernel:
	@scripts/install-packages build test kernel
	@$(MAKE) all aarch64 TARGETS="--target unspool unspool_shared"
	@$(SUITE) tests/kernel $(if $(CASES),-k $(CASES))

# One build serves the tests under ASan and UBSan, and the fuzzers.
SANITIZED = BUILD=build-sanitized CMAKE_FLAGS="-DUNSPOOL_TESTS=ON -DCMAKE_C_COMPILER=clang \
    -DUNSPOOL_SANITIZE=address,undefined,fuzzer-no-link $(CMAKE_FLAGS)"

test-sanitized:
	@scripts/install-packages sanitizers
	@$(MAKE) test $(SANITIZED)

API_TESTS = $(basename $(notdir $(wildcard tests/unit/test_api*.c)))
test-threads: BUILD = build-threads
test-threads:
	@scripts/install-packages build test sanitizers
	@$(MAKE) all BUILD=$(BUILD) TARGETS="--target unspool timeshare plugin_host $(API_TESTS)" \
	    CMAKE_FLAGS="-DUNSPOOL_TESTS=ON -DCMAKE_C_COMPILER=clang -DUNSPOOL_SANITIZE=thread $(CMAKE_FLAGS)"
	@$(SUITE) tests/threads

# FUZZ names the targets, and each runs for FUZZ_SECONDS; 0 is a short run that is always the same.
FUZZ_SECONDS ?= 300
fuzz:
	@scripts/install-packages build test sanitizers
	@$(MAKE) all $(SANITIZED) TARGETS="--target unspool $(if $(FUZZ),$(addprefix fuzz_,$(FUZZ)),fuzzers)"
	@tests/fuzz/run.py --build build-sanitized --seconds $(FUZZ_SECONDS) $(FUZZ)

lint:
	@scripts/install-packages build test lint
	@cmake -S . -B $(BUILD) --log-level=WARNING -DUNSPOOL_TESTS=ON
	@scripts/lint $(BUILD)

format:
	git ls-files -co --exclude-standard '*.c' '*.h' '*.cc' | xargs clang-format -i

clean:
	rm -rf build build-*
