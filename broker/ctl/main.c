/* tercetctl: inspects and changes a Tercet cluster through its HTTP API. */
#include "broker/ctl/commands.h"
#include "broker/ctl/completion.h"
#include "broker/ctl/help.h"
#include "broker/ctl/text.h"
#include "broker/version.h"

#include <errno.h>
#include <locale.h>
#include <malloc.h>
#include <signal.h>

static enum outcome run(struct ctl *ctl)
{
    const char *const *words = ctl->line.words;
    size_t count = ctl->line.word_count;
    if (count > 0 && strcmp(words[0], "help") == 0)
        return help_about(words + 1, count - 1, &ctl->failure);
    if (ctl_has(ctl, OPTION_HELP))
        return help_about(words, count, &ctl->failure);
    if (ctl_has(ctl, OPTION_VERSION)) {
        puts("tercetctl " TERCET_VERSION);
        return CTL_OK;
    }
    if (count == 3 && strcmp(words[0], "complete") == 0) {
        completion_print(words[1], words[2]);
        return CTL_OK;
    }
    if (count == 0) {
        help_overview(stderr);
        return CTL_USAGE;
    }
    return command_run(ctl);
}

static void report(const struct ctl *ctl, enum outcome outcome)
{
    char *text = text_without_password(ctl->failure.text);
    /* An import has a line for each problem. */
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));)
        if (*line)
            text_line(stderr, "%s%s", line == text ? "tercetctl: " : "  ", line);
    free(text);
    if (outcome == CTL_UNREACHABLE || outcome == CTL_TIMED_OUT)
        client_explain(ctl->client);
    if (outcome == CTL_UNREACHABLE && strcmp(options_urls(&ctl->line), URL_DEFAULT) == 0)
        fputs("To ask another node, use --url or TERCET_URL.\n", stderr);
}

/* A socket that fails is reported with its URL instead. */
static void ignore_libevent_log(int, const char *)
{
}

int main(int argc, char *argv[])
{
    setlocale(LC_CTYPE, "C.UTF-8"); /* Names are UTF-8, whatever the user's locale. */
    setlinebuf(stderr);
    /* A backup would otherwise spend a third of its time getting the same pages from the kernel. */
    mallopt(M_MMAP_THRESHOLD, 16 * MIB);
    mallopt(M_TRIM_THRESHOLD, 64 * MIB);
    signal(SIGPIPE, SIG_IGN);
    event_set_log_callback(ignore_libevent_log);

    struct ctl ctl = {};
    enum outcome outcome = options_parse(argc, argv, &ctl.line, &ctl.failure);
    if (outcome == CTL_OK)
        outcome = run(&ctl);
    /* A reader that has seen enough, such as head, is no failure. */
    if ((fflush(stdout) != 0 || ferror(stdout)) && errno != EPIPE)
        outcome = ctl_fail(&ctl.failure, CTL_FAILED, "cannot write the output: %m");
    if (outcome != CTL_OK)
        report(&ctl, outcome);
    ctl_close(&ctl);
    return outcome;
}
