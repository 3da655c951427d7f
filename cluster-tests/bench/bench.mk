# The matrix of workloads. Included by the Makefile.

.PHONY: bench
BENCH_TOOLS = $(BUILD)/bench-relay $(BUILD)/bench-slow-syncs.so

# Never sanitized: they stand in for a network and a disk.
$(BUILD)/bench-relay: cluster-tests/bench/relay.c
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(WARNINGS) -O2 -pthread -o $@ $<

$(BUILD)/bench-slow-syncs.so: cluster-tests/bench/slow_syncs.c
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE) $(WARNINGS) -O2 -shared -fPIC -o $@ $<

cluster-tests: $(BENCH_TOOLS)

bench:
	@deploy/install-packages build test
	@$(MAKE) all $(BENCH_TOOLS)
	@PYTHONPATH=cluster-tests $(PYTHON) -m bench $(BENCH_ARGS)
