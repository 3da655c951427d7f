# make               builds build/tercetd and build/tercetctl
# make run           starts three nodes in the foreground
# make install       installs under PREFIX (/usr/local) and DESTDIR; `make uninstall` undoes it
# make deb           builds a Debian package in build/
#
# make test          runs the unit, simulator and cluster tests (PYTEST_ARGS='-k name' picks some)
# make sanitize      runs the same tests under AddressSanitizer and UBSan
# make races         runs the tests that keep the most threads busy under ThreadSanitizer
# make mutants       shows that the simulator catches sabotaged builds
# make fuzz          runs each fuzzer briefly, or for FUZZ_SECONDS; `make fuzz/amqp` runs one
# make lint          checks format and runs the linters; `make format` fixes the format
# make test-install  follows docs/install.md on three scratch machines, as root
# make test-tools    runs rabbitmqadmin and Ansible's RabbitMQ modules against a cluster
#
# make soak          simulates clusters under faults, from fresh seeds, for SOAK_SECONDS
# make soak-NAME     runs cluster-tests/soak_NAME.py (SOAK_ARGS=--help lists its options)
# make bench         times a matrix of workloads, beside RabbitMQ and Redis (BENCH_ARGS=--help)
# make bench-NAME    runs cluster-tests/bench_NAME.py (BENCH_ARGS=--help lists its options)
#
# All but plain make, install and format first install any Debian packages that they miss.

ifeq ($(MAKELEVEL),0)
MAKEFLAGS += --jobs=$(shell nproc)
endif
MAKEFLAGS += --no-builtin-rules --no-print-directory
.DELETE_ON_ERROR:

BUILD ?= build
CC = gcc
AR = gcc-ar
# Debian's own interpreter, which sees Debian's pytest and pika whatever else is on the PATH.
PYTHON = /usr/bin/python3

OPTIMIZE = -O2 -flto=auto
SANITIZE = -O1 -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all
WARNINGS = -Wall -Wextra -Wshadow -Werror -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes \
           -Wold-style-definition -Wpointer-arith -Wundef -Wvla -Wwrite-strings
LANGUAGE = -std=gnu23 -D_GNU_SOURCE -I. -isystem $(BUILD)/generated
# protobuf-c takes the {0} that it generates for a oneof to clear the whole union, as clang's does.
CLEAR_UNIONS = -fzero-init-padding-bits=unions
ALL_CFLAGS = $(LANGUAGE) $(CLEAR_UNIONS) -g -pthread -fstack-protector-strong $(OPTIMIZE) \
             $(WARNINGS) $(CFLAGS)
LIBRARIES = -levent_extra -levent_openssl -levent_core -ljansson -lssl -lcrypto \
            -lrocksdb -lqpid-proton -lprotobuf-c -lpcre2-8 -lxxhash -lsystemd -linih -lstb -lm

