/* broker/ctl/commands.h: the table of commands. Dispatch, help, suggestions and completion all
 * come from it, so a new command is a row, and at most a function. */
#pragma once
#include "broker/ctl/ctl.h"

struct command {
    const char *name; /* One word, or a group and a word. nullptr ends a section. */
    /* One word for each, or null. One in brackets may be left out, and one with dots repeated. */
    const char *operands;
    const char *summary, *details, *example;
    uint64_t options; /* OPTION_BITs, besides the general options. */
    enum outcome (*run)(struct ctl *ctl);
    /* The path of a list of objects with a "name", to complete the first operand. */
    const char *choices;

    /* For the functions that serve many commands; see resources.h. */
    enum evhttp_cmd_type method;
    const char *path, *form, *columns;
};

struct section {
    const char *title; /* nullptr ends the table. */
    const struct command *commands;
};

extern const struct section SECTIONS[];
extern const struct command CLUSTER_COMMANDS[], TOPOLOGY_COMMANDS[], MESSAGE_COMMANDS[],
    CLIENT_COMMANDS[], ACCESS_COMMANDS[], PERF_COMMANDS[];

#define COMMAND_FOREACH(command)                                                                   \
    for (const struct section *section = SECTIONS; section->title; section++)                      \
        for (const struct command *command = section->commands; command->name; command++)

/* The command that `words` start with, or nullptr. */
const struct command *command_find(const char *const *words, size_t count);

/* How many of the words on the line are its name. */
size_t command_name_words(const struct command *command);

/* How many of its operands go into its path. */
size_t command_path_operands(const struct command *command);

bool command_is_in_group(const struct command *command, const char *group);
bool command_takes(const struct command *command, enum option_id option);

/* Says that `words` are no command, and which ones they may have been meant for. */
enum outcome command_refuse(const char *const *words, size_t count, struct failure *failure);

/* Finds the command on the line, checks what it was given, and runs it. */
enum outcome command_run(struct ctl *ctl);
