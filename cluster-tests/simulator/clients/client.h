/* cluster-tests/simulator/clients/client.h: an AMQP connection with one channel, for a fiber that
 * waits for its answers. Once it is lost every call fails at once, so callers check seldom. */
#pragma once
#include "cluster-tests/simulator/system/network.h"
#include "proto/method.h"
#include "proto/properties.h"

#define CLIENT_USER "app"

/* A method from the broker. It is good until the next call. */
struct reply {
    uint32_t id;
    struct reader arguments;
    struct bytes properties, body;
};

struct client {
    const char *role;
    const char *vhost; /* nullptr for "/". */
    /* Deliveries, confirms and returns go here. */
    void (*notified)(struct client *c, struct reply *reply);
    uint16_t tolerated_code; /* Any other channel error fails the seed. */
    bool is_doomed;          /* The broker has been given a reason to close it. */

    uint32_t id; /* Of this connection. */
    struct host *host;
    struct socket *socket;
    bool established, lost;
    uint64_t opened_us;
    uint64_t caught_up_us; /* All that it has yet to read came at this time or later. */
    struct writer in, out, method, properties, body;
    size_t in_taken;
    uint64_t body_size;
    struct reply reply;
};

/* Tries `host`, or random ones if that is nullptr, until one accepts. */
void client_connect(struct client *c, struct host *host);
/* True if the broker answered the channel's close. */
bool client_close(struct client *c);
void client_abort(struct client *c);

/* One letter for each argument: 1, 2, 4 and 8 are integers of so many bytes, of which only the
 * last is passed as uint64_t; s is a short string; t is a table, as a struct bytes. */
void client_send(struct client *c, enum method_id id, const char *format, ...);
void client_send_content(struct client *c, const struct properties *properties, struct bytes body);
/* Waits for the answer to what was sent last, which must be `id`. It is then in c->reply. */
bool client_expect(struct client *c, enum method_id id);
/* Sends and receives until something has come, or until that time. */
void client_poll(struct client *c, uint64_t until_us);
void client_idle(struct client *c, uint64_t duration_us);

#define NO_TABLE ((struct bytes){})
