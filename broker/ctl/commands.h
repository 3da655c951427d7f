/* broker/ctl/commands.h: the table of commands. Dispatch, help, suggestions and completion all
 * come from it, so a new command is a row and a function. */
#pragma once
#include "broker/ctl/ctl.h"

struct command {
    const char *name;     /* One word, or a group and a word. NULL ends the table. */
    const char *operands; /* One word for each, or NULL. */
    const char *summary, *details, *example;
    unsigned options; /* OPTION_BITs, besides the general options. */
    enum outcome (*run)(struct ctl *ctl);
    /* Lists objects with a "name", to complete the first operand. */
    enum outcome (*fetch_choices)(struct ctl *ctl, json_t **choices);
};

extern const struct command COMMANDS[];

/* The command that `words` start with, or NULL. */
const struct command *command_find(const char *const *words, size_t count);

/* How many of the words on the line are its name. */
size_t command_name_words(const struct command *command);

bool command_is_in_group(const struct command *command, const char *group);
bool command_takes(const struct command *command, enum option_id option);

/* Says that `words` are no command, and which ones they may have been meant for. */
enum outcome command_refuse(const char *const *words, size_t count, struct failure *failure);

/* Finds the command on the line, checks what it was given, and runs it. */
enum outcome command_run(struct ctl *ctl);
