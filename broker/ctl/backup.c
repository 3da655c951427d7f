#include "broker/ctl/backup.h"

#include "broker/ctl/archive.h"
#include "broker/ctl/fields.h"
#include "broker/ctl/input.h"
#include "broker/ctl/new_file.h"
#include "broker/ctl/progress.h"
#include "broker/ctl/text.h"

#include <inttypes.h>
#include <unistd.h>

enum outcome definitions_export(struct ctl *ctl)
{
    struct new_file file;
    json_t *definitions = nullptr;
    enum outcome outcome =
        new_file_open(ctl->operands[0] ? ctl->operands[0] : "-", &file, &ctl->failure);
    if (outcome != CTL_OK)
        return outcome;
    outcome = ctl_get(ctl, "/api/definitions{/}", nullptr, &definitions);
    if (outcome == CTL_OK) {
        json_dumpf(definitions, file.stream, JSON_INDENT(2) | JSON_ENSURE_ASCII);
        fputc('\n', file.stream);
    }
    json_decref(definitions);
    return new_file_close(&file, outcome, &ctl->failure);
}

enum outcome definitions_import(struct ctl *ctl)
{
    struct writer file = {};
    enum outcome outcome = input_read(ctl->operands[0], &file, &ctl->failure);
    struct request request = {EVHTTP_REQ_POST, "/api/definitions{/}",
                              .raw_body = writer_bytes(&file), .is_slow = true};
    if (outcome == CTL_OK)
        outcome = file.len ? ctl_request(ctl, request, nullptr, nullptr)
                           : ctl_fail(&ctl->failure, CTL_USAGE, "%s is empty", ctl->operands[0]);
    writer_free(&file);
    return outcome;
}

enum outcome backup_fetch(struct ctl *ctl, bool heads_only,
                          enum outcome (*take)(void *context, struct bytes parcels), void *context)
{
    char from[UINT8_MAX + 1] = "";
    enum outcome outcome;
    do {
        json_t *answer = nullptr;
        outcome = ctl_get(ctl, "/api/backup?heads={}&from={}",
                          (const char *[]){heads_only ? "true" : "false", from}, &answer);
        struct reader r = {.rest = bytes_of_json(answer)};
        struct bytes next = read_short_string(&r);
        *bytes_store((uint8_t *)from, next) = '\0';
        if (outcome == CTL_OK)
            outcome = r.failed
                          ? ctl_fail(&ctl->failure, CTL_FAILED, "the answer is not that of Tercet")
                          : take(context, r.rest);
        json_decref(answer);
    } while (outcome == CTL_OK && *from);
    return outcome;
}

void backup_report(const struct ctl *ctl, FILE *out, const char *verb, uint64_t messages,
                   const json_t *definitions, uint64_t file_bytes)
{
    size_t queues = json_array_size(json_object_get(definitions, "queues"));
    if (ctl_has(ctl, OPTION_JSON))
        fprintf(out, "{\"messages\": %" PRIu64 ", \"queues\": %zu, \"bytes\": %" PRIu64 "}\n",
                messages, queues, file_bytes);
    else
        fprintf(out, "%s %s and %s (%s).\n", verb, text_count((int64_t)queues, "queue").text,
                text_count((int64_t)messages, "message").text, text_size((int64_t)file_bytes).text);
}

struct saving {
    struct ctl *ctl;
    struct archive archive;
    struct progress progress;
    uint64_t messages;
};

static enum outcome save_parcels(void *context, struct bytes parcels)
{
    struct saving *s = context;
    PARCEL_FOREACH (parcel, parcels)
        s->messages += parcel.count;
    if (parcels.len)
        archive_write(&s->archive, FRAME_PARCELS, parcels);
    if (ferror(s->archive.stream))
        return ctl_fail(&s->ctl->failure, CTL_FAILED, "cannot write %s: %m", s->archive.path);
    progress_show(&s->progress, client_elapsed_ms(s->ctl->client),
                  text_size((int64_t)s->archive.size).text);
    return CTL_OK;
}

enum outcome backup_save(struct ctl *ctl)
{
    struct new_file file;
    if (ctl_has(ctl, OPTION_VHOST))
        return ctl_fail(&ctl->failure, CTL_USAGE,
                        "a backup holds every vhost, so it takes no --vhost");
    enum outcome outcome = new_file_open(ctl->operands[0], &file, &ctl->failure);
    if (outcome != CTL_OK)
        return outcome;
    if (isatty(fileno(file.stream)))
        return ctl_fail(&ctl->failure, CTL_USAGE,
                        "a backup is not text; send it to a file or a pipe");

    struct saving s = {ctl, .archive = {file.stream, .path = file.path}};
    json_t *definitions = nullptr;
    outcome = backup_fetch(ctl, false, save_parcels, &s);
    /* Last, so that they have every queue that was read and is still there. */
    if (outcome == CTL_OK)
        outcome = ctl_get(ctl, "/api/definitions", nullptr, &definitions);
    if (outcome == CTL_OK) {
        char *text = json_dumps(definitions, JSON_COMPACT | JSON_ENCODE_ANY);
        archive_write(&s.archive, FRAME_DEFINITIONS, bytes_of_string(text));
        free(text);
    }
    FILE *out = file.stream == stdout ? stderr : stdout;
    outcome = new_file_close(&file, outcome, &ctl->failure);
    progress_end(&s.progress);
    if (outcome == CTL_OK)
        backup_report(ctl, out, "Saved", s.messages, definitions, s.archive.size);
    json_decref(definitions);
    return outcome;
}
