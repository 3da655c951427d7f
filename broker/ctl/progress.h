/* broker/ctl/progress.h: tells on stderr how a long wait is going. A terminal gets one line that is
 * rewritten, and a pipe gets a new line now and then. A short wait prints nothing. */
#pragma once
#include "proto/base.h"

struct progress {
    char text[512]; /* As last printed. */
    uint64_t printed_ms;
};

void progress_show(struct progress *progress, uint64_t elapsed_ms, const char *text);
void progress_end(const struct progress *progress);
