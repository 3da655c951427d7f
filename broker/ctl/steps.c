#include "broker/ctl/steps.h"

#include "broker/ctl/output.h"
#include "broker/ctl/text.h"
#include "broker/ctl/waiting.h"

struct step {
    enum evhttp_cmd_type method;
    const char *path; /* A {} stands for the operand. */
    struct goal goal;
    const char *begun, *done; /* They follow the member's name, or "The cluster". */
};

/* Waits for a step that the cluster has accepted with `receipt`, which it takes over. */
static enum outcome follow(struct ctl *ctl, const struct step *step, json_t *receipt)
{
    struct goal goal = step->goal;
    goal.name = field_text(receipt, "name");
    if (!field_is(receipt, "warning", ""))
        text_line(stderr, "tercetctl: warning: %s", field_text(receipt, "warning"));

    bool waits = !ctl_has(ctl, OPTION_NO_WAIT);
    json_t *cluster = nullptr;
    enum outcome outcome = waits ? wait_for(ctl, goal, &cluster) : CTL_OK;
    if (outcome == CTL_TIMED_OUT || outcome == CTL_UNREACHABLE) {
        struct failure cause = ctl->failure;
        outcome = ctl_fail(&ctl->failure, outcome,
                           "%s. The step is recorded and goes on; run this again to wait for it",
                           cause.text);
    } else if (outcome == CTL_OK && ctl_has(ctl, OPTION_JSON)) {
        json_object_set_new(receipt, "done", json_boolean(waits));
        output_json(receipt);
    } else if (outcome == CTL_OK) {
        text_line(stdout, "%s %s.", *goal.name ? goal.name : "The cluster",
                  waits ? step->done : step->begun);
    }
    json_decref(cluster);
    json_decref(receipt);
    return outcome;
}

/* Takes over `body`. */
static enum outcome take(struct ctl *ctl, const struct step *step, json_t *body)
{
    json_t *receipt = nullptr;
    enum outcome outcome = ctl_send(ctl, step->method, step->path, ctl->operands, body, &receipt);
    if (outcome == CTL_UNREACHABLE && step->goal.is_removal &&
        client_heard_removal(ctl->client, ctl->operands[0]))
        receipt = json_pack("{ss}", "name", ctl->operands[0]);
    return receipt ? follow(ctl, step, receipt) : outcome;
}

static bool is_settled(const json_t *cluster, const char *)
{
    return field_flag(cluster, "settled") && !field_is(cluster, "health", "unavailable");
}

static bool has_joined(const json_t *cluster, const char *name)
{
    return field_is(member_named(cluster, name), "status", "alive") && is_settled(cluster, name);
}

static const char *why_not_a_member(const json_t *member)
{
    return member ? nullptr : "is not a member any more";
}

enum outcome step_add(struct ctl *ctl)
{
    static const struct step ADD = {
        .method = EVHTTP_REQ_POST,
        .path = "/api/members",
        .goal = {.is_reached = has_joined},
        .begun = "is joining",
        .done = "has joined, and holds its share of the queues",
    };
    json_t *body = json_pack("{ss}", "address", ctl->operands[0]);
    return body ? take(ctl, &ADD, body)
                : ctl_fail(&ctl->failure, CTL_USAGE, "the address is not valid UTF-8");
}

static bool is_gone(const json_t *cluster, const char *name)
{
    return member_named(cluster, name) == nullptr;
}

static const char *why_not_leaving(const json_t *member)
{
    return field_flag(member, "removing") ? nullptr : "stays: its removal was called off";
}

enum outcome step_remove(struct ctl *ctl)
{
    static const struct step REMOVE = {
        .method = EVHTTP_REQ_DELETE,
        .path = "/api/members/{}",
        .goal = {.is_reached = is_gone, .why_hopeless = why_not_leaving, .is_removal = true},
        .begun = "is being removed",
        .done = "has been removed. Stop it if it still runs, and delete its data",
    };
    return take(ctl, &REMOVE, nullptr);
}

static bool is_safe_to_stop(const json_t *cluster, const char *name)
{
    return field_flag(member_named(cluster, name), "safe_to_stop");
}

static const char *why_not_draining(const json_t *member)
{
    return field_is(member, "status", "alive") ? "serves again: it was resumed or restarted"
                                               : why_not_a_member(member);
}

