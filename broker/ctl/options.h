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
    OPTION_PUBLISH_URL,
    OPTION_CONSUME_URL,
    OPTION_AMQP10,
    OPTION_TIME,
    OPTION_RATE,
    OPTION_SIZE,
    OPTION_QUEUES,
    OPTION_PRODUCERS,
    OPTION_CONSUMERS,
    OPTION_WINDOW,
    OPTION_PREFETCH,
    OPTION_ACK_EVERY,
    OPTION_ROUTING,
    OPTION_PROPERTIES,
    OPTION_HEADERS,
    OPTION_TRANSIENT,
    OPTION_NO_CONFIRMS,
    OPTION_NO_ACK,
    OPTION_GET,
    OPTION_TRANSACTION,
    OPTION_PRIORITIES,
    OPTION_TTL,
    OPTION_DELAY,
    OPTION_DEAD_LETTER,
    OPTION_STREAM,
    OPTION_BACKLOG,
    OPTION_CHURN,
    OPTION_GRACE,
    OPTION_KEEP,
    OPTION_COUNT,
};

#define OPTION_BIT(id) (UINT64_C(1) << (id))
/* From `first` to `last`. */
#define OPTION_BITS(first, last) (2 * OPTION_BIT(last) - OPTION_BIT(first))

enum { MAX_WORDS = 64 };

struct option_info {
    const char *name;  /* With its dashes. */
    const char *value; /* What the help calls it, or nullptr if it takes none. */
    const char *help;
    bool is_general; /* Otherwise only the commands that list it take it. */
};

extern const struct option_info OPTIONS[OPTION_COUNT];

struct command_line {
    const char *options[OPTION_COUNT]; /* The last value given; "" if it takes none; or nullptr. */
    const char *words[MAX_WORDS + 1];  /* nullptr follows the last. */
    size_t word_count;
};

enum outcome options_parse(int argc, char *argv[], struct command_line *out,
                           struct failure *failure);

/* Gives 0 if the option is not there. */
enum outcome options_duration(const struct command_line *line, enum option_id option, uint64_t *ms,
                              struct failure *failure);

/* --url, else TERCET_URL, else the default. */
const char *options_urls(const struct command_line *line);
/* --ca-file, else TERCET_CA_FILE, else nullptr. */
const char *options_ca_file(const struct command_line *line);
