#include "broker/ctl/options.h"

#include "broker/ctl/text.h"
#include "broker/ctl/url.h"
#include "broker/settings_values.h"
#include "broker/spelling.h"

#include <getopt.h>

enum { GETOPT_WORD = 1, GETOPT_FIRST_OPTION = 256, DASHES = 2, MAX_SLIPS = 2 };

const struct option_info OPTIONS[OPTION_COUNT] = {
    [OPTION_URL] = {"--url", "URL,...", "the nodes to ask, in turn (TERCET_URL)", true},
    [OPTION_CA_FILE] = {"--ca-file", "FILE", "the authorities to trust for TLS (TERCET_CA_FILE)",
                        true},
    [OPTION_JSON] = {"--json", nullptr, "print JSON, for scripts", true},
    [OPTION_VHOST] = {"--vhost", "NAME", "the virtual host: / by default, or all in a list", true},
    [OPTION_TIMEOUT] = {"--timeout", "TIME", "give up after this long, such as 30s or 5min", true},
    [OPTION_HELP] = {"--help", nullptr, "explain tercetctl, or a command", true},
    [OPTION_VERSION] = {"--version", nullptr, "print the version of tercetctl", true},
    [OPTION_NO_WAIT] = {"--no-wait", nullptr, "return once the cluster has recorded the step",
                        false},
    [OPTION_WAIT] = {"--wait", nullptr, "first wait until it is healthy and nothing moves", false},
    [OPTION_ACCEPT_DATA_LOSS] = {"--accept-data-loss", nullptr, "do it; it cannot be undone",
                                 false},
    [OPTION_IF_EMPTY] = {"--if-empty", nullptr, "only if it holds no messages", false},
    [OPTION_IF_UNUSED] = {"--if-unused", nullptr, "only if it has no consumers, or no bindings",
                          false},
    [OPTION_EXCHANGE] = {"--exchange", "NAME", "publish to this exchange", false},
    [OPTION_MESSAGES] = {"--count", "N", "at most this many messages", false},
    [OPTION_ACK] = {"--ack", nullptr, "take the messages out of the queue", false},
    [OPTION_RAW] = {"--raw", nullptr, "print only the bodies, byte for byte", false},
    [OPTION_TO] = {"--to", "QUEUE", "move them all to this queue", false},
    [OPTION_APPEND] = {"--append", nullptr, "add to queues that hold messages already", false},
    [OPTION_DRY_RUN] = {"--dry-run", nullptr, "only check the file; it needs no cluster", false},
    [OPTION_PUBLISH_URL] = {"--publish-url", "URL,...", "where producers connect, if not to --url",
                            false},
    [OPTION_CONSUME_URL] = {"--consume-url", "URL,...", "where consumers connect, if not to --url",
                            false},
    [OPTION_AMQP10] = {"--amqp10", nullptr, "publish and consume with AMQP 1.0", false},
    [OPTION_TIME] = {"--time", "TIME", "publish for this long (10s, unless there is a --count)",
                     false},
    [OPTION_RATE] = {"--rate", "N", "messages a second, from all producers (no limit)", false},
    [OPTION_SIZE] = {"--size", "SIZE", "of each body, from 16, such as 64KiB (100)", false},
    [OPTION_QUEUES] = {"--queues", "N", "producers go round this many queues (1)", false},
    [OPTION_PRODUCERS] = {"--producers", "N", "connections that publish (1)", false},
    [OPTION_CONSUMERS] = {"--consumers", "N", "connections that consume; 0 checks nothing (1)",
                          false},
    [OPTION_WINDOW] = {"--window", "N", "unconfirmed, per producer (1000, or 64MiB if less)",
                       false},
    [OPTION_PREFETCH] = {"--prefetch", "N", "unacked, per consumer and queue (the same)", false},
    [OPTION_ACK_EVERY] = {"--ack-every", "N", "ack up to this many with one frame (1)", false},
    [OPTION_ROUTING] = {"--routing", "TYPE", "through a direct, fanout, topic or headers exchange",
                        false},
    [OPTION_PROPERTIES] = {"--properties", nullptr, "give each message the usual properties",
                           false},
    [OPTION_HEADERS] = {"--headers", "N", "give each message this many headers", false},
    [OPTION_TRANSIENT] = {"--transient", nullptr, "do not mark messages as persistent", false},
    [OPTION_NO_CONFIRMS] = {"--no-confirms", nullptr, "publish without confirms", false},
    [OPTION_NO_ACK] = {"--no-ack", nullptr, "consume without acks", false},
    [OPTION_GET] = {"--get", nullptr, "consume with basic.get", false},
    [OPTION_TRANSACTION] = {"--transaction", "N", "publish in transactions of this many", false},
    [OPTION_PRIORITIES] = {"--priorities", "N", "go round this many priorities", false},
    [OPTION_TTL] = {"--ttl", "TIME", "give each message this expiration", false},
    [OPTION_DELAY] = {"--delay", "TIME", "delay each message this long", false},
    [OPTION_DEAD_LETTER] = {"--dead-letter", nullptr,
                            "reject each message, and consume its dead letter", false},
    [OPTION_STREAM] = {"--stream", nullptr, "use streams in place of quorum queues", false},
    [OPTION_BACKLOG] = {"--backlog", nullptr, "publish everything first, and then consume", false},
    [OPTION_CHURN] = {"--churn", "WHAT", "only open and close connections, or queues", false},
    [OPTION_GRACE] = {"--grace", "TIME", "how long to wait for a missing message (--timeout)",
                      false},
    [OPTION_KEEP] = {"--keep", nullptr, "leave the queues, and what is in them", false},
};

