#include "broker/ctl/client.h"

#include "broker/ctl/fields.h"
#include "broker/ctl/text.h"
#include "proto/clock.h"

enum {
    HEAD_START_MS = 250,        /* Before the next node is asked as well. */
    SECOND_OPINION_MS = 1000,   /* For a better answer than "there is no majority". */
    SURVEY_PATIENCE_MS = 5000,  /* For any answer at all. */
    ANSWER_PATIENCE_MS = 30000, /* For a node that has just answered a survey. */
    SLOW_PATIENCE_MS = 10 * 60 * 1000,
    RETRY_PATIENCE_MS = 5000, /* Outlasts an election. */
    RETRY_PAUSE_MS = 100,
    FRESH_MS = 1000, /* A node that has answered this lately needs no survey. */
};

enum { HTTP_UNAUTHORIZED = 401, HTTP_FORBIDDEN = 403, HTTP_CONFLICT = 409, HTTP_GONE = 410 };

/* What a call is worth, from the least to the most. */
enum merit { NO_USE, ERROR_ANSWER, VIEW_OF_MINORITY, VIEW_OF_MAJORITY };

static const struct request SURVEY = {.method = EVHTTP_REQ_GET, .path = "/api/cluster"};

struct client {
    const struct url_list *urls;
    struct failure *failure;
    struct event_base *base;
    struct event *alarm;
    uint64_t started_ms, timeout_ms, fresh_until_ms;
    size_t current;      /* The URL that is tried first. */
    struct call **calls; /* The latest to each URL, or nullptr. */
    char *cluster_name;  /* Once known, so that a stray node in the list cannot take its place. */
};

uint64_t client_elapsed_ms(const struct client *c)
{
    return monotonic_us() / 1000 - c->started_ms;
}

static void only_wake(evutil_socket_t, short, void *)
{
}

struct client *client_new(const struct url_list *urls, uint64_t timeout_ms, struct failure *failure)
{
    struct client *c = NEW(struct client);
    *c = (struct client){.urls = urls,
                         .failure = failure,
                         .base = event_base_new(),
                         .started_ms = monotonic_us() / 1000,
                         .timeout_ms = timeout_ms ? timeout_ms : UINT64_MAX,
                         .calls = must_calloc(urls->count, sizeof(struct call *))};
    INVARIANT(c->base != nullptr);
    c->alarm = evtimer_new(c->base, only_wake, nullptr);
    return c;
}

static void drop_calls(struct client *c)
{
    for (size_t i = 0; i < c->urls->count; i++) {
        call_free(c->calls[i]);
        c->calls[i] = nullptr;
    }
}

void client_free(struct client *c)
{
    if (!c)
        return;
    drop_calls(c);
    event_free(c->alarm);
    event_base_free(c->base);
    free(c->calls);
    free(c->cluster_name);
    free(c);
}

/* Waits for something to happen. Returns false if `until_ms` or the timeout has passed. */
static bool run_once(struct client *c, uint64_t until_ms)
{
    uint64_t now_ms = client_elapsed_ms(c), end_ms = MIN(until_ms, c->timeout_ms);
    if (now_ms >= end_ms)
        return false;
    uint64_t left_ms = end_ms - now_ms;
    evtimer_add(c->alarm, (&(struct timeval){left_ms / 1000, left_ms % 1000 * 1000}));
    event_base_loop(c->base, EVLOOP_ONCE);
    return true;
}

static bool has_timed_out(const struct client *c)
{
    return client_elapsed_ms(c) >= c->timeout_ms;
}

bool client_sleep(struct client *c, uint64_t ms)
{
    for (uint64_t until_ms = client_elapsed_ms(c) + ms; run_once(c, until_ms);)
        continue;
    return !has_timed_out(c);
}

static struct call *start_call(struct client *c, size_t index, const struct request *request)
{
    call_free(c->calls[index]);
    return c->calls[index] = call_new(c->base, &c->urls->items[index], request);
}

/* Whether another node might do better. A proxy answers 502 or 504 for a node that is down. */
static bool is_inconclusive(const struct call *call)
{
    return !call->status || call->status == HTTP_GONE || (call->status > 501 && call->status < 505);
}

