#include "broker/ctl/form.h"

#include "broker/ctl/fields.h"
#include "broker/ctl/text.h"
#include "broker/spelling.h"

static json_t *defaults_of(const struct command *command)
{
    char *text = text_format("%s", command->form);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    json_t *form = json_loads(text, 0, nullptr);
    INVARIANT(form != nullptr);
    free(text);
    return form;
}

/* How many operands fill the form by their position. */
static size_t positional_count(const struct command *command)
{
    size_t count = 0;
    for (const char *c = command->operands; c && *c != '[';
         c = (c = strchr(c, ' ')) ? c + 1 : nullptr)
        count++;
    return count - command_path_operands(command);
}

/* JSON if it reads as that, and otherwise a string. */
static json_t *guess_value(const char *text)
{
    json_t *value = json_loads(text, JSON_DECODE_ANY, nullptr);
    return value ? value : json_string(text);
}

static enum outcome set_field(struct ctl *ctl, json_t *form, const char *key, const char *text)
{
    const json_t *old = json_object_get(form, key);
    json_t *value = json_is_string(old) ? json_string(text) : guess_value(text);
    bool fits = value && (json_is_boolean(old) ? json_is_boolean(value)
                          : json_is_null(old)  ? json_is_integer(value)
                                               : json_typeof(old) == json_typeof(value));
    const char *wanted = json_is_boolean(old)  ? "true or false"
                         : json_is_string(old) ? "valid UTF-8"
                         : json_is_object(old) ? "a JSON object"
                                               : "a whole number";
    json_object_set_new(form, key, value);
    return fits ? CTL_OK
                : ctl_fail(&ctl->failure, CTL_USAGE, "%s must be %s, not '%s'", key, wanted, text);
}

static enum outcome set_key(struct ctl *ctl, json_t *form, const char *key, const char *text)
{
    enum { LETTERS_PER_SLIP = 5 };
    if (json_object_get(form, key))
        return set_field(ctl, form, key, text);
    const char *known;
    json_t *field, *last = nullptr;
    json_object_foreach(form, known, field)
    {
        /* A misspelt field would pass unnoticed as an argument that nothing reads. */
        if (text_distance(key, known) <= strlen(known) / LETTERS_PER_SLIP)
            return ctl_fail(&ctl->failure, CTL_USAGE,
                            "there is no setting '%s'. Did you mean '%s'?", key, known);
        last = field;
    }
    if (!json_is_object(last))
        return ctl_fail(&ctl->failure, CTL_USAGE, "'%s' has no setting '%s'", ctl->command->name,
                        key);
    if (json_object_set_new(last, key, guess_value(text)) != 0)
        return ctl_fail(&ctl->failure, CTL_USAGE, "the setting '%s' is not valid UTF-8", key);
    return CTL_OK;
}

enum outcome form_fill(struct ctl *ctl, json_t **body)
{
    json_t *form = defaults_of(ctl->command);
    const char *const *word = ctl->operands + command_path_operands(ctl->command);
    void *field = json_object_iter(form);
    enum outcome outcome = CTL_OK;
    for (size_t i = positional_count(ctl->command); i > 0 && outcome == CTL_OK; i--) {
        outcome = set_field(ctl, form, json_object_iter_key(field), *word++);
        field = json_object_iter_next(form, field);
    }
    for (; *word && outcome == CTL_OK; word++) {
        int key_len = (int)strcspn(*word, "=");
        char *key = text_format("%.*s", key_len, *word);
        outcome = key_len > 0 && (*word)[key_len]
                      ? set_key(ctl, form, key, *word + key_len + 1)
                      : ctl_fail(&ctl->failure, CTL_USAGE, "expected KEY=VALUE, not '%s'", *word);
        free(key);
    }
    if (outcome == CTL_OK)
        *body = form;
    else
        json_decref(form);
    return outcome;
}

bool form_is_given(const struct ctl *ctl, const char *key)
{
    const struct command *command = ctl->command;
    const char *const *word =
        ctl->operands + command_path_operands(command) + positional_count(command);
    while (*word && !(strcspn(*word, "=") == strlen(key) && strncmp(*word, key, strlen(key)) == 0))
        word++;
    return *word != nullptr;
}

void form_explain(const struct command *command)
{
    if (!strstr(command->operands, "KEY=VALUE"))
        return;
    json_t *form = defaults_of(command), *value;
    const char *key;
    size_t skipped = 0, shown = 0;
    putchar('\n');
    json_object_foreach(form, key, value)
    {
        if (json_is_object(value)) {
            printf("%s KEY goes into the %s: as JSON if it reads as that, else as text.\n",
                   shown ? "Any other" : "Each", key);
        } else if (skipped++ >= positional_count(command)) {
            if (shown++ == 0)
                puts("KEYs, and their defaults:");
            char *dumped = json_is_null(value) ? nullptr : json_dumps(value, JSON_ENCODE_ANY);
            printf("  %s=%s\n", key,
                   json_is_string(value) ? json_string_value(value)
                   : dumped              ? dumped
                                         : "");
            free(dumped);
        }
    }
    json_decref(form);
}
