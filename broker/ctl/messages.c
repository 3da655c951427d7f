#include "broker/ctl/messages.h"

#include "broker/base64.h"
#include "broker/ctl/form.h"
#include "broker/ctl/input.h"
#include "broker/ctl/output.h"
#include "broker/ctl/progress.h"
#include "broker/ctl/text.h"

#include <inttypes.h>

enum { GET_BATCH = 1000, REQUEUE_BATCH = 10000 };

static enum outcome read_body(struct ctl *ctl, const json_t *form, struct writer *body)
{
    if (!form_is_given(ctl, "payload"))
        return input_read("-", body, &ctl->failure);
    write_bytes(body, bytes_of_json(json_object_get(form, "payload")));
    return CTL_OK;
}

/* The properties that have been given. */
static json_t *properties_in(json_t *form)
{
    json_t *properties = json_object(), *value;
    const char *key;
    json_object_foreach(form, key, value) if (json_is_integer(value) || json_string_length(value) ||
                                              json_object_size(value))
        json_object_set(properties, key, value);
    json_object_del(properties, "routing_key");
    json_object_del(properties, "payload");
    return properties;
}

enum outcome messages_publish(struct ctl *ctl)
{
    const char *exchange =
        ctl_has(ctl, OPTION_EXCHANGE) ? ctl->line.options[OPTION_EXCHANGE] : "amq.default";
    json_t *form = nullptr, *message = nullptr, *answer = nullptr;
    struct writer body = {};
    enum outcome outcome = form_fill(ctl, &form);
    if (outcome == CTL_OK)
        outcome = read_body(ctl, form, &body);
    if (outcome == CTL_OK) {
        message = json_pack("{ss so so ss}", "routing_key", ctl->operands[0], "properties",
                            properties_in(form), "payload", json_of_base64(writer_bytes(&body)),
                            "payload_encoding", "base64");
        writer_free(&body);
        struct request request = {EVHTTP_REQ_POST, "/api/exchanges/{vhost}/{}/publish", message,
                                  .is_once = true};
        outcome = ctl_request(ctl, request, &exchange, &answer);
    }
    if (outcome == CTL_OK && !field_flag(answer, "routed"))
        outcome = ctl_fail(&ctl->failure, CTL_NOT_FOUND,
                           "no queue took the message with the key '%s'", ctl->operands[0]);
    json_decref(answer);
    json_decref(message);
    json_decref(form);
    writer_free(&body);
    return outcome;
}

static void print_body(const json_t *message, bool is_raw)
{
    struct bytes body = bytes_of_json(json_object_get(message, "payload"));
    struct writer decoded = {};
    if (field_is(message, "payload_encoding", "base64") && base64_decode(body, &decoded))
        body = writer_bytes(&decoded);
    if (is_raw)
        fwrite(body.ptr, 1, body.len, stdout);
    while (!is_raw && body.len > 0) {
        const uint8_t *end = memchr(body.ptr, '\n', body.len);
        size_t len = end ? (size_t)(end - body.ptr) : body.len;
        fputs("| ", stdout);
        text_write(stdout, bytes_slice(body, 0, len), SIZE_MAX);
        putchar('\n');
        body = bytes_from(body, len + (end != nullptr));
    }
    writer_free(&decoded);
}

/* One at a time, so that any number fit in memory. */
static void print_message(const struct ctl *ctl, json_t *message, bool is_first)
{
    if (ctl_has(ctl, OPTION_JSON)) {
        fputs(is_first ? "[\n" : ",\n", stdout);
        json_dumpf(message, stdout, JSON_ENSURE_ASCII);
        return;
    }
    if (!ctl_has(ctl, OPTION_RAW)) {
        json_t *fields = json_copy(message);
        json_object_del(fields, "payload");
        json_object_del(fields, "payload_encoding");
        fputs(is_first ? "" : "\n", stdout);
        output_fields(fields);
        json_decref(fields);
    }
    print_body(message, ctl_has(ctl, OPTION_RAW));
}

/* `page` holds the last page, if there was one, and then the next: its "messages", and whether more
 * may follow as "next". */
