/* Reads a backup twice: to check all of it, and then to load it. */
#include "broker/ctl/archive.h"
#include "broker/ctl/backup.h"
#include "broker/ctl/fields.h"
#include "broker/ctl/progress.h"
#include "broker/ctl/text.h"

#include <inttypes.h>

struct restore {
    struct ctl *ctl;
    struct archive archive;
    struct writer frame, key;
    json_t *definitions;
    json_t *found;  /* How many messages the file has, by key_of their queue. */
    json_t *filled; /* The same, for the queues that were still there at the end of the backup. */
    uint64_t size, messages, loaded;
    struct progress progress;
};

/* Good until the next call. */
static struct bytes key_of(struct restore *s, struct parcel parcel)
{
    s->key.len = 0;
    parcel_write_head(&s->key,
                      &(struct parcel){parcel.is_delayed, parcel.vhost, .name = parcel.name});
    return writer_bytes(&s->key);
}

/* It can be there and 0: a stream with no messages still has its offsets. */
static const json_t *entry_in(struct restore *s, const json_t *counts, struct parcel parcel)
{
    struct bytes key = key_of(s, parcel);
    return json_object_getn(counts, (const char *)key.ptr, key.len);
}

static json_int_t count_in(struct restore *s, const json_t *counts, struct parcel parcel)
{
    return json_integer_value(entry_in(s, counts, parcel));
}

static void set_count(struct restore *s, json_t *counts, struct parcel parcel, json_int_t count)
{
    struct bytes key = key_of(s, parcel);
    json_object_setn_new_nocheck(counts, (const char *)key.ptr, key.len, json_integer(count));
}

static void show(struct restore *s, const char *verb)
{
    char *text = text_format("%s %s", verb, text_size((int64_t)s->archive.size).text);
    progress_show(&s->progress, client_elapsed_ms(s->ctl->client), text);
    free(text);
}

static void match_definitions(struct restore *s, const char *list, bool is_delayed)
{
    JSON_FOREACH (definition, json_object_get(s->definitions, list)) {
        struct parcel parcel = {is_delayed, bytes_of_json(json_object_get(definition, "vhost")),
                                .name = bytes_of_json(json_object_get(definition, "name"))};
        bool can_hold = parcel.vhost.len <= UINT8_MAX && parcel.name.len <= UINT8_MAX &&
                        (!is_delayed || field_is(definition, "type", "x-delayed-message"));
        if (!can_hold || !entry_in(s, s->found, parcel))
            continue;
        json_int_t count = count_in(s, s->found, parcel);
        set_count(s, s->filled, parcel, count);
        s->messages += (uint64_t)count;
    }
}

static enum outcome check_file(struct restore *s)
{
    enum frame_kind kind;
    enum outcome outcome;
    while ((outcome = archive_read(&s->archive, &kind, &s->frame, &s->ctl->failure)) == CTL_OK &&
           kind == FRAME_PARCELS) {
        PARCEL_FOREACH (parcel, writer_bytes(&s->frame))
            set_count(s, s->found, parcel, count_in(s, s->found, parcel) + parcel.count);
        show(s, "checked");
    }
    if (outcome != CTL_OK)
        return outcome;
    s->size = s->archive.size;
    s->definitions = json_loadb((const char *)s->frame.data, s->frame.len, JSON_ALLOW_NUL, nullptr);
    if (!json_is_object(s->definitions))
        return ctl_fail(&s->ctl->failure, CTL_REFUSED, "%s holds no definitions", s->archive.path);
    match_definitions(s, "queues", false);
    match_definitions(s, "exchanges", true);
    return CTL_OK;
}

static enum outcome refuse_if_occupied(void *context, struct bytes parcels)
{
    struct restore *s = context;
    PARCEL_FOREACH (parcel, parcels)
        if (count_in(s, s->filled, parcel))
            return ctl_fail(&s->ctl->failure, CTL_REFUSED,
                            "%s '%.*s' in vhost '%.*s' holds messages, so nothing was changed. "
                            "Empty or delete it, or use --append",
                            parcel.is_delayed ? "exchange" : "queue", BYTES_FORMAT(parcel.name),
                            BYTES_FORMAT(parcel.vhost));
    return CTL_OK;
}

