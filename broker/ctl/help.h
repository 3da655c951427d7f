/* broker/ctl/help.h: the help, made from the tables of commands and options. */
#pragma once
#include "broker/ctl/outcome.h"

void help_overview(FILE *out);

/* Explains the command or the group that `words` start with, or with no words the program. */
enum outcome help_about(const char *const *words, size_t count, struct failure *failure);
