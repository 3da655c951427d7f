/* Every queue's messages, a few MiB to a request. An answer is a short string, which is the `from`
 * of the next request or else empty, and then parcels. Any node can go on from there. */
#include "proto/backup.h"

#include "broker/admin/browsing.h"
#include "broker/catalog/policy.h"
#include "broker/catalog/tenants.h"

#include <event2/buffer.h>
#include <inttypes.h>

enum { ANSWER_BYTES = 4 * MIB, ANSWER_MS = 1000 };

/* Messages move on by themselves while we read. Following them downstream, we may meet one twice;
 * the other way round we would miss it. */
enum pass { PASS_DELAYS, PASS_DEAD_LETTERING, PASS_OTHERS, PASSES };

struct backup {
    struct browser *browser;
    struct browsing what; /* Its queue is the one being read, or else the last that was. */
    uint64_t pass;
    uint64_t policy_version; /* Policies decide a queue's pass, so they must stay as they are. */
    bool is_reading, heads_only, has_progress;
    uint64_t answer_by_ms;
    struct writer head;
};

static void free_backup(void *state)
{
    struct backup *b = state;
    browser_free(b->browser);
    writer_free(&b->head);
    free(b);
}

static enum pass pass_of(struct queue_info *q)
{
    if (q->delays_for)
        return PASS_DELAYS;
    if (queue_definition(q)->owner_node)
        return PASSES; /* An exclusive queue could never be restored. */
    return queue_follow_policies(q)->settings.dead_letters ? PASS_DEAD_LETTERING : PASS_OTHERS;
}

static const struct destination *holder_of(const struct queue_info *q)
{
    return q->delays_for ? &q->delays_for->destination : &q->destination;
}

static void begin_next_queue(struct request *r, struct backup *b)
{
    enum { MAX_PASSED_OVER = 1024 };
    const struct catalog *catalog = cluster_catalog(r->cluster);
    struct queue_info *q = catalog_queue_by_id(catalog, b->what.queue);
    for (size_t passed = 0; passed < MAX_PASSED_OVER && (q = catalog_next_queue(catalog, q));) {
        if (q->settings.id <= b->what.queue)
            continue;
        b->what.queue = q->settings.id;
        b->what.from = (Pb__Bookmark)PB__BOOKMARK__INIT;
        if ((b->is_reading = pass_of(q) == b->pass))
            return;
        passed++;
    }
    if (q)
        return;
    /* A new browser sees all that has left the queues of the last pass. */
    browser_free(b->browser);
    b->browser = browser_new(r->cluster);
    b->what.queue = 0;
    b->pass++;
}

static void release_buffer(const void *, size_t, void *buffer)
{
    buffer_unref(buffer);
}

static void append_parcel(struct request *r, const struct queue_info *q, const struct browsed *got)
{
    struct backup *b = r->state;
    const struct destination *holder = holder_of(q);
    struct span sightings = span_ref(got->sightings);
    b->head.len = 0;
    parcel_write_head(&b->head, &(struct parcel){q->delays_for != nullptr, holder->vhost->name,
                                                 holder->name, got->count, sightings.bytes});
    reply_append_text(r, writer_bytes(&b->head));
    evbuffer_add_reference(evhttp_request_get_output_buffer(r->http), sightings.bytes.ptr,
                           sightings.bytes.len, release_buffer, sightings.buffer);
}

/* False if it has to wait. */
static bool read_on(struct request *r, struct backup *b)
{
    const struct queue_info *q = catalog_queue_by_id(cluster_catalog(r->cluster), b->what.queue);
    if (!q) {
        /* Its answer may be on the way, and must not pass for that of the next queue. */
        browser_free(b->browser);
        b->browser = browser_new(r->cluster);
        b->is_reading = false;
        return true;
    }
    struct browsed got;
    b->what.shard = q->shard;
    if (!browser_read(b->browser, &b->what, &got)) {
        if (!b->has_progress && r->ctx->now_ms >= r->deadline_ms)
            reply_error(r, HTTP_SERVUNAVAIL,
                        "the messages of '%.*s' in vhost '%.*s' are out of reach",
                        BYTES_FORMAT(holder_of(q)->name), BYTES_FORMAT(holder_of(q)->vhost->name));
        return false;
    }
    if (got.sightings.bytes.len > 0)
        append_parcel(r, q, &got);
    b->what.from = got.next;
    b->is_reading = !got.has_ended && !(b->heads_only && got.count > 0);
    b->has_progress = true;
    return true;
}

static void finish(struct request *r, struct backup *b)
{
    char next[UINT8_MAX] = "";
    if (b->pass < PASSES)
        snprintf(next, sizeof next, "%" PRIu64 ".%" PRIu64 ".%" PRIu64 ".%s", b->policy_version,
                 b->pass, b->what.queue, b->is_reading ? bookmark_format(&b->what.from).text : "");
    b->head.len = 0;
    write_short_string(&b->head, bytes_of_string(next));
    evbuffer_prepend(evhttp_request_get_output_buffer(r->http), b->head.data, b->head.len);
    evhttp_add_header(evhttp_request_get_output_headers(r->http), "Content-Type",
                      "application/octet-stream");
    reply_written(r, HTTP_OK);
}

static void go_on(struct request *r)
{
    struct backup *b = r->state;
    if (b->policy_version != catalog_policy_version(cluster_catalog(r->cluster))) {
        reply_error(r, HTTP_CONFLICT, "a policy has changed during the backup; start it again");
        return;
    }
    while (b->pass < PASSES && !(b->has_progress && r->ctx->now_ms >= b->answer_by_ms) &&
           evbuffer_get_length(evhttp_request_get_output_buffer(r->http)) < ANSWER_BYTES) {
        if (!request_has_time(r))
            return;
        if (!b->is_reading)
            begin_next_queue(r, b);
        else if (!read_on(r, b))
            return;
    }
    finish(r, b);
}

static bool resume(struct backup *b, const char *from)
{
    uint64_t *numbers[] = {&b->policy_version, &b->pass, &b->what.queue};
    for (size_t i = 0; i < ARRAY_LEN(numbers); i++) {
        char *rest;
        *numbers[i] = strtoull(from, &rest, 10);
        if (rest == from || *rest != '.')
            return false;
        from = rest + 1;
    }
    b->is_reading = *from != '\0';
    return b->pass < PASSES && (!b->is_reading || bookmark_parse(from, &b->what.from));
}

/* With `heads`, it gives one message of each queue, without its body. */
static void get_backup(struct request *r)
{
    const char *from = request_query(r, "from");
    bool heads_only = request_query_is_true(r, "heads");
    struct backup *b = request_keep(r, NEW(struct backup), free_backup);
    *b = (struct backup){.browser = browser_new(r->cluster),
                         .what = {.count = heads_only ? 1 : UINT32_MAX,
                                  .body_bytes = heads_only ? 0 : UINT32_MAX,
                                  .has_positions = !heads_only},
                         .policy_version = catalog_policy_version(cluster_catalog(r->cluster)),
                         .heads_only = heads_only,
                         .answer_by_ms = r->ctx->now_ms + ANSWER_MS};
    if (from && !resume(b, from))
        reply_error(r, HTTP_BADREQUEST, "'from' must be taken from an earlier answer");
    else
        request_proceed(r, go_on);
}

const struct route BACKUP_ROUTES[] = {
    {EVHTTP_REQ_GET, "/api/backup", get_backup, .access = ACCESS_ADMINISTRATOR},
    {},
};
