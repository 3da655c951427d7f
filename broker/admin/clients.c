/* The routes of connections, channels and consumers, on whichever nodes those are. */
#include "broker/admin/clients.h"

#include "broker/admin/client_facts.h"
#include "broker/admin/list.h"
#include "broker/admin/tallies.h"
#include "broker/admin/topology.h"

enum { MAX_CONSUMER_DETAILS = 200 };

struct gathering {
    json_t *choice;
    json_t *items; /* Descriptions. */
    json_t *owner; /* That the items are the consumers of, or nullptr. */
    struct tallies *tallies;
    json_t *by_id;
    bool has_closed;
};

static void free_gathering(void *state)
{
    struct gathering *g = state;
    json_decref(g->choice);
    json_decref(g->items);
    json_decref(g->owner);
    json_decref(g->by_id);
    tallies_free(g->tallies);
    free(g);
}

static struct gathering *begin(struct request *r, enum client_kind kind, json_t *choice)
{
    struct gathering *g = request_keep(r, NEW(struct gathering), free_gathering);
    *g = (struct gathering){choice, json_array(), .by_id = json_object()};
    json_object_set_new(choice, "kind", json_integer(kind));
    if (r->vhost.ptr)
        json_object_set_new(choice, "vhost", json_of_bytes(r->vhost));
    /* As in RabbitMQ, consumers are seen by all who see their queue. */
    if (kind != KIND_CONSUMER && !request_has_tag(r, ACCESS_MONITORING))
        json_object_set_new(choice, "user", json_of_bytes(r->user));
    return g;
}

static void ask_for_descriptions(struct request *r, json_t *ids)
{
    struct gathering *g = r->state;
    json_t *question = json_pack("{s:b, s:o*}", "whole", true, "ids", ids);
    json_object_update(question, g->choice);
    json_array_clear(g->items);
    json_object_clear(g->by_id);
    tallies_free(g->tallies);
    g->tallies = nullptr;
    survey_begin(r, &CLIENTS_TOPIC, question);
}

/* The ids of the queues, if they have a single active consumer, that the items consume from. */
static uint64_t *queues_with_turns(const struct request *r, const json_t *items)
{
    uint64_t *ids = nullptr;
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *queue = json_object_get(json_array_get(items, i), "queue");
        const struct queue_info *q =
            find_queue(r->cluster, bytes_of_json(json_object_get(queue, "vhost")),
                       bytes_of_json(json_object_get(queue, "name")));
        arrput(ids, q && q->settings.single_active_consumer ? q->settings.id : 0);
    }
    return ids;
}

static void finish_description(struct gathering *g, json_t *item, const struct tally *tally)
{
    uint64_t id = (uint64_t)json_integer_value(json_object_get(item, "id"));
    json_object_del(item, "id");
    json_object_setn_nocheck(g->by_id, (const char *)&id, sizeof id, item);
    bool is_active = tally->counts[TALLY_FIRST_CONSUMER] == id;
    if (tally->is_known)
        json_object_update_new(item, json_pack("{s:b, s:s}", "active", is_active, "activity_status",
                                               is_active ? "single_active" : "waiting"));
}

static bool have_descriptions(struct request *r)
{
    struct gathering *g = r->state;
    if (json_object_size(g->by_id) > 0)
        return true;
    if (!g->tallies) {
        size_t max = g->owner ? MAX_CONSUMER_DETAILS : SIZE_MAX;
        for (json_t *answer; json_array_size(g->items) < max && (answer = survey_next(r));)
            json_array_extend(g->items, json_object_get(answer, "items"));
        if (!survey_is_over(r) && json_array_size(g->items) < max)
            return false;
        while (json_array_size(g->items) > max)
            json_array_remove(g->items, json_array_size(g->items) - 1);
        g->tallies = tallies_ask(r, queues_with_turns(r, g->items));
    }
    if (!tallies_have_come(g->tallies))
        return false;
    for (size_t i = 0; i < json_array_size(g->items); i++)
        finish_description(g, json_array_get(g->items, i), tallies_get(g->tallies, i));
    return true;
}

static bool collect(struct request *r)
{
    for (const json_t *answer; (answer = survey_next(r));) {
        const json_t *items = json_object_get(answer, "items");
        for (size_t i = 0; i < json_array_size(items); i++) {
            const json_t *item = json_array_get(items, i);
            list_add(r, (struct list_item){bytes_of_json(json_array_get(item, 1)),
                                           bytes_of_json(json_array_get(item, 2)),
                                           (uint64_t)json_integer_value(json_array_get(item, 0))});
        }
    }
    return survey_is_over(r);
}

static void fetch(struct request *r, const struct list_item *items, size_t count)
{
    json_t *ids = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(ids, json_integer((json_int_t)items[i].id));
    ask_for_descriptions(r, ids);
}

static json_t *describe(struct request *r, const struct list_item *item, size_t)
{
    const struct gathering *g = r->state;
    json_t *found = json_object_getn(g->by_id, (const char *)&item->id, sizeof item->id);
    return json_incref(found);
}

static void list(struct request *r, enum client_kind kind, json_t *choice)
{
    static const struct list_source NAMED = {collect, fetch, have_descriptions,
                                             .describe = describe};
    static const struct list_source NAMELESS = {collect, fetch, have_descriptions, describe,
                                                .is_nameless = true};
    survey_begin(r, &CLIENTS_TOPIC, json_copy(begin(r, kind, choice)->choice));
    reply_list(r, kind == KIND_CONSUMER ? &NAMELESS : &NAMED);
}

static json_t *by_path(const struct request *r, const char *field)
{
    return json_pack("{s:o}", field, json_of_bytes(r->parameters[0]));
}

