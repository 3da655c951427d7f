#include "broker/ctl/completion.h"

#include "broker/ctl/commands.h"
#include "broker/ctl/fields.h"
#include "broker/ctl/text.h"

#include <ctype.h>

#define PATIENCE "2s"

/* A command line as the shell will read it. */
struct shell_line {
    char *text; /* Holds the words. */
    char **words;
    int count;        /* Of the finished words, which a nullptr follows. */
    const char *last; /* The word that is being typed. */
    char open_quote;
    struct bytes kept; /* What each offer starts with, as it was typed. */
};

static struct shell_line split(const char *typed, const char *replaced)
{
    struct shell_line line = {.text = must_calloc(strlen(typed) + 1, 1),
                              .words = must_calloc(strlen(typed) + 1, sizeof(char *)),
                              .kept = bytes_of_string(replaced)};
    char *word = line.text, *end = word;
    bool is_in_word = false;
    for (const char *c = typed; *c; c++) {
        bool is_gap = !line.open_quote && isspace((unsigned char)*c);
        if (is_gap && is_in_word) {
            line.words[line.count++] = word;
            word = ++end;
        }
        is_in_word = !is_gap;
        if (is_gap)
            continue;
        if (*c == '\\' &&
            (!line.open_quote || (line.open_quote == '"' && strchr("\"\\$`", c[1])))) {
            if (c[1])
                *end++ = *++c;
            else if (line.kept.len) /* It escapes nothing yet, and each offer brings its own. */
                line.kept.len--;
        } else if (*c == line.open_quote) {
            line.open_quote = '\0';
        } else if (!line.open_quote && (*c == '"' || *c == '\'')) {
            line.open_quote = *c;
        } else {
            *end++ = *c;
        }
    }
    line.last = word;
    return line;
}

static void print_quoted(char c, char open_quote)
{
    if (!open_quote)
        printf(!isascii(c) || isalnum(c) || strchr("-_./+,%", c) ? "%c" : "\\%c", c);
    else if (c == open_quote || (open_quote == '"' && strchr("\\$`!", c)))
        printf("%c\\%c%c", open_quote, c, open_quote);
    else
        putchar(c);
}

static void offer(const struct shell_line *line, struct bytes choice)
{
    if (!bytes_has_prefix(choice, bytes_of_string(line->last)) || !text_is_plain(choice))
        return;
    printf("%.*s", BYTES_FORMAT(line->kept));
    for (size_t i = strlen(line->last); i < choice.len; i++)
        print_quoted((char)choice.ptr[i], line->open_quote);
    putchar('\n');
}

/* Bash drops the repeats of a group's name. */
static void offer_commands(const struct shell_line *line, const char *const *words, size_t count)
{
    COMMAND_FOREACH (command) {
        struct bytes name = bytes_of_string(command->name);
        if (count == 0)
            offer(line, bytes_slice(name, 0, strcspn(command->name, " ")));
        else if (count == 1 && command_is_in_group(command, words[0]))
            offer(line, bytes_from(name, strlen(words[0]) + 1));
    }
}

static void offer_operands(const struct shell_line *line, struct ctl *ctl,
                           const struct command *command)
{
    json_t *choices;
    ctl->line.options[OPTION_TIMEOUT] = PATIENCE;
    if (ctl_open(ctl) != CTL_OK || ctl_get(ctl, command->choices, nullptr, &choices) != CTL_OK)
        return;
    JSON_FOREACH (choice, choices)
        offer(line, bytes_of_json(json_object_get(choice, "name")));
    json_decref(choices);
}

static void offer_next_word(const struct shell_line *line, struct ctl *ctl)
{
    const char *const *words = ctl->line.words;
    size_t count = ctl->line.word_count;
    const struct command *command = command_find(words, count);
    if (line->last[0] == '-' && strcmp(line->words[line->count - 1], "--") != 0) {
        for (enum option_id id = 0; id < OPTION_COUNT; id++)
            if (command_takes(command, id))
                offer(line, bytes_of_string(OPTIONS[id].name));
    } else if (count > 0 && strcmp(words[0], "help") == 0) {
        offer_commands(line, words + 1, count - 1);
    } else if (!command) {
        offer_commands(line, words, count);
        if (count == 0)
            offer(line, BYTES_LITERAL("help"));
    } else if (command->choices && count == command_name_words(command)) {
        offer_operands(line, ctl, command);
    }
}

void completion_print(const char *typed, const char *replaced)
{
    struct shell_line line = split(typed, replaced);
    struct ctl ctl = {};
    /* This fails, as it should, where the value of an option is being typed. */
    if (line.count > 0 && options_parse(line.count, line.words, &ctl.line, &ctl.failure) == CTL_OK)
        offer_next_word(&line, &ctl);
    ctl_close(&ctl);
    free(line.words);
    free(line.text);
}
