/* The routes of bindings. A path names one by its `properties_key`: its routing key, quoted once
 * more, and if it has arguments a tilde and their digest. */
#include "broker/catalog/bindings.h"
#include "broker/admin/acting.h"
#include "broker/admin/list.h"
#include "broker/admin/topology.h"
#include "proto/table.h"

#include <ctype.h>
#include <inttypes.h>

/* A longer list is picked out of a walk through the catalog, over several turns. */
enum { MAX_BINDINGS_AT_ONCE = 2048 };

/* A binding in a form that can be stored as the name of a list's item, and sorts well. */
struct binding_view {
    struct bytes source, destination, key, arguments;
    bool to_exchange;
};

struct binding_choice {
    struct bytes source, destination; /* nullptr stands for any. */
    bool to_exchange;
    bool is_walking;
    struct writer name;
};

static void free_choice(void *state)
{
    writer_free(&((struct binding_choice *)state)->name);
    free(state);
}

static struct binding_view view_of(const Pb__BindingDefinition *b)
{
    return (struct binding_view){bytes_of_pb(b->source), bytes_of_pb(b->destination),
                                 bytes_of_pb(b->key), bytes_of_pb(b->arguments), b->to_exchange};
}

static void write_quoted(struct writer *w, struct bytes text)
{
    for (size_t i = 0; i < text.len; i++) {
        char escape[4];
        uint8_t c = text.ptr[i];
        snprintf(escape, sizeof escape, "%%%02X", c);
        if (isalnum(c) || c == '.' || c == '-' || c == '_' || c == ' ')
            write_u8(w, c == ' ' ? '+' : c);
        else
            write_bytes(w, bytes_of_string(escape));
    }
}

struct digest {
    char text[17]; /* Empty for no arguments. */
};

static struct digest digest_of(struct bytes arguments)
{
    struct digest digest = {""};
    struct writer canonical = {};
    table_write_canonical(&canonical, arguments);
    if (arguments.len > 0)
        snprintf(digest.text, sizeof digest.text, "%016" PRIx64,
                 XXH3_64bits(canonical.data, canonical.len));
    writer_free(&canonical);
    return digest;
}

static json_t *properties_key(const struct binding_view *b)
{
    struct writer w = {};
    write_quoted(&w, b->key);
    if (b->key.len == 0 || b->arguments.len > 0)
        write_u8(&w, '~');
    write_bytes(&w, bytes_of_string(digest_of(b->arguments).text));
    json_t *text = json_of_bytes(writer_bytes(&w));
    writer_free(&w);
    return text;
}

static json_t *json_of_binding(struct bytes vhost, const struct binding_view *b)
{
    return json_pack("{s:o, s:o, s:o, s:s, s:o, s:o, s:o}", "source", json_of_bytes(b->source),
                     "vhost", json_of_bytes(vhost), "destination", json_of_bytes(b->destination),
                     "destination_type", b->to_exchange ? "exchange" : "queue", "routing_key",
                     json_of_bytes(b->key), "arguments", json_of_table(b->arguments),
                     "properties_key", properties_key(b));
}

static bool is_chosen(const struct binding_choice *choice, const struct binding_view *b)
{
    return (!choice->source.ptr || bytes_equal(choice->source, b->source)) &&
           (!choice->destination.ptr || (bytes_equal(choice->destination, b->destination) &&
                                         choice->to_exchange == b->to_exchange));
}

/* The name has the texts first, each ended by a NUL, and their lengths are in the id. */
static void add(struct request *r, struct bytes vhost, struct binding_view b)
{
    struct binding_choice *choice = r->state;
    if (!is_chosen(choice, &b))
        return;
    const struct bytes parts[] = {b.source, b.destination, b.key, b.arguments};
    choice->name.len = 0;
    for (size_t i = 0; i < ARRAY_LEN(parts); i++) {
        write_bytes(&choice->name, parts[i]);
        write_u8(&choice->name, '\0');
    }
    uint8_t shape[8] = {(uint8_t)b.source.len, (uint8_t)b.destination.len, (uint8_t)b.key.len,
                        b.to_exchange};
    list_add(r, (struct list_item){vhost, writer_bytes(&choice->name), load_be64(shape)});
}

static struct bytes read_part(struct reader *name, size_t len)
{
    return bytes_slice(read_bytes(name, len + 1), 0, len);
}

