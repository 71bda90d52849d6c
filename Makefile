# A front for CMake. Plain `make` installs nothing.

BUILD ?= build
JOBS ?= $(shell nproc)
MAKEFLAGS += --no-print-directory

.PHONY: all deps test test-consumers test-fleet lint format clean

all:
	@cmake -S . -B $(BUILD) --log-level=WARNING $(CMAKE_FLAGS)
	@cmake --build $(BUILD) -j $(JOBS) $(TARGETS)

deps:
	@scripts/install-packages build

test:
	@scripts/install-packages build test
	@$(MAKE) all CMAKE_FLAGS="-DUNSPOOL_TESTS=ON $(CMAKE_FLAGS)"
	@ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure --timeout 600

# Tests that need heavy programs: compilers' profile tools, and Spark.
UNITTEST = env UNSPOOL_BUILD=$(abspath $(BUILD)) PYTHONPATH=$(CURDIR)/tests/e2e python3 -B -m unittest discover -v -s

test-consumers:
	@scripts/install-packages build test consumers
	@$(MAKE) all
	@$(UNITTEST) tests/consumers

test-fleet:
	@scripts/install-packages build test fleet
	@$(MAKE) all
	@scripts/with-spark build-spark $(UNITTEST) tests/fleet

lint:
	@scripts/install-packages build test lint
	@cmake -S . -B $(BUILD) --log-level=WARNING -DUNSPOOL_TESTS=ON
	@scripts/lint $(BUILD)

format:
	git ls-files -co --exclude-standard '*.c' '*.h' '*.cc' | xargs clang-format -i

clean:
	rm -rf build build-*