enum outcome step_drain(struct ctl *ctl)
{
    static const struct step DRAIN = {
        .method = EVHTTP_REQ_PUT,
        .path = "/api/members/{}/drain",
        .goal = {.is_reached = is_safe_to_stop, .why_hopeless = why_not_draining},
        .begun = "is draining",
        .done = "is drained, and safe to stop",
    };
    return take(ctl, &DRAIN, nullptr);
}

/* While another member is away the cluster may not settle, and this step cannot help that. */
static bool has_resumed(const json_t *cluster, const char *name)
{
    bool is_anyone_dead = false;
    JSON_FOREACH (member, json_object_get(cluster, "members"))
        is_anyone_dead |= field_is(member, "status", "dead");
    return field_is(member_named(cluster, name), "status", "alive") &&
           (is_anyone_dead || is_settled(cluster, name));
}

enum outcome step_resume(struct ctl *ctl)
{
    static const struct step RESUME = {
        .method = EVHTTP_REQ_DELETE,
        .path = "/api/members/{}/drain",
        .goal = {.is_reached = has_resumed, .why_hopeless = why_not_a_member},
        .begun = "is resuming",
        .done = "serves clients again",
    };
    return take(ctl, &RESUME, nullptr);
}

enum outcome step_rebalance(struct ctl *ctl)
{
    static const struct step REBALANCE = {
        .method = EVHTTP_REQ_POST,
        .path = "/api/rebalance",
        .goal = {.is_reached = is_settled},
        .begun = "is rebalancing",
        .done = "is balanced",
    };
    return take(ctl, &REBALANCE, json_object());
}

static void print_losses(const json_t *plan)
{
    const json_t *emptied_names = json_object_get(plan, "lose_all_names");
    json_t *removed = output_joined(json_object_get(plan, "removes"), ", ");
    json_t *emptied = output_joined(emptied_names, ", ");
    int64_t emptied_count = field_number(plan, "lose_all");
    text_line(stdout, "Removed for good: %s", json_string_value(removed));
    text_line(stdout, "May lose the latest messages and acks, even confirmed ones: %s",
              text_count(field_number(plan, "may_lose_recent"), "queue").text);
    text_line(stdout, "Lose every message, as no copy survives: %s%s%s%s",
              text_count(emptied_count, "queue").text, emptied_count ? ": " : "",
              json_string_value(emptied),
              emptied_count > (int64_t)json_array_size(emptied_names) ? ", ..." : "");
    if (field_flag(plan, "catalog"))
        puts("The latest declarations, bindings and deletions may be undone.");
    json_decref(emptied);
    json_decref(removed);
}

static enum outcome preview_recovery(struct ctl *ctl)
{
    json_t *plan;
    enum outcome outcome = ctl_get(ctl, "/api/recovery", nullptr, &plan);
    if (outcome != CTL_OK)
        return outcome;
    bool is_needed = field_flag(plan, "needed");
    if (ctl_has(ctl, OPTION_JSON))
        output_json(plan);
    else if (is_needed)
        print_losses(plan);
    else
        puts("No majority is lost, so there is nothing to recover from.");
    json_decref(plan);
    return is_needed ? ctl_fail(&ctl->failure, CTL_UNHEALTHY,
                                "nothing was changed. If the dead members can be started again, do "
                                "that and lose nothing. If not, add --accept-data-loss")
                     : CTL_OK;
}

enum outcome step_recover(struct ctl *ctl)
{
    static const struct step RECOVER = {
        .method = EVHTTP_REQ_POST,
        .path = "/api/recovery",
        .goal = {.is_reached = is_settled},
        .begun = "is recovering",
        .done = "serves again. Add nodes to replace the lost ones",
    };
    if (!ctl_has(ctl, OPTION_ACCEPT_DATA_LOSS))
        return preview_recovery(ctl);

    /* Of several survivors only one agrees to it. */
    json_t *plan;
    enum outcome outcome;
    size_t tries = 0;
    do {
        outcome = ctl_send(ctl, RECOVER.method, RECOVER.path, nullptr,
                           json_pack("{sb}", "accept_data_loss", true), &plan);
    } while (outcome == CTL_REFUSED && ++tries < client_move_on(ctl->client));
    if (outcome != CTL_OK)
        return outcome;
    if (!ctl_has(ctl, OPTION_JSON))
        print_losses(plan);
    return follow(ctl, &RECOVER, plan);
}