static json_t *describe(struct request *, const struct list_item *item, size_t)
{
    uint8_t shape[8];
    store_be64(shape, item->id);
    struct reader name = {.rest = item->name};
    struct binding_view b = {.source = read_part(&name, shape[0]), .to_exchange = shape[3]};
    b.destination = read_part(&name, shape[1]);
    b.key = read_part(&name, shape[2]);
    b.arguments = read_part(&name, name.rest.len - 1);
    return json_of_binding(item->vhost, &b);
}

/* A queue stands for its binding to the default exchange. */
static void add_definition(struct request *r, const Pb__Definition *d)
{
    if (d->kind_case == PB__DEFINITION__KIND_BINDING)
        add(r, vhost_named(d->binding->vhost), view_of(d->binding));
    else if (d->kind_case == PB__DEFINITION__KIND_QUEUE && d->queue->name.len > 0)
        add(r, vhost_named(d->queue->vhost),
            (struct binding_view){.destination = bytes_of_pb(d->queue->name),
                                  .key = bytes_of_pb(d->queue->name)});
}

static const struct destination *find_destination(const struct request *r,
                                                  const struct binding_choice *choice)
{
    return choice->to_exchange
               ? (struct destination *)find_exchange(r->cluster, r->vhost, choice->destination)
               : (struct destination *)find_queue(r->cluster, r->vhost, choice->destination);
}

static bool collect_at_once(struct request *r, const struct binding_choice *choice)
{
    const Pb__Definition **found = nullptr;
    bool is_all = false;
    if (choice->destination.ptr) {
        const struct destination *to = find_destination(r, choice);
        if (to)
            arrput(found, to->entity.definition);
        is_all = !to || bindings_to(to, MAX_BINDINGS_AT_ONCE, &found);
    } else if (choice->source.len > 0) {
        const struct exchange *from = find_exchange(r->cluster, r->vhost, choice->source);
        is_all = !from || bindings_from(from, MAX_BINDINGS_AT_ONCE, &found);
    }
    for (size_t i = 0; is_all && i < arrlenu(found); i++)
        add_definition(r, found[i]);
    arrfree(found);
    return is_all;
}

static bool collect(struct request *r)
{
    struct binding_choice *choice = r->state;
    choice->is_walking = choice->is_walking || !collect_at_once(r, choice);
    return !choice->is_walking || list_walk(r, add_definition);
}

static void list(struct request *r, struct binding_choice choice)
{
    static const struct list_source BINDINGS = {collect, .describe = describe, .is_nameless = true};
    *(struct binding_choice *)request_keep(r, NEW(struct binding_choice), free_choice) = choice;
    reply_list(r, &BINDINGS);
}

static void get_bindings(struct request *r)
{
    list(r, (struct binding_choice){});
}

static void list_to(struct request *r, struct binding_choice choice)
{
    if (find_destination(r, &choice))
        list(r, choice);
    else
        reply_not_found(r);
}

static void get_bindings_to_queue(struct request *r)
{
    list_to(r, (struct binding_choice){.destination = r->parameters[1]});
}

static void get_bindings_to_exchange(struct request *r)
{
    list_to(r, (struct binding_choice){.destination = exchange_named(r->parameters[1]),
                                       .to_exchange = true});
}

static void get_bindings_from(struct request *r)
{
    if (find_exchange(r->cluster, r->vhost, r->parameters[1]))
        list(r, (struct binding_choice){.source = exchange_named(r->parameters[1])});
    else
        reply_not_found(r);
}

/* Of /api/bindings/VHOST/e/SOURCE/[qe]/DESTINATION. */
static struct binding_choice pair_in_path(const struct request *r)
{
    bool to_exchange = strstr(r->route->path, "*/e/*") != nullptr;
    return (struct binding_choice){exchange_named(r->parameters[1]),
                                   to_exchange ? exchange_named(r->parameters[2])
                                               : r->parameters[2],
                                   .to_exchange = to_exchange};
}

static void get_bindings_between(struct request *r)
{
    list(r, pair_in_path(r));
}

