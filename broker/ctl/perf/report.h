/* broker/ctl/perf/report.h: tells how a run is going, and how it went. */
#pragma once
#include "broker/ctl/perf/run.h"

extern const char *const PHASE_NAMES[];

void report_progress(struct run *run);
/* Prints the figures, and gives the verdict. A fault in the messages outranks any other failure. */
enum outcome report_results(const struct run *run, bool as_json);