/* Leaves out the value, which may be a password. */
static enum outcome refuse_option(const char *argument, struct failure *failure)
{
    char typed[64];
    snprintf(typed, sizeof typed, "%.*s", argument[1] == '-' ? (int)strcspn(argument, "=") : DASHES,
             argument);
    const struct option_info *nearest = nullptr;
    for (const struct option_info *o = OPTIONS; o < OPTIONS + OPTION_COUNT; o++) {
        if (strcmp(o->name, typed) == 0)
            return ctl_fail(failure, CTL_USAGE, "%s %s", typed,
                            o->value ? "needs a value" : "takes no value");
        if (text_distance(o->name, typed) <= MAX_SLIPS || strstr(o->name, typed))
            nearest = nearest ? nearest : o;
    }
    if (nearest)
        return ctl_fail(failure, CTL_USAGE, "there is no option %s. Did you mean %s?", typed,
                        nearest->name);
    return ctl_fail(failure, CTL_USAGE,
                    "there is no option %s. Put -- before a name that starts with a dash", typed);
}

static enum outcome add_word(struct command_line *line, const char *word, struct failure *failure)
{
    if (line->word_count == MAX_WORDS)
        return ctl_fail(failure, CTL_USAGE, "there are too many arguments");
    line->words[line->word_count++] = word;
    return CTL_OK;
}

enum outcome options_parse(int argc, char *argv[], struct command_line *out,
                           struct failure *failure)
{
    struct option known[OPTION_COUNT + 1] = {};
    for (int id = 0; id < OPTION_COUNT; id++)
        known[id] = (struct option){OPTIONS[id].name + DASHES,
                                    OPTIONS[id].value ? required_argument : no_argument, nullptr,
                                    GETOPT_FIRST_OPTION + id};
    *out = (struct command_line){};
    optind = opterr = 0;
    enum outcome outcome = CTL_OK;
    while (outcome == CTL_OK) {
        const char *argument = argv[MAX(optind, 1)];
        int found = getopt_long(argc, argv, "-h", known, nullptr), id = found - GETOPT_FIRST_OPTION;
        if (found == -1)
            break;
        if (found == GETOPT_WORD)
            outcome = add_word(out, optarg, failure);
        else if (found == 'h')
            out->options[OPTION_HELP] = "";
        /* getopt takes abbreviations, but "--a" must not accept the loss of data. */
        else if (id < 0 || strcspn(argument, "=") != strlen(OPTIONS[id].name))
            outcome = refuse_option(argument, failure);
        else
            out->options[id] = optarg ? optarg : "";
    }
    while (outcome == CTL_OK && optind < argc)
        outcome = add_word(out, argv[optind++], failure);
    return outcome;
}

enum outcome options_duration(const struct command_line *line, enum option_id option, uint64_t *ms,
                              struct failure *failure)
{
    const char *given = line->options[option];
    *ms = 0;
    if (!given)
        return CTL_OK;
    /* A bare number is seconds, as it is for timeout(1) and curl. */
    char *duration = text_format("%s%s", given, given[strspn(given, "0123456789.")] ? "" : "s");
    bool is_valid = settings_parse_duration(duration, ms) == nullptr && *ms > 0;
    free(duration);
    return is_valid ? CTL_OK
                    : ctl_fail(failure, CTL_USAGE, "%s takes a time such as 30s or 5min, not '%s'",
                               OPTIONS[option].name, given);
}

static const char *option_or_variable(const char *option, const char *name, const char *fallback)
{
    const char *variable = getenv(name);
    return option ? option : variable && *variable ? variable : fallback;
}

const char *options_urls(const struct command_line *line)
{
    return option_or_variable(line->options[OPTION_URL], "TERCET_URL", URL_DEFAULT);
}

const char *options_ca_file(const struct command_line *line)
{
    return option_or_variable(line->options[OPTION_CA_FILE], "TERCET_CA_FILE", nullptr);
}
