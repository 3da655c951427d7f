/* The routes that change the cluster. Each answers once the step is in every member's roster. */
#include "broker/admin/request.h"
#include "broker/cluster/steps.h"
#include "broker/logger.h"
#include "broker/settings_values.h"

enum { MAX_LISTED_QUEUES = 20 };

struct stepping {
    struct step step;
    json_t *answer;
    uint64_t recorded_version; /* Of the catalog; 0 until then. */
};

static void free_stepping(void *state)
{
    json_decref(((struct stepping *)state)->answer);
    free(state);
}

/* What follows the first call of a handler. */
static void go_on(struct request *r)
{
    struct stepping *s = r->state;
    enum step_result result =
        s->recorded_version ? STEP_RECORDED : step_advance(r->cluster, &s->step);
    if (result == STEP_WAITING) {
        reply_if_overdue(r, s->step.text);
        return;
    }
    if (result != STEP_RECORDED) {
        reply_error(r, result == STEP_REFUSED ? HTTP_CONFLICT : HTTP_NOTFOUND, "%s", s->step.text);
        return;
    }
    if (!s->recorded_version)
        s->recorded_version = catalog_version(cluster_catalog(r->cluster)) + 1;
    if (cluster_visible_version(r->cluster) + 1 < s->recorded_version &&
        r->ctx->now_ms < r->deadline_ms)
        return;
    if (s->step.name[0])
        json_object_set_new(s->answer, "name", json_of_text(s->step.name));
    if (s->step.text[0])
        json_object_set_new(s->answer, "warning", json_of_text(s->step.text));
    reply_json(r, HTTP_ACCEPTED, json_incref(s->answer));
}

static void begin(struct request *r, struct step step, json_t *answer)
{
    struct stepping *s = request_keep(r, NEW(struct stepping), free_stepping);
    *s = (struct stepping){.step = step, .answer = answer};
    request_proceed(r, go_on);
}

static void begin_on_member(struct request *r, enum step_kind kind, const char *verb)
{
    struct step step = {.kind = kind};
    struct bytes name = r->parameters[0];
    if (name.len >= sizeof step.name || memchr(name.ptr, '\0', name.len)) {
        reply_error(r, HTTP_NOTFOUND, "no member can have such a name");
        return;
    }
    bytes_store((uint8_t *)step.name, name);
    log_info("asked to %s the member '%s'", verb, step.name);
    begin(r, step, json_object());
}

static void delete_member(struct request *r)
{
    begin_on_member(r, STEP_REMOVE, "remove");
}

static void put_drain(struct request *r)
{
    begin_on_member(r, STEP_DRAIN, "drain");
}

static void delete_drain(struct request *r)
{
    begin_on_member(r, STEP_RESUME, "resume");
}

static void post_member(struct request *r)
{
    struct step step = {.kind = STEP_ADD};
    const char *address = json_string_value(json_object_get(r->body, "address"));
    const char *problem =
        address ? settings_parse_address(address, &step.address) : "it is missing, or no string";
    if (problem) {
        reply_error(r, HTTP_BADREQUEST, "bad address: %s", problem);
        return;
    }
    log_info("asked to add the node at %s", address);
    begin(r, step, json_object());
}

static void post_rebalance(struct request *r)
{
    begin(r, (struct step){.kind = STEP_REBALANCE}, json_object());
}

static void list_queues(const struct catalog *catalog, uint32_t shard, json_t *names)
{
    for (const struct queue_info *q = nullptr;
         (q = catalog_next_queue(catalog, q)) && json_array_size(names) < MAX_LISTED_QUEUES;)
        if (q->shard == shard)
            json_array_append_new(names,
                                  json_of_bytes(q->delays_for ? q->delays_for->destination.name
                                                              : q->destination.name));
}

/* What a recovery would cost, or nullptr if that is not yet known. */
static json_t *assess_recovery(struct request *r)
{
    if (!report_is_certain(r->cluster)) {
        reply_if_overdue(r, "it is not yet clear which members and groups are lost");
        return nullptr;
    }
    struct member_report *members = report_members(r->cluster);
    struct group_report *groups = report_groups(r->cluster);
    json_t *dead = json_array(), *names = json_array();
    uint32_t set_back = 0, emptied = 0;
    bool needed = false;
    ARRAY_FOREACH (g, groups) {
        needed |= g->lost;
        if (g->lost)
            *(g->has_copy ? &set_back : &emptied) += g->queues;
        if (g->lost && !g->has_copy)
            list_queues(cluster_catalog(r->cluster), g->id, names);
    }
    ARRAY_FOREACH (m, members)
        if (needed && m->status == STATUS_DEAD)
            json_array_append_new(dead, json_of_text(m->name));
    json_t *cost = json_pack("{s:b, s:o, s:i, s:i, s:o, s:b}", "needed", needed, "removes", dead,
                             "may_lose_recent", set_back, "lose_all", emptied, "lose_all_names",
                             names, "catalog", groups[CATALOG_GROUP].lost);
    report_free_groups(groups);
    arrfree(members);
    return cost;
}

static void get_recovery(struct request *r)
{
    json_t *cost = assess_recovery(r);
    if (cost)
        reply_json(r, HTTP_OK, cost);
}

static void post_recovery(struct request *r)
{
    enum { RECOVERY_PATIENCE_MS = 15 * 1000 };
    if (!json_is_true(json_object_get(r->body, "accept_data_loss"))) {
        reply_error(r, HTTP_BADREQUEST,
                    "a recovery can lose confirmed messages; GET this route to see "
                    "which, and then send \"accept_data_loss\": true");
        return;
    }
    json_t *cost = assess_recovery(r);
    if (!cost)
        return;
    r->deadline_ms = r->ctx->now_ms + RECOVERY_PATIENCE_MS;
    begin(r, (struct step){.kind = STEP_RECOVER}, cost);
}

const struct route MEMBERSHIP_ROUTES[] = {
    {EVHTTP_REQ_POST, "/api/members", post_member, .access = ACCESS_ADMINISTRATOR,
     .needs = NEEDS_MEMBERSHIP},
    {EVHTTP_REQ_DELETE, "/api/members/*", delete_member, .access = ACCESS_ADMINISTRATOR,
     .needs = NEEDS_MEMBERSHIP},
    {EVHTTP_REQ_PUT, "/api/members/*/drain", put_drain, .access = ACCESS_ADMINISTRATOR,
     .needs = NEEDS_MEMBERSHIP},
    {EVHTTP_REQ_DELETE, "/api/members/*/drain", delete_drain, .access = ACCESS_ADMINISTRATOR,
     .needs = NEEDS_MEMBERSHIP},
    {EVHTTP_REQ_POST, "/api/rebalance", post_rebalance, .access = ACCESS_ADMINISTRATOR,
     .needs = NEEDS_MEMBERSHIP},
    {EVHTTP_REQ_GET, "/api/recovery", get_recovery, .access = ACCESS_MONITORING,
     .needs = NEEDS_MEMBERSHIP},
    {EVHTTP_REQ_POST, "/api/recovery", post_recovery, .access = ACCESS_ADMINISTRATOR,
     .needs = NEEDS_MEMBERSHIP},
    {},
};
