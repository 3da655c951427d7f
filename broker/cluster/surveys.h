/* broker/cluster/surveys.h: the way between nodes for broker/admin/survey.h. */
#pragma once
#include "broker/cluster/cluster.h"

typedef void survey_listener_fn(void *context, uint32_t from, const Pb__Survey *head,
                                struct bytes text);

/* It is this node, or a member that is alive. */
bool cluster_hears(const struct cluster *c, uint32_t node);
void cluster_hear_surveys(struct cluster *c, survey_listener_fn *listener, void *context);
/* It may be lost. */
void cluster_send_survey(struct cluster *c, uint32_t node, uint64_t serial, bool is_answer,
                         struct bytes text);
