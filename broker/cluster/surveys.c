/* Carries the questions that nodes ask each other for operators, and the answers. */
#include "broker/cluster/surveys.h"

#include "broker/cluster/cluster_internal.h"

bool cluster_hears(const struct cluster *c, uint32_t node)
{
    return node == c->ctx->node || (c->members[node].id && member_is_alive(c, node));
}

void cluster_hear_surveys(struct cluster *c, survey_listener_fn *listener, void *context)
{
    c->survey_listener = listener;
    c->survey_context = context;
}

void cluster_send_survey(struct cluster *c, uint32_t node, uint64_t serial, bool is_answer,
                         struct bytes text)
{
    Pb__Survey head = PB__SURVEY__INIT;
    head.serial = serial;
    head.is_answer = is_answer;
    if (!context_is_congested(c->ctx, node))
        context_send(c->ctx, node, PEER_BULK, ENVELOPE(0, SURVEY, survey, &head),
                     &(struct span){.bytes = text}, 1);
}

void surveys_receive(struct cluster *c, uint32_t from, const Pb__Survey *head, struct bytes text)
{
    if (c->survey_listener)
        c->survey_listener(c->survey_context, from, head, text);
}