static enum outcome fetch_page(struct ctl *ctl, uint64_t count, json_t **page)
{
    json_t *last = *page, *taken = nullptr;
    enum outcome outcome;
    *page = nullptr;
    if (ctl_has(ctl, OPTION_ACK)) {
        json_t *body = json_pack("{sI ss ss}", "count", (json_int_t)count, "ackmode",
                                 "ack_requeue_false", "encoding", "auto");
        struct request request = {EVHTTP_REQ_POST, "/api/queues/{vhost}/{}/get", body,
                                  .is_once = true, .is_slow = true};
        outcome = ctl_request(ctl, request, ctl->operands, &taken);
        *page = json_pack("{so ss?}", "messages", taken, "next",
                          json_array_size(taken) ? "more" : nullptr);
        json_decref(body);
    } else {
        char *path =
            text_format("/api/queues/{vhost}/{}/messages?count=%" PRIu64 "&from={}", count);
        outcome =
            ctl_get(ctl, path, (const char *[]){ctl->operands[0], field_text(last, "next")}, page);
        free(path);
    }
    json_decref(last);
    return outcome;
}

enum outcome messages_get(struct ctl *ctl)
{
    uint64_t wanted, shown = 0;
    json_t *page = nullptr;
    enum outcome outcome = ctl_count(ctl, 1, &wanted);
    /* Once nobody reads, no more may be taken. */
    while (outcome == CTL_OK && shown < wanted && (!page || *field_text(page, "next")) &&
           fflush(stdout) == 0 && !ferror(stdout)) {
        outcome = fetch_page(ctl, MIN(wanted - shown, GET_BATCH), &page);
        JSON_FOREACH (message, json_object_get(page, "messages"))
            print_message(ctl, message, shown++ == 0);
    }
    json_decref(page);
    if (shown && ctl_has(ctl, OPTION_JSON))
        puts("\n]");
    if (outcome == CTL_OK && !shown)
        return ctl_fail(&ctl->failure, CTL_NOT_FOUND, "queue '%s' is empty", ctl->operands[0]);
    return outcome;
}

static enum outcome requeue_batch(struct ctl *ctl, uint64_t count, json_t **answer)
{
    json_t *body =
        json_pack("{sI ss*}", "count", (json_int_t)count, "to", ctl->line.options[OPTION_TO]);
    if (!body)
        return ctl_fail(&ctl->failure, CTL_USAGE, "--to is not valid UTF-8");
    struct request request = {EVHTTP_REQ_POST, "/api/queues/{vhost}/{}/requeue", body,
                              .is_once = true, .is_slow = true};
    json_decref(*answer);
    *answer = nullptr;
    enum outcome outcome = ctl_request(ctl, request, ctl->operands, answer);
    json_decref(body);
    return outcome;
}

enum outcome messages_requeue(struct ctl *ctl)
{
    uint64_t wanted, moved = 0, kept = 0;
    json_t *queue = nullptr, *answer = nullptr;
    struct progress progress = {};
    enum outcome outcome = ctl_count(ctl, UINT64_MAX, &wanted);
    if (outcome == CTL_OK)
        outcome = ctl_get(ctl, "/api/queues/{vhost}/{}", ctl->operands, &queue);
    if (outcome == CTL_OK && !json_is_integer(json_object_get(queue, "messages_ready")))
        outcome = ctl_fail(&ctl->failure, CTL_UNHEALTHY, "queue '%s' is down", ctl->operands[0]);
    /* No more than are there now, as those that die again would go round for ever. */
    wanted = MIN(wanted, (uint64_t)field_number(queue, "messages_ready"));
    json_decref(queue);
    if (outcome != CTL_OK)
        return outcome;

    /* What is kept returns to the head, so each request has to get past it again. */
    for (bool has_more = true;
         outcome == CTL_OK && has_more && moved + kept < wanted && kept < REQUEUE_BATCH;) {
        uint64_t count = MIN(wanted - moved, kept + REQUEUE_BATCH);
        outcome = requeue_batch(ctl, count, &answer);
        moved += (uint64_t)field_number(answer, "moved");
        kept = (uint64_t)field_number(answer, "kept");
        has_more = (uint64_t)field_number(answer, "moved") + kept == count;
        progress_show(&progress, client_elapsed_ms(ctl->client),
                      text_count((int64_t)moved, "message").text);
    }
    progress_end(&progress);
    if (ctl_has(ctl, OPTION_JSON))
        printf("{\"moved\": %" PRIu64 ", \"kept\": %" PRIu64 "}\n", moved, kept);
    else
        printf("Moved %s.\n", text_count((int64_t)moved, "message").text);
    if (outcome == CTL_OK && kept)
        outcome = ctl_fail(&ctl->failure, CTL_REFUSED, "%s%s stayed in '%s'. The first: %s",
                           kept >= REQUEUE_BATCH ? "gave up after " : "",
                           text_count((int64_t)kept, "message").text, ctl->operands[0],
                           field_text(answer, "reason"));
    json_decref(answer);
    return outcome;
}
