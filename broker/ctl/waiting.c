#include "broker/ctl/waiting.h"

#include "broker/ctl/output.h"
#include "broker/ctl/progress.h"
#include "broker/ctl/text.h"

enum {
    SHORTEST_PAUSE_MS = 25,
    LONGEST_PAUSE_MS = 500,
    /* Long enough for a machine to restart. With --timeout, only that counts. */
    SILENCE_PATIENCE_MS = 5 * 60 * 1000,
    /* A node that has just taken a step may not show it yet. */
    UNDONE_PATIENCE_MS = 5000,
};

static void describe_member(const json_t *member, json_t *parts)
{
    const char *name = field_text(member, "name");
    int64_t behind = field_number(member, "behind"), leaders = field_number(member, "leaders");
    json_t *part = nullptr;
    if (field_flag(member, "removing"))
        part = json_sprintf("%s still holds %s", name,
                            text_count(field_number(member, "replicas"), "replica").text);
    else if (field_is(member, "status", "dead") || field_is(member, "status", "suspect"))
        part = json_sprintf("waiting for %s, which is %s", name, field_text(member, "status"));
    else if (behind)
        part = json_sprintf("%s is catching up on %s", name, text_count(behind, "replica").text);
    else if (field_is(member, "status", "draining") && leaders)
        part = json_sprintf("%s still leads %s", name, text_count(leaders, "shard").text);
    else if (field_is(member, "status", "draining"))
        part = json_sprintf("%s is drained", name);
    if (part)
        json_array_append_new(parts, part);
}

/* What the cluster is busy with, or held up by, as a string for the caller to release. */
static json_t *describe(const json_t *cluster)
{
    json_t *parts = json_array();
    int64_t moving = field_number(cluster, "moving_shards");
    if (!cluster)
        json_array_append_new(parts, json_string("waiting for a node to answer"));
    if (field_is(cluster, "health", "unavailable"))
        json_array_append_new(parts, json_string("a majority is missing"));
    if (moving)
        json_array_append_new(parts,
                              json_sprintf("moving %s, %s copied", text_count(moving, "shard").text,
                                           text_size(field_number(cluster, "copied_bytes")).text));
    JSON_FOREACH (member, json_object_get(cluster, "members"))
        describe_member(member, parts);
    if (json_array_size(parts) == 0)
        JSON_FOREACH (problem, json_object_get(cluster, "problems"))
            json_array_append_new(parts, json_string(field_text(problem, "problem")));
    if (json_array_size(parts) == 0)
        json_array_append_new(parts, json_string("waiting for the leaders to settle"));
    json_t *description = output_joined(parts, "; ");
    json_decref(parts);
    return description;
}

struct watch {
    struct ctl *ctl;
    struct goal goal;
    json_t *cluster; /* nullptr while no node answers. */
    uint64_t answered_ms, hopeful_ms;
};

/* Looks once. Returns true when the wait is over, for better or worse. */
static bool look(struct watch *w, enum outcome *outcome)
{
    struct client *client = w->ctl->client;
    json_t *cluster = nullptr;
    *outcome = client_survey(client, &cluster);
    if (*outcome == CTL_TIMED_OUT)
        return true;
    json_decref(w->cluster);
    w->cluster = cluster;

    uint64_t now_ms = client_elapsed_ms(client);
    if (*outcome == CTL_UNREACHABLE && w->goal.is_removal &&
        client_heard_removal(client, w->goal.name))
        *outcome = CTL_OK;
    if (*outcome == CTL_UNREACHABLE)
        return !ctl_has(w->ctl, OPTION_TIMEOUT) && now_ms > w->answered_ms + SILENCE_PATIENCE_MS;
    if (!cluster || w->goal.is_reached(cluster, w->goal.name))
        return true;

    w->answered_ms = now_ms;
    const char *why =
        w->goal.why_hopeless ? w->goal.why_hopeless(member_named(cluster, w->goal.name)) : nullptr;
    if (!why)
        w->hopeful_ms = now_ms;
    else if (now_ms > w->hopeful_ms + UNDONE_PATIENCE_MS)
        *outcome = ctl_fail(&w->ctl->failure, CTL_FAILED, "%s %s", w->goal.name, why);
    return *outcome != CTL_OK;
}

enum outcome wait_for(struct ctl *ctl, struct goal goal, json_t **cluster)
{
    uint64_t started_ms = client_elapsed_ms(ctl->client);
    struct watch w = {
        .ctl = ctl, .goal = goal, .answered_ms = started_ms, .hopeful_ms = started_ms};
    struct progress progress = {};
    enum outcome outcome;
    while (!look(&w, &outcome)) {
        uint64_t elapsed_ms = client_elapsed_ms(ctl->client);
        json_t *description = describe(w.cluster);
        progress_show(&progress, elapsed_ms, json_string_value(description));
        json_decref(description);
        if (!client_sleep(ctl->client,
                          MIN(SHORTEST_PAUSE_MS + elapsed_ms / 20, LONGEST_PAUSE_MS))) {
            outcome = CTL_TIMED_OUT;
            break;
        }
    }
    progress_end(&progress);

    if (outcome == CTL_TIMED_OUT) {
        json_t *description = describe(w.cluster);
        outcome = ctl_fail(&ctl->failure, outcome, "timed out: %s", json_string_value(description));
        json_decref(description);
    }
    if (outcome == CTL_OK)
        *cluster = w.cluster;
    else
        json_decref(w.cluster);
    return outcome;
}
