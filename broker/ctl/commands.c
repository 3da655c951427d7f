#include "broker/ctl/commands.h"

#include "broker/ctl/output.h"
#include "broker/ctl/text.h"
#include "broker/spelling.h"

enum { MAX_SLIPS = 2 };

const struct section SECTIONS[] = {
    {"The cluster", CLUSTER_COMMANDS},
    {"Queues, exchanges and policies", TOPOLOGY_COMMANDS},
    {"Messages and backups", MESSAGE_COMMANDS},
    {"Clients", CLIENT_COMMANDS},
    {"Vhosts and users", ACCESS_COMMANDS},
    {"Speed", PERF_COMMANDS},
    {},
};

static size_t count_words(const char *text)
{
    size_t count = 0;
    for (; text; text = strchr(text + 1, ' '))
        count++;
    return count;
}

size_t command_name_words(const struct command *command)
{
    return count_words(command->name);
}

size_t command_path_operands(const struct command *command)
{
    size_t count = 0;
    for (const char *gap = command->path; gap && (gap = strstr(gap, "{}")); gap++)
        count++;
    return count;
}

static const char *last_word(const struct command *command)
{
    const char *space = strrchr(command->name, ' ');
    return space ? space + 1 : command->name;
}

bool command_is_in_group(const struct command *command, const char *group)
{
    return strncmp(command->name, group, strlen(group)) == 0 && command->name[strlen(group)] == ' ';
}

bool command_takes(const struct command *command, enum option_id option)
{
    return OPTIONS[option].is_general || (command && command->options & OPTION_BIT(option));
}

const struct command *command_find(const char *const *words, size_t count)
{
    COMMAND_FOREACH (command) {
        size_t length = command_name_words(command);
        if (count >= length && strcmp(words[length - 1], last_word(command)) == 0 &&
            (length == 1 || command_is_in_group(command, words[0])))
            return command;
    }
    return nullptr;
}

/* A word that is only the start of the right one counts as one slip. */
static size_t slips_between(const char *typed, const char *right)
{
    size_t slips = text_distance(typed, right);
    return slips > 1 && *typed && strncmp(typed, right, strlen(typed)) == 0 ? 1 : slips;
}

/* The group may have been left out, as in "drain n1". */
static size_t slips_from(const struct command *command, const char *first, const char *both)
{
    size_t without_group = slips_between(first, last_word(command));
    size_t with_group = slips_between(both, command->name);
    return MIN(without_group, with_group);
}

/* The nearest commands, or else all of the group that the words start with. */
static json_t *guesses_for(const char *first, const char *both)
{
    json_t *guesses = json_array();
    size_t fewest = MAX_SLIPS + 1;
    bool is_group = false;
    COMMAND_FOREACH (command)
        is_group |= command_is_in_group(command, first);
    COMMAND_FOREACH (command) {
        size_t slips = MIN(slips_from(command, first, both), MAX_SLIPS + 1);
        if (is_group ? !command_is_in_group(command, first) : slips > MAX_SLIPS)
            continue;
        if (slips < fewest)
            json_array_clear(guesses);
        fewest = MIN(fewest, slips);
        if (slips == fewest)
            json_array_append_new(guesses, json_sprintf("'%s'", command->name));
    }
    return guesses;
}

enum outcome command_refuse(const char *const *words, size_t count, struct failure *failure)
{
    char *both = text_format("%s%s%s", words[0], count > 1 ? " " : "", count > 1 ? words[1] : "");
    json_t *guesses = guesses_for(words[0], both), *listed = output_joined(guesses, " or ");
    enum outcome outcome =
        json_array_size(guesses)
            ? ctl_fail(failure, CTL_USAGE, "there is no command '%s'. Did you mean %s?", both,
                       json_string_value(listed))
            : ctl_fail(failure, CTL_USAGE, "there is no command '%s'; 'tercetctl help' lists them",
                       words[0]);
    json_decref(listed);
    json_decref(guesses);
    free(both);
    return outcome;
}

static enum outcome check_arguments(struct ctl *ctl, const struct command *command)
{
    size_t given = ctl->line.word_count - command_name_words(command);
    const char *operands = command->operands ? command->operands : "";
    size_t most = count_words(command->operands), least = most - (strchr(operands, '[') != nullptr);
    if (given > most && !strstr(operands, "..."))
        return ctl_fail(&ctl->failure, CTL_USAGE, "'%s' takes %s%s, so '%s' is too much",
                        command->name, most ? "only " : "no arguments", operands,
                        ctl->operands[most]);
    /* An empty name would ask for another route. An empty pattern or routing key is a real one. */
    size_t names = command->form ? command_path_operands(command) : least;
    for (size_t i = 0; i < least; i++)
        if (i >= given || (i < names && ctl->operands[i][0] == '\0'))
            return ctl_fail(&ctl->failure, CTL_USAGE, "'%s' needs %s, as in: tercetctl %s",
                            command->name, operands, command->example);
    for (enum option_id option = 0; option < OPTION_COUNT; option++) {
        if (ctl_has(ctl, option) && !command_takes(command, option))
            return ctl_fail(&ctl->failure, CTL_USAGE, "'%s' does not take %s", command->name,
                            OPTIONS[option].name);
        if (ctl_has(ctl, option) && OPTIONS[option].value && !*ctl->line.options[option])
            return ctl_fail(&ctl->failure, CTL_USAGE, "%s needs a value", OPTIONS[option].name);
    }
    return CTL_OK;
}

enum outcome command_run(struct ctl *ctl)
{
    const struct command *command = command_find(ctl->line.words, ctl->line.word_count);
    if (!command)
        return command_refuse(ctl->line.words, ctl->line.word_count, &ctl->failure);
    ctl->command = command;
    ctl->operands = ctl->line.words + command_name_words(command);
    enum outcome outcome = check_arguments(ctl, command);
    if (outcome == CTL_OK)
        outcome = ctl_open(ctl);
    return outcome == CTL_OK ? command->run(ctl) : outcome;
}