static enum merit merit_of(const struct client *c, const struct call *survey)
{
    if (!survey || is_inconclusive(survey))
        return NO_USE;
    if (survey->status != HTTP_OK || !json_is_array(json_object_get(survey->answer, "members")))
        return ERROR_ANSWER;
    if (c->cluster_name && !field_is(survey->answer, "name", c->cluster_name))
        return NO_USE;
    return field_is(survey->answer, "health", "unavailable") ? VIEW_OF_MINORITY : VIEW_OF_MAJORITY;
}

/* Among equals, the first from `current` on. */
static size_t best_index(const struct client *c)
{
    size_t best = c->current;
    for (size_t i = 1; i < c->urls->count; i++) {
        size_t index = (c->current + i) % c->urls->count;
        if (merit_of(c, c->calls[index]) > merit_of(c, c->calls[best]))
            best = index;
    }
    return best;
}

static enum merit best_merit(const struct client *c)
{
    return merit_of(c, c->calls[best_index(c)]);
}

static bool any_call(const struct client *c, bool (*test)(const struct call *))
{
    for (size_t i = 0; i < c->urls->count; i++)
        if (c->calls[i] && test(c->calls[i]))
            return true;
    return false;
}

static bool is_pending(const struct call *call)
{
    return !call->is_over;
}

static bool says_to_retry(const struct call *call)
{
    return call->status == HTTP_SERVUNAVAIL;
}

static void ask_in_turn(struct client *c)
{
    drop_calls(c);
    for (size_t i = 0; i < c->urls->count && best_merit(c) != VIEW_OF_MAJORITY; i++) {
        const struct call *call = start_call(c, (c->current + i) % c->urls->count, &SURVEY);
        uint64_t until_ms = client_elapsed_ms(c) + HEAD_START_MS;
        while (!call->is_over && best_merit(c) != VIEW_OF_MAJORITY && run_once(c, until_ms))
            continue;
    }
    uint64_t asked_ms = client_elapsed_ms(c);
    while (any_call(c, is_pending) && best_merit(c) != VIEW_OF_MAJORITY &&
           run_once(c, asked_ms + (best_merit(c) ? SECOND_OPINION_MS : SURVEY_PATIENCE_MS)))
        continue;
}

static enum outcome fail_unanswered(struct client *c)
{
    return has_timed_out(c)
               ? ctl_fail(c->failure, CTL_TIMED_OUT, "timed out with no answer")
               : ctl_fail(c->failure, CTL_UNREACHABLE, "no node answers for the cluster");
}

static enum outcome fail_with_answer(struct client *c, const struct call *call)
{
    const char *reason = field_text(call->answer, "reason");
    /* The survey has tried the login; "Not monitor user" and the like mean that it was good. */
    if (call->status == HTTP_UNAUTHORIZED && call->request == &SURVEY &&
        !bytes_has_prefix(bytes_of_string(reason), BYTES_LITERAL("Not ")))
        return ctl_fail(c->failure, CTL_BAD_LOGIN,
                        "%s refused the login of '%s'%s%s. Set TERCET_USER and TERCET_PASSWORD",
                        call->url->authority, call->url->user, *reason ? ": " : "", reason);
    if (!*reason)
        return ctl_fail(c->failure, CTL_FAILED, "%s answered HTTP %d, but not as Tercet does",
                        call->url->authority, call->status);
    switch (call->status) {
    case HTTP_BADREQUEST:
        /* A DELETE has nothing to get wrong, but if-empty and the like are answered so. */
        return ctl_fail(c->failure,
                        call->request->method == EVHTTP_REQ_DELETE ? CTL_REFUSED : CTL_USAGE, "%s",
                        reason);
    case HTTP_NOTFOUND:
        return ctl_fail(c->failure, CTL_NOT_FOUND, "%s", reason);
    case HTTP_ENTITYTOOLARGE:
    case HTTP_UNAUTHORIZED:
    case HTTP_FORBIDDEN:
    case HTTP_CONFLICT:
        return ctl_fail(c->failure, CTL_REFUSED, "refused: %s", reason);
    default:
        return ctl_fail(c->failure, CTL_FAILED, "%s (HTTP %d)", reason, call->status);
    }
}

