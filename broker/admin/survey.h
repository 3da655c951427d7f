/* broker/admin/survey.h: asking every live node, this one too, about what only it knows.
 *
 * Questions and answers are JSON objects, outside the log. A question is repeated until it is
 * answered, so answering twice must do no harm. An answer must take only a millisecond or two to
 * make: a longer one has the field "next", and the node is asked again with that as "from". */
#pragma once
#include "broker/admin/request.h"

struct respondent {
    struct context *ctx;
    struct cluster *cluster;
    struct server *server;
};

typedef json_t *answer_fn(const struct respondent *node, const json_t *question);

/* To add one, list it in survey.c. Its name goes on the wire. */
struct topic {
    const char *name;
    answer_fn *answer;
};

/* Ends the request's previous survey, and takes over the question. */
void survey_begin(struct request *r, const struct topic *topic, json_t *question);
/* An answer that has come, or nullptr. It is good until the next call. If a node that is alive
 * stays silent for too long, the request is answered. */
json_t *survey_next(struct request *r);
/* Every node has answered, or is not alive. */
bool survey_is_over(const struct request *r);
void survey_free(struct survey *s);

/* The node's side of all surveys. */
struct surveyor *surveyor_new(struct respondent node);
void surveyor_free(struct surveyor *all);
/* Answers a question of another node, if there is one. */
void surveyor_advance(struct surveyor *all);
