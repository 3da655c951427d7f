/* broker/amqp/agent.h: a connection with one channel and no socket, through which this node acts
 * for a user. It has the checks and the guarantees of any other, and is neither listed nor counted.
 * Use it between server_advance and cluster_flush. */
#pragma once
#include "broker/amqp/server.h"
#include "proto/message.h"
#include "proto/method.h"

struct agent;

enum { QUEUE_BIT_DURABLE = 2, QUEUE_BIT_EXCLUSIVE = 4, QUEUE_BIT_AUTO_DELETE = 8 };
enum { QUEUE_BIT_IF_UNUSED = 1, QUEUE_BIT_IF_EMPTY = 2 };

/* The methods of the classes exchange and queue, and basic.get, have this shape. */
struct agent_call {
    enum method_id id;
    struct bytes names[3];  /* As many as the method has, each of at most 255 bytes. */
    uint8_t bits;           /* Its flags, the first in the lowest bit. */
    struct bytes arguments; /* A table. */
};

/* It borrows from the agent, until the next. */
struct agent_reply {
    enum method_id id;
    /* Of basic.get-ok. */
    struct message message;
    bool redelivered;
    uint32_t messages_left;
};

/* nullptr if the user may not use the vhost. */
struct agent *agent_new(struct server *s, struct bytes user, struct bytes vhost,
                        struct amqp_error *err);
/* Takes nullptr too. Gives back the messages that it holds; what it has asked may still happen. */
void agent_free(struct agent *a);

/* Appends its frame. basic.consume has the shape too. */
void agent_write_call(struct writer *w, uint16_t channel, const struct agent_call *call);
void agent_call(struct agent *a, const struct agent_call *call);
/* It has carried out every call, and every reply has been taken. */
bool agent_is_idle(const struct agent *a);
/* For an idle one: a basic.get of up to `count` messages, in one commit. */
void agent_get(struct agent *a, struct bytes queue, uint32_t count);
/* Mandatory, and confirmed. The body is borrowed until the reply. */
void agent_publish(struct agent *a, const struct message *message);
/* Acks, or nacks, all that it has got. channel.close-ok follows once that has committed. */
void agent_finish(struct agent *a, enum method_id how, bool requeue);
/* Of the replies that wait to be taken. Until then they count as any connection's output. */
size_t agent_waiting_bytes(const struct agent *a);
/* The next method from the broker, or the reason why it closed the channel. */
enum status agent_next(struct agent *a, struct agent_reply *out, struct amqp_error *err);