enum outcome client_survey(struct client *c, json_t **cluster)
{
    ask_in_turn(c);
    if (best_merit(c) == NO_USE)
        return fail_unanswered(c);
    c->current = best_index(c);
    const struct call *best = c->calls[c->current];
    if (best_merit(c) == ERROR_ANSWER)
        return fail_with_answer(c, best);
    if (!c->cluster_name)
        c->cluster_name = text_format("%s", field_text(best->answer, "name"));
    *cluster = json_incref(best->answer);
    return CTL_OK;
}

size_t client_move_on(struct client *c)
{
    c->current = (c->current + 1) % c->urls->count;
    c->fresh_until_ms = 0;
    return c->urls->count;
}

const struct call *client_probe(struct client *c, size_t url, const struct request *request)
{
    const struct call *call = start_call(c, url, request);
    uint64_t until_ms =
        client_elapsed_ms(c) + (request->is_slow ? SLOW_PATIENCE_MS : ANSWER_PATIENCE_MS);
    while (!call->is_over && run_once(c, until_ms))
        continue;
    return call;
}

/* Only a node that has just answered gets the request. A frozen one would carry it out whenever it
 * woke, perhaps after the operator had undone it. */
static enum outcome request_once(struct client *c, const struct request *request, json_t **answer)
{
    if (request->method == SURVEY.method && strcmp(request->path, SURVEY.path) == 0)
        return client_survey(c, answer);
    json_t *cluster = nullptr;
    enum outcome outcome =
        client_elapsed_ms(c) < c->fresh_until_ms ? CTL_OK : client_survey(c, &cluster);
    json_decref(cluster);
    /* A user who may not see the cluster may still have this right. */
    if (outcome != CTL_OK && outcome != CTL_REFUSED)
        return outcome;

    const struct call *call = client_probe(c, c->current, request);
    if (is_inconclusive(call) && request->is_once)
        return ctl_fail(c->failure, has_timed_out(c) ? CTL_TIMED_OUT : CTL_FAILED,
                        "%s may or may not have done it: %s", call->url->authority,
                        call->status ? field_text(call->answer, "reason") : call->problem);
    if (is_inconclusive(call))
        return fail_unanswered(c);
    if (call->status / 100 != 2 || !call->answer)
        return fail_with_answer(c, call);
    c->fresh_until_ms = client_elapsed_ms(c) + FRESH_MS;
    *answer = json_incref(call->answer);
    return CTL_OK;
}

static bool has_request_sent(const struct call *call)
{
    return call->request != &SURVEY;
}

enum outcome client_request(struct client *c, struct request request, json_t **answer)
{
    uint64_t give_up_ms = client_elapsed_ms(c) + RETRY_PATIENCE_MS;
    for (bool is_retry = false;; is_retry = true) {
        enum outcome outcome = request_once(c, &request, answer);
        bool has_hope = any_call(c, says_to_retry) || any_call(c, has_request_sent);
        if (outcome != CTL_UNREACHABLE || !has_hope ||
            (is_retry && client_elapsed_ms(c) >= give_up_ms))
            return outcome;
        if (!client_sleep(c, RETRY_PAUSE_MS))
            return fail_unanswered(c);
        client_move_on(c);
    }
}

bool client_heard_removal(const struct client *c, const char *name)
{
    for (size_t i = 0; i < c->urls->count; i++)
        if (c->calls[i] && c->calls[i]->status == HTTP_GONE &&
            field_is(c->calls[i]->answer, "node", name))
            return true;
    return false;
}

void client_explain(const struct client *c)
{
    for (size_t i = 0; i < c->urls->count; i++) {
        const struct call *call = c->calls[i];
        if (!call || merit_of(c, call) != NO_USE)
            continue;
        const char *node = call->url->authority, *reason = field_text(call->answer, "reason");
        if (!call->status || *reason)
            text_line(stderr, "  %s: %s", node, *reason ? reason : call->problem);
        else if (call->status == HTTP_OK)
            text_line(stderr, "  %s: it belongs to another cluster", node);
        else
            text_line(stderr, "  %s: HTTP %d", node, call->status);
    }
}
