/* Serving the web page. Its files hold no data, so they need no login. */
#include "broker/admin/page.h"

#include "broker/admin/request.h"

/* Scripts and styles come from these files alone, no text can become markup, and no other site can
 * show the page in a frame. */
static const char POLICY[] =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'";

static const struct media_type {
    const char *extension, *name;
} MEDIA_TYPES[] = {
    {".html", "text/html; charset=utf-8"},
    {".js", "text/javascript; charset=utf-8"},
    {".css", "text/css; charset=utf-8"},
    {".svg", "image/svg+xml"},
};

static void serve(struct request *r, struct bytes name)
{
    const struct page_file *file = PAGE_FILES;
    while (file->name && !bytes_is(name, file->name))
        file++;
    if (!file->name) {
        reply_not_found(r);
        return;
    }
    const struct media_type *type = MEDIA_TYPES;
    while (strcmp(type->extension, strrchr(file->name, '.')) != 0)
        INVARIANT(++type < MEDIA_TYPES + ARRAY_LEN(MEDIA_TYPES));

    struct evkeyvalq *headers = evhttp_request_get_output_headers(r->http);
    evhttp_add_header(headers, "Content-Type", type->name);
    evhttp_add_header(headers, "Content-Security-Policy", POLICY);
    reply_append_text(r, bytes_of_string(file->content));
    reply_written(r, HTTP_OK);
}

static void get_index(struct request *r)
{
    serve(r, BYTES_LITERAL("index.html"));
}

static void get_file(struct request *r)
{
    serve(r, r->parameters[0]);
}

const struct route PAGE_ROUTES[] = {
    {EVHTTP_REQ_GET, "/", get_index, .access = ACCESS_PUBLIC, .needs = NEEDS_NOTHING},
    {EVHTTP_REQ_GET, "/web/*", get_file, .access = ACCESS_PUBLIC, .needs = NEEDS_NOTHING},
    {},
};
