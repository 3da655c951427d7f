/* A look at a queue's messages, a page at a time, which leaves them as they are. */
#include "broker/admin/browsing.h"

#include "broker/admin/message_json.h"
#include "broker/catalog/rights.h"
#include "proto/sighting.h"

#include <event2/buffer.h>
#include <inttypes.h>

enum { DEFAULT_COUNT = 10, MAX_COUNT = 1000, PAGE_BYTES = MIB };

struct look {
    struct browser *browser;
    struct browsing what;
    struct payload_format format;
    struct writer sightings;
    bool has_ended;
    char *text;
};

struct bookmark_text bookmark_format(const Pb__Bookmark *bookmark)
{
    struct bookmark_text out;
    snprintf(out.text, sizeof out.text, "%" PRIu32 "-%" PRIu64 "-%" PRIu64, bookmark->lanes_done,
             bookmark->offset, bookmark->end);
    return out;
}

bool bookmark_parse(const char *text, Pb__Bookmark *out)
{
    char *rest;
    *out = (Pb__Bookmark)PB__BOOKMARK__INIT;
    out->lanes_done = (uint32_t)strtoul(text, &rest, 10);
    out->offset = strtoull(rest + (*rest == '-'), &rest, 10);
    out->end = strtoull(rest + (*rest == '-'), &rest, 10);
    return strcmp(bookmark_format(out).text, text) == 0;
}

const struct queue_info *request_readable_queue(struct request *r)
{
    struct rights rights;
    struct queue_info *queue;
    struct amqp_error err;
    if (!request_rights(r, &rights))
        return nullptr;
    if (rights_queue(&rights, RIGHT_READ, r->parameters[1], &err) == ST_OK &&
        catalog_require_queue(rights.vhost, r->parameters[1], 0, &queue, &err) == ST_OK)
        return queue;
    reply_refusal(r, &err);
    return nullptr;
}

static void free_look(void *state)
{
    struct look *look = state;
    browser_free(look->browser);
    writer_free(&look->sightings);
    free(look->text);
    free(look);
}

static json_t *json_of_sighting(const struct sighting *sighting, struct payload_format format)
{
    static const char *const STATES[SIGHTING_STATES] = {[SIGHTED_READY] = "ready",
                                                        [SIGHTED_UNACKED] = "unacked",
                                                        [SIGHTED_WAITING] = "waiting",
                                                        [SIGHTED_DEAD] = "dead"};
    struct message message = message_load(sighting->message);
    json_t *object = json_of_message(&message, format);
    json_object_update_new(
        object, json_pack("{s:I, s:b, s:s?}", "payload_bytes", (json_int_t)sighting->body_size,
                          "redelivered", sighting->returns > 0, "state", STATES[sighting->state]));
    return object;
}

static void compose(struct request *r)
{
    struct look *look = r->state;
    json_t *messages = json_array();
    for (struct reader rest = {.rest = writer_bytes(&look->sightings)}; rest.rest.len > 0;) {
        struct sighting sighting = sighting_read(&rest);
        json_array_append_new(messages, json_of_sighting(&sighting, look->format));
    }
    struct bookmark_text next = bookmark_format(&look->what.from);
    json_t *page = json_pack("{s:o, s:s?}", "messages", messages, "next",
                             look->has_ended ? nullptr : next.text);
    look->text = json_dumps(page, JSON_COMPACT);
    INVARIANT(look->text != nullptr);
    json_decref(page);
}

static void free_text(const void *text, size_t, void *)
{
    free((void *)text);
}

static void send_page(struct request *r)
{
    struct look *look = r->state;
    evbuffer_add_reference(evhttp_request_get_output_buffer(r->http), look->text,
                           strlen(look->text), free_text, nullptr);
    look->text = nullptr;
    reply_written(r, HTTP_OK);
}

static void gather(struct request *r)
{
    struct look *look = r->state;
    struct browsed got;
    while (!look->has_ended && look->what.count > 0 && look->sightings.len < PAGE_BYTES) {
        if (!request_has_time(r))
            return;
        if (!browser_read(look->browser, &look->what, &got)) {
            reply_if_overdue(r, "the queue has no leader, or that does not answer");
            return;
        }
        write_bytes(&look->sightings, got.sightings.bytes);
        look->what.from = got.next;
        look->what.count -= got.count;
        look->has_ended = got.has_ended;
    }
    request_work(r, look->sightings.len, compose, send_page);
}

static void get_messages(struct request *r)
{
    const struct queue_info *queue = request_readable_queue(r);
    if (!queue)
        return;
    const char *from = request_query(r, "from"), *encoding = request_query(r, "encoding");
    json_t *query = json_pack("{s:o, s:o}", "count", json_of_text(request_query(r, "count")),
                              "truncate", json_of_text(request_query(r, "truncate")));
    int64_t count = DEFAULT_COUNT, truncate = UINT32_MAX;
    Pb__Bookmark bookmark = PB__BOOKMARK__INIT;
    struct amqp_error err;
    if (field_as_number(query, "count", MAX_COUNT, &count, &err) ||
        field_as_number(query, "truncate", UINT32_MAX, &truncate, &err))
        reply_refusal(r, &err);
    else if (from && !bookmark_parse(from, &bookmark))
        reply_error(r, HTTP_BADREQUEST, "'from' must be the 'next' of an earlier answer");
    else if (encoding && strcmp(encoding, "auto") != 0 && strcmp(encoding, "base64") != 0)
        reply_error(r, HTTP_BADREQUEST, "'encoding' must be auto or base64");
    json_decref(query);
    if (!r->http)
        return;

    struct look *look = request_keep(r, NEW(struct look), free_look);
    *look = (struct look){.browser = browser_new(r->cluster),
                          .what = {queue->shard, queue->settings.id, bookmark, (uint32_t)count,
                                   .body_bytes = (uint32_t)truncate},
                          .format = {encoding && strcmp(encoding, "base64") == 0, SIZE_MAX}};
    request_proceed(r, gather);
}

const struct route BROWSING_ROUTES[] = {
    {EVHTTP_REQ_GET, "/api/queues/{vhost}/*/messages", get_messages, .access = ACCESS_MANAGEMENT},
    {},
};
