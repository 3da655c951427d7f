#include "broker/admin/survey.h"

#include "broker/admin/json_text.h"
#include "broker/cluster/surveys.h"

enum { REPEAT_MS = 1000, MAX_QUESTIONS = 4096 };

extern const struct topic CLIENTS_TOPIC, CLOSE_TOPIC, METERS_TOPIC, NODE_TOPIC, TOTALS_TOPIC,
    VHOSTS_TOPIC, QUEUE_FIGURES_TOPIC;

static const struct topic *const TOPICS[] = {&CLIENTS_TOPIC,      &CLOSE_TOPIC,  &METERS_TOPIC,
                                             &NODE_TOPIC,         &TOTALS_TOPIC, &VHOSTS_TOPIC,
                                             &QUEUE_FIGURES_TOPIC};

/* One node's part in a survey. */
struct inquiry {
    uint32_t node;
    uint64_t serial, asked_ms;
    json_t *question;
    struct bytes answer; /* Owned, once it has come. */
};

struct survey {
    struct surveyor *all;
    struct inquiry *open;
    json_t *answer;
    LIST_ENTRY(survey) entry;
};

struct question {
    uint32_t node;
    uint64_t serial;
    struct bytes text;
};

struct surveyor {
    struct respondent node;
    LIST_HEAD(, survey) surveys;
    uint64_t last_serial;
    struct question *questions;
};

static json_t *parse(struct bytes text)
{
    return json_loadb((const char *)text.ptr, text.len, JSON_ALLOW_NUL, nullptr);
}

static void send_json(const struct surveyor *all, uint32_t node, uint64_t serial, bool is_answer,
                      const json_t *value)
{
    struct writer text = {};
    write_json(&text, value);
    cluster_send_survey(all->node.cluster, node, serial, is_answer, writer_bytes(&text));
    writer_free(&text);
}

static json_t *answer(const struct surveyor *all, const json_t *question)
{
    struct bytes topic = bytes_of_json(json_object_get(question, "topic"));
    for (size_t i = 0; i < ARRAY_LEN(TOPICS); i++)
        if (bytes_is(topic, TOPICS[i]->name))
            return TOPICS[i]->answer(&all->node, question);
    return json_object();
}

static void on_message(void *context, uint32_t node, const Pb__Survey *head, struct bytes text)
{
    struct surveyor *all = context;
    if (!head->is_answer) {
        if (arrlenu(all->questions) < MAX_QUESTIONS)
            arrput(all->questions, ((struct question){node, head->serial, bytes_copy(text)}));
        return;
    }
    struct survey *s;
    LIST_FOREACH (s, &all->surveys, entry)
        ARRAY_FOREACH (inquiry, s->open)
            if (inquiry->serial == head->serial && inquiry->node == node && !inquiry->answer.ptr)
                inquiry->answer = bytes_copy(text);
}

void surveyor_advance(struct surveyor *all)
{
    if (arrlenu(all->questions) == 0)
        return;
    struct question asked = all->questions[0];
    arrdel(all->questions, 0);
    json_t *question = parse(asked.text), *result = answer(all, question);
    send_json(all, asked.node, asked.serial, true, result);
    json_decref(result);
    json_decref(question);
    bytes_free(asked.text);
    if (arrlenu(all->questions) > 0)
        context_stay_awake(all->node.ctx);
}

struct surveyor *surveyor_new(struct respondent node)
{
    struct surveyor *all = NEW(struct surveyor);
    all->node = node;
    /* So that no answer to an earlier run of this node fits. */
    all->last_serial = node.ctx->boot << 40;
    cluster_hear_surveys(node.cluster, on_message, all);
    return all;
}

void surveyor_free(struct surveyor *all)
{
    cluster_hear_surveys(all->node.cluster, nullptr, nullptr);
    ARRAY_FOREACH (question, all->questions)
        bytes_free(question->text);
    arrfree(all->questions);
    free(all);
}

static void ask(struct surveyor *all, struct inquiry *inquiry)
{
    struct context *ctx = all->node.ctx;
    inquiry->asked_ms = ctx->now_ms;
    if (inquiry->node == ctx->node)
        context_stay_awake(ctx);
    else
        send_json(all, inquiry->node, inquiry->serial, false, inquiry->question);
}

static void close_inquiry(struct survey *s, size_t index)
{
    json_decref(s->open[index].question);
    bytes_free(s->open[index].answer);
    arrdelswap(s->open, index);
}

void survey_free(struct survey *s)
{
    if (!s)
        return;
    while (arrlenu(s->open) > 0)
        close_inquiry(s, 0);
    arrfree(s->open);
    json_decref(s->answer);
    LIST_REMOVE(s, entry);
    free(s);
}

void survey_begin(struct request *r, const struct topic *topic, json_t *question)
{
    survey_free(r->survey);
    struct survey *s = r->survey = NEW(struct survey);
    s->all = admin_surveyor(r->admin);
    LIST_INSERT_HEAD(&s->all->surveys, s, entry);
    json_object_set_new(question, "topic", json_string(topic->name));
    for (uint32_t node = 1; node <= MAX_NODES; node++)
        if (cluster_hears(r->cluster, node)) {
            arrput(s->open, ((struct inquiry){node, ++s->all->last_serial,
                                              .question = json_copy(question)}));
            ask(s->all, &arrlast(s->open));
        }
    json_decref(question);
    request_renew_patience(r);
}

static json_t *take_answer(struct survey *s, size_t index, bool is_local)
{
    struct inquiry *inquiry = &s->open[index];
    json_t *result = is_local ? answer(s->all, inquiry->question) : parse(inquiry->answer);
    json_t *next = json_object_get(result, "next");
    if (!next) {
        close_inquiry(s, index);
        return result;
    }
    json_object_set(inquiry->question, "from", next);
    bytes_free(inquiry->answer);
    inquiry->answer = (struct bytes){};
    inquiry->serial = ++s->all->last_serial;
    ask(s->all, inquiry);
    return result;
}

json_t *survey_next(struct request *r)
{
    struct survey *s = r->survey;
    json_decref(s->answer);
    s->answer = nullptr;
    for (size_t i = arrlenu(s->open); i-- > 0;) {
        struct inquiry *inquiry = &s->open[i];
        bool is_local = inquiry->node == r->ctx->node;
        if (is_local || inquiry->answer.ptr) {
            request_renew_patience(r);
            return s->answer = request_has_time(r) ? take_answer(s, i, is_local) : nullptr;
        }
        if (!cluster_hears(r->cluster, inquiry->node))
            close_inquiry(s, i);
        else if (r->ctx->now_ms >= inquiry->asked_ms + REPEAT_MS)
            ask(s->all, inquiry);
    }
    if (!survey_is_over(r))
        reply_if_overdue(r, "a member is alive, but does not answer");
    return nullptr;
}

bool survey_is_over(const struct request *r)
{
    return arrlenu(r->survey->open) == 0;
}
