#include "broker/admin/description.h"

#include "broker/admin/json_text.h"
#include "broker/admin/request.h"

/* Returns where the value goes. */
static struct writer *begin_field(struct description d, const char *name)
{
    write_json_key(d.text, bytes_of_string(name));
    return d.text;
}

void describe_text(struct description d, const char *name, struct bytes text)
{
    if (d.object)
        json_object_set_new(d.object, name, json_of_bytes(text));
    else
        write_json_string(begin_field(d, name), text);
}

void describe_count(struct description d, const char *name, uint64_t count)
{
    if (d.object)
        json_object_set_new(d.object, name, json_integer((json_int_t)count));
    else
        write_json_integer(begin_field(d, name), (json_int_t)count);
}

void describe_real(struct description d, const char *name, double value)
{
    if (d.object)
        json_object_set_new(d.object, name, json_real(value));
    else
        write_json_real(begin_field(d, name), value);
}

void describe_flag(struct description d, const char *name, bool flag)
{
    describe_json(d, name, json_boolean(flag));
}

void describe_json(struct description d, const char *name, json_t *value)
{
    if (d.object)
        json_object_set(d.object, name, value);
    else
        write_json(begin_field(d, name), value);
    json_decref(value);
}

struct description describe_part(struct description d, const char *name)
{
    if (!d.object)
        return description_begin(begin_field(d, name));
    struct description part = {.object = json_object()};
    json_object_set_new(d.object, name, part.object);
    return part;
}

struct description description_begin(struct writer *text)
{
    write_u8(text, '{');
    return (struct description){.text = text};
}

void description_end(struct description d)
{
    if (!d.object)
        write_u8(d.text, '}');
}