SOURCES := $(sort $(shell find raft proto broker cluster-tests/simulator cluster-tests/bench -name '*.c'))
HEADERS := $(sort $(shell find raft proto broker cluster-tests/simulator -name '*.h'))
SCHEMAS := $(wildcard proto/*.proto)
SCRIPTS := .ci/run deploy/install-packages deploy/local-cluster deploy/tercetctl.bash \
           cluster-tests/installs/boot

GENERATED_SOURCES := $(SCHEMAS:%.proto=$(BUILD)/generated/%.pb-c.c)
GENERATED_HEADERS := $(GENERATED_SOURCES:.c=.h)
objects_of = $(patsubst %.c,$(BUILD)/%.o,$(1))
LIBRARY_OBJECTS := $(call objects_of,$(filter-out broker/main.c broker/ctl/% cluster-tests/% %_test.c %_testkit.c %_fuzz.c,$(SOURCES))) \
                   $(GENERATED_SOURCES:.c=.o)
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(filter %_test.c,$(SOURCES)))
testkit_beside = $(call objects_of,$(wildcard $(dir $(1))*_testkit.c))

# Building

.PHONY: all clean
all: $(BUILD)/tercetd $(BUILD)/tercetctl

$(BUILD)/compiler-checked:
	@test "$$($(CC) -dumpversion | cut -d. -f1)" -ge 16 || \
	    { echo 'Tercet needs GCC 16 or later, which $(CC) is not. Name one with CC= and AR=.'; exit 1; }
	@mkdir -p $(@D) && touch $@

$(BUILD)/tercetd: $(BUILD)/broker/main.o $(BUILD)/libtercet.a
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBRARIES)

# Without RocksDB, which takes longer to load than tercetctl takes to run.
$(BUILD)/tercetctl: $(call objects_of,$(filter-out %_test.c,$(filter broker/ctl/%,$(SOURCES)))) \
                    $(BUILD)/libtercet.a
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) -o $@ $^ \
	    -levent_extra -levent_openssl -levent_core -ljansson -lssl -lcrypto -lstb

.SECONDEXPANSION:
$(UNIT_TESTS): $(BUILD)/%: $(BUILD)/%.o $$(call testkit_beside,$$*) $(BUILD)/libtercet.a
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBRARIES) -lcmocka

$(BUILD)/libtercet.a: $(LIBRARY_OBJECTS)
	@rm -f $@
	@$(AR) qcs $@ $^

# -MD rather than -MMD, which would leave out the generated headers as system headers.
$(BUILD)/%.o: %.c Makefile | $(GENERATED_HEADERS)
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) -MD -MP -c -o $@ $<

$(BUILD)/generated/%.o: $(BUILD)/generated/%.c Makefile $(GENERATED_HEADERS)
	$(CC) $(ALL_CFLAGS) -w -c -o $@ $<

.PRECIOUS: $(BUILD)/generated/%.pb-c.c
$(BUILD)/generated/%.pb-c.c $(BUILD)/generated/%.pb-c.h: %.proto | $(BUILD)/compiler-checked
	@mkdir -p $(@D)
	protoc-c --proto_path=. --c_out=$(BUILD)/generated $<

-include $(SOURCES:%.c=$(BUILD)/%.d)

# The data of `make run` lives under build/ too, so its nodes must stop first.
clean:
	CLUSTER_DIR=$(BUILD)/cluster deploy/local-cluster down
	rm -rf $(BUILD)

# Running and testing. Packages come first and in a step of their own, as the build needs them.

.PHONY: run test sanitize races unit-tests cluster-tests
# Link-time optimisation would be done again for each unit test, and hides calls from the simulator.
WITHOUT_LTO = $(if $(findstring -flto,$(OPTIMIZE)),BUILD=$(BUILD)/plain OPTIMIZE=-O1)
export TERCETD = $(abspath $(BUILD)/tercetd)

run:
	@deploy/install-packages build
	@$(MAKE) all
	@exec deploy/local-cluster run

test:
	@deploy/install-packages build test
	@$(MAKE) $(WITHOUT_LTO) unit-tests run-simulator-tests
	@$(MAKE) cluster-tests

sanitize:
	@UBSAN_OPTIONS=print_stacktrace=1 $(MAKE) test BUILD=$(BUILD)/sanitize OPTIMIZE='$(SANITIZE)'

races:
	@deploy/install-packages build test
	@TSAN_OPTIONS=suppressions=$(abspath cluster-tests/races.supp) $(MAKE) cluster-tests \
	    BUILD=$(BUILD)/races OPTIMIZE='-O1 -fsanitize=thread' \
	    PYTEST_ARGS="-k 'storage or repair or membership or tls or logins or definitions'"

MEASURES := $(subst _,-,$(basename $(notdir $(wildcard cluster-tests/soak_*.py cluster-tests/bench_*.py))))
.PHONY: $(MEASURES)
$(MEASURES):
	@deploy/install-packages build test
	@$(MAKE) all
	$(PYTHON) cluster-tests/$(subst -,_,$@).py $(SOAK_ARGS) $(BENCH_ARGS)

build/npm/%/installed: %/package.json
	@mkdir -p $(@D) && cp $< $(@D)
	npm install --prefix $(@D) --engine-strict --ignore-scripts --no-audit --no-fund --loglevel=error
	@touch $@

cluster-tests: all build/npm/cluster-tests/rhea/installed
	$(PYTHON) -m pytest cluster-tests --numprocesses=4 $(PYTEST_ARGS)

UNIT_TEST_RUNS := $(UNIT_TESTS:$(BUILD)/%=run/%)
.PHONY: $(UNIT_TEST_RUNS)
unit-tests: $(UNIT_TEST_RUNS)

# `make run/raft/x_test` runs one. Output is shown on failure only, so parallel runs do not mix.
$(UNIT_TEST_RUNS): run/%: $(BUILD)/%
	@if $< >$<.log 2>&1; then echo "passed: $*"; else cat $<.log; echo "FAILED: $*"; exit 1; fi

# Fuzzing. Without FUZZ_SECONDS the inputs are the same each time; with it, a corpus builds up.

FUZZ_SOURCES := $(filter %_fuzz.c,$(SOURCES))
FUZZ_RUNS := $(patsubst %_fuzz.c,fuzz/%,$(notdir $(FUZZ_SOURCES)))
FUZZ_LENGTH = $(if $(FUZZ_SECONDS),-max_total_time=$(FUZZ_SECONDS),-seed=1 -runs=50000)
.PHONY: fuzz $(FUZZ_RUNS)

fuzz $(FUZZ_RUNS):
	@deploy/install-packages build fuzz
	@$(MAKE) BUILD=$(BUILD)/fuzz CC=clang-22 CLEAR_UNIONS= \
	    OPTIMIZE='$(SANITIZE) -fsanitize=fuzzer-no-link' \
	    $(addprefix run-,$(if $(filter fuzz,$@),$(FUZZ_RUNS),$@))

$(FUZZ_SOURCES:%.c=$(BUILD)/%): %: %.o $(BUILD)/libtercet.a
	$(CC) $(ALL_CFLAGS) -fsanitize=fuzzer $(LDFLAGS) -o $@ $^ $(LIBRARIES)

fuzzer_named = $(BUILD)/$(basename $(filter %/$(1)_fuzz.c,$(FUZZ_SOURCES)))
$(FUZZ_RUNS:%=run-%): run-fuzz/%: $$(call fuzzer_named,$$*)
	@$(if $(FUZZ_SECONDS),,rm -rf $<.corpus;) mkdir -p $<.corpus
	@if $< $(FUZZ_LENGTH) -timeout=20 -artifact_prefix=$<. $<.corpus >$<.log 2>&1; \
	then echo "passed: fuzz/$*: $$(tail -n 1 $<.log)"; \
	else tail -n 60 $<.log; echo "FAILED: fuzz/$*; $< INPUT replays it"; exit 1; fi

include cluster-tests/simulator/simulator.mk
include cluster-tests/bench/bench.mk
include cluster-tests/tools/tools.mk
include deploy/deploy.mk
include broker/admin/web/web.mk

# Linting

TIDY_RUNS := $(SOURCES:%=tidy/%)
.PHONY: lint lint-format lint-python lint-shell format $(TIDY_RUNS)

lint:
	@deploy/install-packages build test lint
	@$(MAKE) --keep-going --output-sync lint-format lint-python lint-shell lint-web $(TIDY_RUNS)

lint-format:
	@clang-format-22 --dry-run --Werror $(SOURCES) $(HEADERS)

lint-python:
	$(PYTHON) -m flake8 cluster-tests
	$(PYTHON) -m mypy --config-file cluster-tests/mypy.ini --cache-dir $(BUILD)/mypy cluster-tests

lint-shell:
	shellcheck $(SCRIPTS)

# The analyzer's default budget of paths takes many minutes on code that expands uthash's macros.
$(TIDY_RUNS): tidy/%: $(GENERATED_HEADERS)
	@clang-tidy-22 --quiet $* -- $(LANGUAGE) -fno-caret-diagnostics \
	    -Xclang -analyzer-config -Xclang max-nodes=20000

format:
	clang-format-22 -i $(SOURCES) $(HEADERS)
