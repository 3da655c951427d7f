/* POST /api/definitions. */
#include "broker/admin/importer.h"
#include "broker/admin/request.h"
#include "broker/admin/uploads.h"
#include "broker/logger.h"

#include <event2/buffer.h>

struct upload {
    struct definitions all;
    struct importer *importer;
};

static void upload_free(void *state)
{
    struct upload *upload = state;
    if (upload->importer)
        importer_free(upload->importer);
    definitions_free(&upload->all);
    free(upload);
}

static void parse(struct request *r)
{
    static const char FORM[] = "multipart/form-data";
    struct upload *upload = r->state;
    struct evbuffer *input = evhttp_request_get_input_buffer(r->http);
    struct bytes text = {evbuffer_pullup(input, -1), evbuffer_get_length(input)};
    if (strncasecmp(request_header(r, "Content-Type"), FORM, strlen(FORM)) == 0 &&
        !upload_find_form_file(&text))
        definitions_complain(&upload->all, (struct origin){.line = 1},
                             "the form has no field 'file'");
    else
        definitions_read(&upload->all, text, nullptr, r->vhost);
    evbuffer_drain(input, evbuffer_get_length(input));
}

static void reply_problems(struct request *r, const struct definitions *all)
{
    struct writer reason = {};
    definitions_write_problems(all, &reason);
    reply_json(r, HTTP_BADREQUEST,
               json_pack("{s:s, s:o}", "error", "bad_request", "reason",
                         json_of_bytes(writer_bytes(&reason))));
    writer_free(&reason);
}

static void advance(struct request *r)
{
    struct upload *upload = r->state;
    enum import_outcome outcome;
    while ((outcome = importer_step(upload->importer)) == IMPORT_BUSY && request_has_time(r))
        continue;
    if (outcome == IMPORT_DONE || outcome == IMPORT_OVERTAKEN)
        log_info("user '%.*s' has imported definitions", BYTES_FORMAT(r->user));
    if (outcome == IMPORT_DONE)
        reply_no_content(r);
    else if (outcome == IMPORT_REFUSED)
        reply_problems(r, &upload->all);
    else if (outcome == IMPORT_CONTRADICTED)
        reply_error(r, HTTP_CONFLICT,
                    "nothing was imported, because of a declare made meanwhile: %s",
                    importer_refusal(upload->importer));
    else if (outcome == IMPORT_OVERTAKEN)
        reply_error(r, HTTP_CONFLICT,
                    "imported, but for what another import stood in the way of: %s",
                    importer_refusal(upload->importer));
    else if (outcome == IMPORT_UNKNOWN)
        reply_error(r, HTTP_SERVUNAVAIL,
                    "the cluster has yet to answer; all of the import may still take effect, or "
                    "none. It is safe to repeat it");
}

static void parsed(struct request *r)
{
    struct upload *upload = r->state;
    upload->importer = importer_new(r->ctx, r->cluster, &upload->all);
    request_proceed(r, advance);
}

/* Always on the thread: even a short file can hold passwords, which are slow to hash. */
static void import(struct request *r)
{
    request_keep(r, NEW(struct upload), upload_free);
    request_work(r, MAX_DEFINITIONS_BYTES, parse, parsed);
}

#define UPLOAD                                                                                     \
    .access = ACCESS_ADMINISTRATOR, .max_body_bytes = MAX_DEFINITIONS_BYTES, .raw_body = true

const struct route IMPORT_ROUTES[] = {
    {EVHTTP_REQ_POST, "/api/definitions", import, UPLOAD},
    {EVHTTP_REQ_POST, "/api/definitions/{vhost}", import, UPLOAD},
    {EVHTTP_REQ_POST, "/api/all-configuration", import, UPLOAD},
    {},
};
