/* Jansson keeps no positions, and a tree takes twenty times the size of its text. So the two outer
 * levels are walked here, and it parses one item at a time. */
#include "broker/admin/definitions.h"

#include "broker/admin/request.h"

#include <stdarg.h>

enum { MAX_PROBLEMS_TOLD = 100 };

/* The last three are the vhost's own, in an export of one; its limits are parameters too. */
static const char REMARKS[] = "rabbit_version, rabbitmq_version, product_name, product_version, "
                              "rabbitmq_definition_format, original_cluster_name, "
                              "original_vhost_name, explanation, description, metadata, limits";

struct scanner {
    struct definitions *all;
    struct bytes rest, only_vhost;
    struct origin origin;
    bool has_version, is_our_export;
};

void definitions_complain(struct definitions *all, struct origin origin, const char *format, ...)
{
    if (all->problem_count++ >= MAX_PROBLEMS_TOLD)
        return;
    char problem[KIB], line[2 * KIB];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem, sizeof problem, format, arguments);
    va_end(arguments);
    snprintf(line, sizeof line, "%s%s%sline %u: %s", all->problems.len ? "\n" : "",
             origin.file ? origin.file : "", origin.file ? ", " : "", origin.line, problem);
    write_bytes(&all->problems, bytes_of_string(line));
}

void definitions_write_problems(const struct definitions *all, struct writer *w)
{
    char heading[128];
    snprintf(heading, sizeof heading, "nothing was imported, because of %zu problem%s:\n",
             all->problem_count,
             all->problem_count > MAX_PROBLEMS_TOLD ? "s, starting with"
             : all->problem_count > 1               ? "s"
                                                    : "");
    write_bytes(w, bytes_of_string(heading));
    write_bytes(w, writer_bytes(&all->problems));
}

void definitions_add(struct definitions *all, enum stage stage, Pb__Definition *definition,
                     struct origin origin)
{
    arrput(all->stages[stage], ((struct located){definition, origin}));
}

void definitions_free(struct definitions *all)
{
    for (enum stage stage = 0; stage < STAGES; stage++) {
        ARRAY_FOREACH (item, all->stages[stage])
            protobuf_free(item->definition);
        arrfree(all->stages[stage]);
    }
    writer_free(&all->problems);
    all->problem_count = 0;
}

static void pass(struct scanner *s, size_t len)
{
    for (size_t i = 0; i < len; i++)
        s->origin.line += s->rest.ptr[i] == '\n';
    s->rest = bytes_from(s->rest, len);
}

static void pass_spaces(struct scanner *s)
{
    while (s->rest.len > 0 && s->rest.ptr[0] && strchr(" \t\r\n", s->rest.ptr[0]))
        pass(s, 1);
}

static bool take(struct scanner *s, char mark)
{
    pass_spaces(s);
    if (s->rest.len == 0 || s->rest.ptr[0] != (uint8_t)mark)
        return false;
    pass(s, 1);
    pass_spaces(s);
    return true;
}

static bool expect(struct scanner *s, char mark, const char *what)
{
    if (take(s, mark))
        return true;
    definitions_complain(s->all, s->origin, "not valid JSON: %s expected", what);
    return false;
}

static json_t *take_value(struct scanner *s)
{
    json_error_t error;
    json_t *value = json_loadb(
        (const char *)s->rest.ptr, s->rest.len,
        JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error);
    if (value) {
        pass(s, (size_t)error.position);
        return value;
    }
    /* What it quotes could be a password. */
    const char *quote = strstr(error.text, " near '");
    definitions_complain(
        s->all, (struct origin){s->origin.file, s->origin.line + (uint32_t)error.line - 1},
        "not valid JSON: %.*s", quote ? (int)(quote - error.text) : INT_MAX, error.text);
    return nullptr;
}

/* This and the next two return false if there is no going on. */
static bool read_section(struct scanner *s, const struct section *section)
{
    if (!expect(s, '[', "a list in [ ]"))
        return false;
    if (take(s, ']'))
        return true;
    do {
        struct item item = {s->all, nullptr, s->rest, s->origin, s->only_vhost};
        if (!(item.object = take_value(s)))
            return false;
        item.text.len -= s->rest.len;
        section_read_item(section, &item);
        json_decref(item.object);
    } while (take(s, ','));
    return expect(s, ']', "',' or ']'");
}

static bool read_remark(struct scanner *s, const char *name)
{
    if (find_choice(REMARKS, bytes_of_string(name)) < 0)
        definitions_complain(s->all, s->origin, "unknown key '%s'", name);
    json_t *value = take_value(s);
    s->has_version |= strcmp(name, "rabbit_version") == 0;
    s->is_our_export |=
        strcmp(name, "product_name") == 0 && bytes_is(bytes_of_json(value), "Tercet");
    json_decref(value);
    return value != nullptr;
}

static bool read_member(struct scanner *s)
{
    if (!bytes_has_prefix(s->rest, BYTES_LITERAL("\"")))
        return expect(s, '"', "a key in quotes");
    json_t *key = take_value(s);
    if (!key)
        return false;
    char *name = tidy_word(json_string_value(key));
    const struct section *section = section_named(name);
    bool goes_on =
        expect(s, ':', "':'") && (section ? read_section(s, section) : read_remark(s, name));
    json_decref(key);
    free(name);
    return goes_on;
}

static void read_members(struct scanner *s)
{
    if (!expect(s, '{', "an object in { }"))
        return;
    if (!take(s, '}')) {
        do {
            if (!read_member(s))
                return;
        } while (take(s, ','));
        if (!expect(s, '}', "',' or '}'"))
            return;
    }
    if (s->rest.len > 0)
        definitions_complain(s->all, s->origin, "not valid JSON: text follows the last '}'");
}

void definitions_read(struct definitions *all, struct bytes text, const char *file,
                      struct bytes vhost)
{
    struct scanner s = {all, text, vhost, .origin = {file, 1}};
    size_t earlier = arrlenu(all->stages[STAGE_TENANTS]);
    if (bytes_has_prefix(text, BYTES_LITERAL("\xEF\xBB\xBF")))
        pass(&s, 3);
    if (text.len > 0 && memchr(text.ptr, '\0', MIN(text.len, 4)))
        definitions_complain(all, s.origin, "it is UTF-16, or not text; save it as UTF-8");
    else
        read_members(&s);

    /* There a queue without a type is classic, which decides the policies that it takes. */
    for (size_t i = earlier; i < arrlenu(all->stages[STAGE_TENANTS]); i++) {
        Pb__Definition *d = all->stages[STAGE_TENANTS][i].definition;
        if (s.has_version && !s.is_our_export && d->kind_case == PB__DEFINITION__KIND_VHOST &&
            d->vhost->default_queue_type.len == 0)
            d->vhost->default_queue_type = pb_of_bytes(bytes_copy(BYTES_LITERAL("classic")));
    }
}