static void get_connections(struct request *r)
{
    list(r, KIND_CONNECTION, json_object());
}

static void get_channels(struct request *r)
{
    list(r, KIND_CHANNEL, json_object());
}

static void get_consumers(struct request *r)
{
    list(r, KIND_CONSUMER, json_object());
}

static bool may_act_on_user(struct request *r, enum access tag)
{
    if (!bytes_equal(r->parameters[0], r->user) && !request_has_tag(r, tag))
        reply_error(r, HTTP_UNAUTHORIZED, "User not authorised to access object");
    return r->http != nullptr;
}

static void get_connections_of_user(struct request *r)
{
    if (may_act_on_user(r, ACCESS_MONITORING))
        list(r, KIND_CONNECTION, by_path(r, "user"));
}

static void await_consumers(struct request *r)
{
    struct gathering *g = r->state;
    if (!have_descriptions(r))
        return;
    json_object_set(g->owner, "consumer_details", g->items);
    reply_json(r, HTTP_OK, json_incref(g->owner));
}

void reply_with_consumers(struct request *r, json_t *object, json_t *choice)
{
    begin(r, KIND_CONSUMER, choice)->owner = object;
    ask_for_descriptions(r, nullptr);
    request_proceed(r, await_consumers);
}

/* Borrowed. nullptr while it has yet to come, or if the answer has been 404. */
static json_t *the_one_found(struct request *r)
{
    const struct gathering *g = r->state;
    if (!have_descriptions(r))
        return nullptr;
    if (json_array_size(g->items) == 0)
        reply_not_found(r);
    return json_array_get(g->items, 0);
}

static void await_connection(struct request *r)
{
    json_t *found = the_one_found(r);
    if (found)
        reply_json(r, HTTP_OK, json_incref(found));
}

static void await_owner_of_channels(struct request *r)
{
    if (the_one_found(r))
        list(r, KIND_CHANNEL, by_path(r, "connection"));
}

static void await_channel(struct request *r)
{
    json_t *found = the_one_found(r);
    if (found)
        reply_with_consumers(r, json_incref(found), by_path(r, "name"));
}

static void find(struct request *r, enum client_kind kind, handler_fn *then)
{
    begin(r, kind, by_path(r, "name"));
    ask_for_descriptions(r, nullptr);
    request_proceed(r, then);
}

static void get_connection(struct request *r)
{
    find(r, KIND_CONNECTION, await_connection);
}

static void get_channels_of_connection(struct request *r)
{
    find(r, KIND_CONNECTION, await_owner_of_channels);
}

static void get_channel(struct request *r)
{
    find(r, KIND_CHANNEL, await_channel);
}

static void await_closing(struct request *r)
{
    struct gathering *g = r->state;
    for (const json_t *answer; (answer = survey_next(r));)
        g->has_closed |= json_array_size(json_object_get(answer, "items")) > 0;
    if (!survey_is_over(r))
        return;
    if (g->has_closed || !json_object_get(g->choice, "name"))
        reply_no_content(r);
    else
        reply_not_found(r);
}

static void close_connections(struct request *r, json_t *choice)
{
    const char *reason = request_header(r, "X-Reason");
    begin(r, KIND_CONNECTION, choice);
    if (!request_has_tag(r, ACCESS_ADMINISTRATOR))
        json_object_set_new(choice, "user", json_of_bytes(r->user));
    json_object_set_new(choice, "reason",
                        json_of_text(*reason ? reason : "Closed via management plugin"));
    survey_begin(r, &CLOSE_TOPIC, json_copy(choice));
    request_proceed(r, await_closing);
}

static void delete_connection(struct request *r)
{
    close_connections(r, by_path(r, "name"));
}

static void delete_connections_of_user(struct request *r)
{
    if (may_act_on_user(r, ACCESS_ADMINISTRATOR))
        close_connections(r, by_path(r, "user"));
}

/* A node that has lost its majority still has clients to show. */
#define FOR_ANY_MANAGER                                                                            \
    .access = ACCESS_MANAGEMENT, .needs = NEEDS_MEMBERSHIP, .monitors_see_all = true

const struct route CLIENT_ROUTES[] = {
    {EVHTTP_REQ_GET, "/api/connections", get_connections, FOR_ANY_MANAGER},
    {EVHTTP_REQ_GET, "/api/connections/username/*", get_connections_of_user, FOR_ANY_MANAGER},
    {EVHTTP_REQ_DELETE, "/api/connections/username/*", delete_connections_of_user, FOR_ANY_MANAGER},
    {EVHTTP_REQ_GET, "/api/connections/*", get_connection, FOR_ANY_MANAGER},
    {EVHTTP_REQ_DELETE, "/api/connections/*", delete_connection, FOR_ANY_MANAGER},
    {EVHTTP_REQ_GET, "/api/connections/*/channels", get_channels_of_connection, FOR_ANY_MANAGER},
    {EVHTTP_REQ_GET, "/api/channels", get_channels, FOR_ANY_MANAGER},
    {EVHTTP_REQ_GET, "/api/channels/*", get_channel, FOR_ANY_MANAGER},
    {EVHTTP_REQ_GET, "/api/vhosts/{vhost}/connections", get_connections, FOR_ANY_MANAGER},
    {EVHTTP_REQ_GET, "/api/vhosts/{vhost}/channels", get_channels, FOR_ANY_MANAGER},
    {EVHTTP_REQ_GET, "/api/consumers", get_consumers, .access = ACCESS_MANAGEMENT},
    {EVHTTP_REQ_GET, "/api/consumers/{vhost}", get_consumers, .access = ACCESS_MANAGEMENT},
    {},
};
