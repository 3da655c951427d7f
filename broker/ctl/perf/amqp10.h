/* broker/ctl/perf/amqp10.h: the client's side of an AMQP 1.0 connection with one session. */
#pragma once
#include "broker/ctl/perf/connection.h"
#include "proto/value.h"

enum performative { OPEN = 0x10, BEGIN, ATTACH, FLOW, TRANSFER, DISPOSITION, DETACH, END, CLOSE };
enum { SESSION_WINDOW = 1 << 30 };

extern const struct dialect AMQP10;

struct incoming {
    unsigned kind;
    struct items fields;
    struct bytes payload;
};

/* Deals with all that concerns the connection, or ends a session or a link. Gives the next other
 * frame, of which the first is the session's `begin`. */
bool amqp10_next(struct connection *c, struct incoming *out);
/* Reads the first `count` fields. Those that are missing are null. */
void amqp10_read_fields(struct items fields, struct value *out, size_t count);

/* A frame being written: amqp10_begin, its fields, amqp10_end_fields, any payload, amqp10_end. */
struct outgoing {
    size_t frame, fields;
};

struct outgoing amqp10_begin(struct writer *w, unsigned kind);
void amqp10_end_fields(struct writer *w, struct outgoing frame, uint32_t count);
void amqp10_end(struct writer *w, struct outgoing frame);
void amqp10_write_uints(struct writer *w, const uint32_t *numbers, size_t count);

void amqp10_attach(struct connection *c, uint32_t handle, uint64_t queue, bool is_receiver,
                   bool is_settled);
/* Brokers choose their own handles. This notes which link an `attach` has given its handle to. */
void amqp10_learn_handle(struct connection *c, const struct incoming *attach, uint32_t *links,
                         uint32_t count);
/* The link that the broker calls `handle`. Breaks the connection, and gives 0, if there is none. */
uint32_t amqp10_link_of(struct connection *c, uint64_t handle, const uint32_t *links,
                        uint32_t count);
