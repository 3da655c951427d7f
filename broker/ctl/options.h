/* broker/ctl/options.h: splits a command line into options, which may be anywhere, and words.
 * Ownership: the strings are borrowed from argv. */
#pragma once
#include "broker/ctl/outcome.h"

enum option_id {
    OPTION_URL,
    OPTION_CA_FILE,
    OPTION_JSON,
    OPTION_VHOST,
    OPTION_TIMEOUT,
    OPTION_HELP,
    OPTION_VERSION,
    OPTION_NO_WAIT,
    OPTION_WAIT,
    OPTION_ACCEPT_DATA_LOSS,
    OPTION_IF_EMPTY,
    OPTION_IF_UNUSED,
    OPTION_EXCHANGE,
    OPTION_MESSAGES,
    OPTION_ACK,
    OPTION_RAW,
    OPTION_TO,
    OPTION_APPEND,
    OPTION_DRY_RUN,
    OPTION_COUNT,
};

#define OPTION_BIT(id) (1u << (id))

enum { MAX_WORDS = 64 };

struct option_info {
    const char *name;  /* With its dashes. */
    const char *value; /* What the help calls it, or NULL if it takes none. */
    const char *help;
    bool is_general; /* Otherwise only the commands that list it take it. */
};

extern const struct option_info OPTIONS[OPTION_COUNT];

struct command_line {
    const char *options[OPTION_COUNT]; /* The last value given; "" if it takes none; or NULL. */
    const char *words[MAX_WORDS + 1];  /* NULL follows the last. */
    size_t word_count;
};

enum outcome options_parse(int argc, char *argv[], struct command_line *out,
                           struct failure *failure);

/* Gives 0 if there is no --timeout. */
enum outcome options_timeout(const struct command_line *line, uint64_t *ms,
                             struct failure *failure);

/* --url, else TERCET_URL, else the default. */
const char *options_urls(const struct command_line *line);
/* --ca-file, else TERCET_CA_FILE, else NULL. */
const char *options_ca_file(const struct command_line *line);
