/* broker/ctl/perf/amqp091.h: the client's side of an AMQP 0-9-1 connection with one channel. */
#pragma once
#include "broker/ctl/perf/connection.h"
#include "proto/method.h"

enum { CHANNEL = 1 };

extern const struct dialect AMQP091;

struct arrival {
    uint32_t kind; /* A method's id, FRAME_HEADER or FRAME_BODY. */
    struct reader rest;
};

/* Deals with all that concerns the connection, or ends the channel. Gives the next other frame, of
 * which the first is channel.open-ok. */
bool amqp091_next(struct connection *c, struct arrival *out);

/* Begins a method that starts with a ticket and the name of a queue or an exchange. */
size_t amqp091_begin(struct writer *w, enum method_id id, const char *name);
