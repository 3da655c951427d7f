#include "broker/ctl/help.h"

#include "broker/ctl/commands.h"
#include "broker/ctl/form.h"

enum { TERM_COLUMNS = 25 };

static const char CLOSING_WORDS[] =
    "\n"
    "The URL is " URL_DEFAULT " by default. The login is user:password@ in\n"
    "the URL, else TERCET_USER and TERCET_PASSWORD, else guest.\n"
    "\n"
    "Examples:\n"
    "  tercetctl status\n"
    "  tercetctl --url http://10.0.0.1:15672,http://10.0.0.2:15672 members --json\n"
    "  tercetctl member drain \"$(tercetctl leader orders)\"\n"
    "  tercetctl member remove n3 --timeout 1h\n"
    "\n"
    "Exit codes:\n"
    "  0 done            3 no node answers   6 not healthy\n"
    "  1 other failure   4 refused           7 timed out\n"
    "  2 wrong usage     5 not found         8 login refused\n";

static void print_entry(FILE *out, const char *term, const char *argument, const char *meaning)
{
    int taken = fprintf(out, "  %s %s", term, argument ? argument : "");
    fprintf(out, "%*s %s\n", MAX(TERM_COLUMNS - taken, 0), "", meaning);
}

static size_t print_group(const char *group)
{
    size_t count = 0;
    COMMAND_FOREACH (command)
        if (command_is_in_group(command, group)) {
            print_entry(stdout, command->name, nullptr, command->summary);
            count++;
        }
    return count;
}

static void print_options(FILE *out, const struct command *command)
{
    fputs("\nOptions, anywhere on the line:\n", out);
    for (enum option_id id = 0; id < OPTION_COUNT; id++)
        if (command_takes(command, id) || (!command && id == OPTION_NO_WAIT))
            print_entry(out, OPTIONS[id].name, OPTIONS[id].value, OPTIONS[id].help);
}

void help_overview(FILE *out)
{
    fputs("Usage: tercetctl [OPTIONS] COMMAND\n"
          "Inspects and changes a Tercet cluster, through the HTTP API of any of its nodes.\n"
          "'tercetctl help COMMAND' gives a command's arguments, and an example.\n",
          out);
    for (const struct section *section = SECTIONS; section->title; section++) {
        fprintf(out, "\n%s:\n", section->title);
        for (const struct command *command = section->commands; command->name; command++)
            print_entry(out, command->name, nullptr, command->summary);
    }
    print_options(out, nullptr);
    fputs(CLOSING_WORDS, out);
}

static void print_command(const struct command *command)
{
    printf("Usage: tercetctl [OPTIONS] %s%s%s\n", command->name, command->operands ? " " : "",
           command->operands ? command->operands : "");
    printf("\nUse it to %s.\n", command->summary);
    if (command->details)
        puts(command->details);
    if (command->form)
        form_explain(command);
    print_options(stdout, command);
    printf("\nExample:\n  tercetctl %s\n", command->example ? command->example : command->name);
}

enum outcome help_about(const char *const *words, size_t count, struct failure *failure)
{
    const struct command *command = command_find(words, count);
    if (command)
        print_command(command);
    else if (count == 0 || strcmp(words[0], "help") == 0)
        help_overview(stdout);
    else if (count > 1 || print_group(words[0]) == 0)
        return command_refuse(words, count, failure);
    return CTL_OK;
}
