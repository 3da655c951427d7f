#include "broker/ctl/input.h"

#include "broker/settings_values.h"

#include <unistd.h>

/* No node takes more in a message, or as definitions. */
enum { MAX_INPUT_BYTES = 512 * MIB, READ_BYTES = 64 * KIB };

enum outcome input_read(const char *path, struct writer *out, struct failure *failure)
{
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "r");
    while (file && !feof(file) && !ferror(file) && out->len <= MAX_INPUT_BYTES) {
        writer_reserve(out, READ_BYTES);
        out->len += fread(out->data + out->len, 1, READ_BYTES, file);
    }
    enum outcome outcome =
        !file || ferror(file)        ? ctl_fail(failure, CTL_FAILED, "cannot read %s: %m", path)
        : out->len > MAX_INPUT_BYTES ? ctl_fail(failure, CTL_USAGE, "the input is over 512 MiB")
                                     : CTL_OK;
    if (file && file != stdin)
        fclose(file);
    return outcome;
}

/* Returns nullptr, or what is wrong. */
static const char *ask_twice(char *text, size_t size)
{
    const char *typed = getpass("Password: ");
    if (!typed || !*typed || snprintf(text, size, "%s", typed) >= (int)size)
        return "it is empty, or too long";
    typed = getpass("Again: ");
    return typed && strcmp(text, typed) == 0 ? nullptr : "the two differ";
}

enum outcome input_password(json_t **password, struct failure *failure)
{
    char text[KIB];
    const char *problem = isatty(STDIN_FILENO)
                              ? ask_twice(text, sizeof text)
                              : settings_read_secret("/dev/stdin", text, sizeof text);
    if (!problem && !(*password = json_string(text)))
        problem = "it is not UTF-8";
    return problem ? ctl_fail(failure, CTL_USAGE, "bad password on the standard input: %s", problem)
                   : CTL_OK;
}