static enum outcome load_frame(struct restore *s, struct writer *body)
{
    uint64_t count = 0;
    body->len = 0;
    PARCEL_FOREACH (parcel, writer_bytes(&s->frame)) {
        if (!entry_in(s, s->filled, parcel))
            continue;
        parcel_write_head(body, &parcel);
        write_bytes(body, parcel.sightings);
        count += parcel.count;
    }
    struct request request = {EVHTTP_REQ_POST,   "/api/restore",  .raw_body = writer_bytes(body),
                              .is_binary = true, .is_once = true, .is_slow = true};
    enum outcome outcome = body->len ? ctl_request(s->ctl, request, nullptr, nullptr) : CTL_OK;
    s->loaded += outcome == CTL_OK ? count : 0;
    show(s, "restored");
    return outcome;
}

static enum outcome load_messages(struct restore *s)
{
    struct writer body = {};
    enum frame_kind kind;
    enum outcome outcome;
    if (fseek(s->archive.stream, 0, SEEK_SET) != 0)
        return ctl_fail(&s->ctl->failure, CTL_FAILED, "cannot read %s again: %m", s->archive.path);
    s->archive.size = s->archive.checksum = 0;
    do
        outcome = archive_read(&s->archive, &kind, &s->frame, &s->ctl->failure);
    while (outcome == CTL_OK && kind == FRAME_PARCELS &&
           (outcome = load_frame(s, &body)) == CTL_OK);
    writer_free(&body);
    if (outcome == CTL_OK)
        return CTL_OK;
    struct failure cause = s->ctl->failure;
    return ctl_fail(&s->ctl->failure, outcome,
                    "%s. It stopped after %" PRIu64 " of %s; empty the queues and run it again",
                    cause.text, s->loaded, text_count((int64_t)s->messages, "message").text);
}

/* The backup may have another password for the users that we log in as, so they come last. */
static json_t *take_own_users(struct restore *s)
{
    json_t *users = json_object_get(s->definitions, "users"), *own = json_array();
    const struct url_list *urls = &s->ctl->urls;
    for (const struct url *url = urls->items; url < urls->items + urls->count; url++)
        for (size_t i = json_array_size(users); i-- > 0;)
            if (field_is(json_array_get(users, i), "name", url->user)) {
                json_array_append(own, json_array_get(users, i));
                json_array_remove(users, i);
            }
    return json_pack("{so}", "users", own);
}

static enum outcome import(struct ctl *ctl, const json_t *definitions)
{
    struct request request = {EVHTTP_REQ_POST, "/api/definitions", definitions, .is_slow = true};
    return ctl_request(ctl, request, nullptr, nullptr);
}

static enum outcome load(struct restore *s)
{
    struct ctl *ctl = s->ctl;
    json_t *own_users = take_own_users(s);
    enum outcome outcome =
        ctl_has(ctl, OPTION_APPEND) ? CTL_OK : backup_fetch(ctl, true, refuse_if_occupied, s);
    if (outcome == CTL_OK)
        outcome = import(ctl, s->definitions);
    if (outcome == CTL_OK)
        outcome = load_messages(s);
    if (outcome == CTL_OK)
        outcome = import(ctl, own_users);
    json_decref(own_users);
    return outcome;
}

enum outcome backup_restore(struct ctl *ctl)
{
    const char *path = ctl->operands[0];
    bool only_checks = ctl_has(ctl, OPTION_DRY_RUN);
    if (ctl_has(ctl, OPTION_VHOST))
        return ctl_fail(&ctl->failure, CTL_USAGE,
                        "a backup is restored whole, so it takes no --vhost");
    FILE *stream = fopen(strcmp(path, "-") == 0 ? "/dev/stdin" : path, "r");
    if (!stream)
        return ctl_fail(&ctl->failure, CTL_FAILED, "cannot read %s: %m", path);

    struct restore s = {
        ctl, {stream, .path = path}, .found = json_object(), .filled = json_object()};
    enum outcome outcome =
        only_checks || fseek(stream, 0, SEEK_SET) == 0
            ? check_file(&s)
            : ctl_fail(&ctl->failure, CTL_USAGE,
                       "a backup is checked before it is used, so it cannot come from a pipe");
    if (outcome == CTL_OK && !only_checks)
        outcome = load(&s);
    progress_end(&s.progress);
    if (outcome == CTL_OK)
        backup_report(ctl, stdout, only_checks ? "The backup is sound, and holds" : "Restored",
                      s.messages, s.definitions, s.size);
    json_decref(s.definitions);
    json_decref(s.filled);
    json_decref(s.found);
    writer_free(&s.key);
    writer_free(&s.frame);
    fclose(stream);
    return outcome;
}
