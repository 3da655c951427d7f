/* broker/amqp10/amqp10.h: AMQP 1.0, as seen from the connection that it drives. No I/O.
 *
 * Qpid Proton keeps the protocol's frames, sessions and links. Each link works through a channel
 * of the connection, in the methods of 0-9-1, so it has the same checks, limits and guarantees.
 * What those channels write goes to c->replies, and is read here. Deliveries skip that detour. */
#pragma once
#include "proto/batch.h"
#include "proto/error.h"

struct channel;
struct connection;

bool amqp10_is_header(struct bytes header);
/* Sets c->amqp10. All input then goes to amqp10_receive, from the protocol header on. */
void amqp10_begin(struct connection *c);
void amqp10_free(struct connection *c);
/* Returns the start of a frame that has not all come. */
struct bytes amqp10_receive(struct connection *c, struct bytes input);
/* How much has to come, as far as its start tells. */
size_t amqp10_frame_size(struct bytes start);
/* Acts on c->replies, and moves what there is to send to c->out. */
void amqp10_flush(struct connection *c);
/* Keeps the idle timeouts. Returns when to call it again. */
uint64_t amqp10_tick(struct connection *c);

/* For a channel: in place of basic.deliver, */
void amqp10_deliver(struct channel *ch, uint64_t tag, const struct delivery *delivery,
                    bool is_from_stream);
/* of basic.return, for the publish that is about to be given its tag, */
void amqp10_return(struct channel *ch);
/* and in the turn in which its transaction commits, for what that settles on other channels. */
enum status amqp10_commit(struct channel *ch, struct amqp_error *err);