/* Answers if there is none. */
static bool find_binding(struct request *r, struct binding_view *out)
{
    struct binding_choice pair = pair_in_path(r);
    char *digest = strdup((const char *)r->parameters[3].ptr), *quoted = strsep(&digest, "~");
    struct bytes key;
    key.ptr = (uint8_t *)evhttp_uridecode(quoted, true, &key.len);
    const struct destination *to = find_destination(r, &pair);
    *out = (struct binding_view){pair.source, pair.destination, .key = pair.destination};
    bool is_found = to && !pair.to_exchange && pair.source.len == 0 && bytes_equal(key, out->key);
    const Pb__Definition **all = nullptr;
    if (to)
        bindings_to(to, SIZE_MAX, &all);
    for (size_t i = 0; i < arrlenu(all) && !is_found; i++) {
        *out = view_of(all[i]->binding);
        is_found = bytes_equal(out->key, key) && is_chosen(&pair, out) &&
                   strcmp(digest_of(out->arguments).text, digest ? digest : "") == 0;
    }
    arrfree(all);
    bytes_free(key);
    free(quoted);
    if (!is_found)
        reply_not_found(r);
    return is_found;
}

static void get_binding(struct request *r)
{
    struct binding_view b;
    if (find_binding(r, &b))
        reply_json(r, HTTP_OK, json_of_binding(r->vhost, &b));
}

static void change(struct request *r, enum method_id id, const struct binding_view *b, int status)
{
    act(r, &(struct agent_call){id, {b->destination, b->source, b->key}, .arguments = b->arguments},
        status);
}

static void delete_binding(struct request *r)
{
    struct binding_view b;
    if (find_binding(r, &b))
        change(r, b.to_exchange ? EXCHANGE_UNBIND : QUEUE_UNBIND, &b, HTTP_NOCONTENT);
}

/* Relative to the request's path. Tools take its last segment for the properties key. */
static void set_location(struct request *r, const struct binding_view *b)
{
    json_t *key = properties_key(b);
    char *destination =
        evhttp_uriencode((const char *)b->destination.ptr, b->destination.len, false);
    char *last = evhttp_uriencode(json_string_value(key), -1, false), *location;
    INVARIANT(destination && last && asprintf(&location, "%s/%s", destination, last) > 0);
    evhttp_add_header(evhttp_request_get_output_headers(r->http), "Location", location);
    free(location);
    free(last);
    free(destination);
    json_decref(key);
}

static void post_binding(struct request *r)
{
    struct binding_choice pair = pair_in_path(r);
    struct binding_view b = {pair.source, pair.destination, .to_exchange = pair.to_exchange};
    struct writer arguments = {};
    struct amqp_error err;
    if (field_as_name(r->body, "routing_key", &b.key, &err) ||
        field_as_table(r->body, "arguments", &arguments, &err)) {
        reply_refusal(r, &err);
    } else {
        b.arguments = writer_bytes(&arguments);
        set_location(r, &b);
        change(r, b.to_exchange ? EXCHANGE_BIND : QUEUE_BIND, &b, HTTP_CREATED);
    }
    writer_free(&arguments);
}

#define MANAGERS .access = ACCESS_MANAGEMENT

const struct route BINDING_ROUTES[] = {
    {EVHTTP_REQ_GET, "/api/bindings", get_bindings, MANAGERS},
    {EVHTTP_REQ_GET, "/api/bindings/{vhost}", get_bindings, MANAGERS},
    {EVHTTP_REQ_GET, "/api/queues/{vhost}/*/bindings", get_bindings_to_queue, MANAGERS},
    {EVHTTP_REQ_GET, "/api/exchanges/{vhost}/*/bindings/source", get_bindings_from, MANAGERS},
    {EVHTTP_REQ_GET, "/api/exchanges/{vhost}/*/bindings/destination", get_bindings_to_exchange,
     MANAGERS},
    {EVHTTP_REQ_GET, "/api/bindings/{vhost}/e/*/q/*", get_bindings_between, MANAGERS},
    {EVHTTP_REQ_GET, "/api/bindings/{vhost}/e/*/e/*", get_bindings_between, MANAGERS},
    {EVHTTP_REQ_POST, "/api/bindings/{vhost}/e/*/q/*", post_binding, MANAGERS},
    {EVHTTP_REQ_POST, "/api/bindings/{vhost}/e/*/e/*", post_binding, MANAGERS},
    {EVHTTP_REQ_GET, "/api/bindings/{vhost}/e/*/q/*/*", get_binding, MANAGERS},
    {EVHTTP_REQ_GET, "/api/bindings/{vhost}/e/*/e/*/*", get_binding, MANAGERS},
    {EVHTTP_REQ_DELETE, "/api/bindings/{vhost}/e/*/q/*/*", delete_binding, MANAGERS},
    {EVHTTP_REQ_DELETE, "/api/bindings/{vhost}/e/*/e/*/*", delete_binding, MANAGERS},
    {},
};
