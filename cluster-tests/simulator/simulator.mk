# The simulator's part of the Makefile. See docs/testing.md.

.PHONY: simulator-tests soak mutants run-simulator-tests run-soak run-mutants
SIMULATOR = $(BUILD)/simulator
TEST_SEEDS = $(if $(findstring -fsanitize,$(OPTIMIZE)),--seeds 28,--seeds 150 --thorough)
SOAK_SECONDS = 60

simulator-tests soak mutants:
	@deploy/install-packages build
	@$(MAKE) $(WITHOUT_LTO) run-$@

run-simulator-tests: $(SIMULATOR)
	$< --seed 1 $(TEST_SEEDS)
	@for run in 1 2; do $< --seed 1 --seeds 2 --trace | sed 's/ in [0-9]* s;//' >$<.$$run; done
	cmp $<.1 $<.2

run-soak: $(SIMULATOR)
	$< --seconds $(SOAK_SECONDS) $(SOAK_ARGS)

SIMULATOR_OBJECTS := $(call objects_of,$(filter cluster-tests/simulator/%,$(SOURCES)))
SIMULATOR_PARTS := $(SIMULATOR_OBJECTS) $(BUILD)/tercetd_main.o $(BUILD)/libtercet.a
LINK_SIMULATOR = @$(CC) $(ALL_CFLAGS) $(LDFLAGS) -o $@ $^ \
                 $$(nm $(SIMULATOR_OBJECTS) | sed -n 's/.* T __wrap_/-Wl,--wrap=/p') \
                 $(filter-out -levent% -lrocksdb,$(LIBRARIES))

$(SIMULATOR): $(SIMULATOR_PARTS)
	$(LINK_SIMULATOR)

$(BUILD)/tercetd_main.o: $(BUILD)/broker/main.o
	objcopy --redefine-sym main=tercetd_main $< $@

# A mutant is a sed script, whose first line names the source that it sabotages.
MUTANTS := $(patsubst cluster-tests/simulator/%.sed,%,$(wildcard cluster-tests/simulator/mutants/*))
source_of = $(shell sed -n '1s/^\# \([^:]*\):.*/\1/p' cluster-tests/simulator/$(1).sed)
.PHONY: $(MUTANTS:%=run-%)

run-mutants: $(MUTANTS:%=run-%)

# A seed in which the mutant merely crashes shows nothing about the checks.
$(MUTANTS:%=run-%): run-%: $(BUILD)/%
	@for seed in $$(seq 500); do $< --seed $$seed >$<.log 2>&1; \
	if grep -q VIOLATION $<.log; then echo "caught: $*"; grep -A1 VIOLATION $<.log; exit; fi; \
	done; echo "NOT CAUGHT: $*"; exit 1

$(MUTANTS:%=$(BUILD)/%): %: %.o $(SIMULATOR_PARTS)
	$(LINK_SIMULATOR)

$(MUTANTS:%=$(BUILD)/%.o): $(BUILD)/%.o: cluster-tests/simulator/%.sed $(BUILD)/libtercet.a
	@mkdir -p $(@D)
	@sed -f $< $(call source_of,$*) >$(@:.o=.c)
	@if cmp -s $(call source_of,$*) $(@:.o=.c); then echo "$< no longer applies"; exit 1; fi
	@$(CC) $(ALL_CFLAGS) -w -c -o $@ $(@:.o=.c)
