/* broker/ctl/completion.h: the work behind deploy/tercetctl.bash. */
#pragma once

/* Prints, one to a line, what bash may put in place of `replaced`, with which `typed` ends.
 * `typed` is the command line up to the cursor. Nothing in it is expanded or run. */
void completion_print(const char *typed, const char *replaced);
