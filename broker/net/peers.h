/* broker/net/peers.h: connections to the other nodes, which have proved the cluster secret.
 * A peer is known here only by its uid; whether it is a member is for the cluster to say. */
#pragma once
#include "broker/settings.h"
#include "proto/buffer.h"
#include "proto/peer.pb-c.h"

/* Each pair of nodes has two connections, so that heartbeats never queue behind messages. */
enum peer_lane { PEER_CONTROL, PEER_BULK, PEER_LANES };

struct peer_handlers {
    void *context;
    void (*connected)(void *context, uint64_t uid, enum peer_lane lane);
    void (*lost)(void *context, uint64_t uid, enum peer_lane lane);
    /* Take a reference to keep the payload. */
    void (*received)(void *context, uint64_t uid, enum peer_lane lane, const Pb__Envelope *envelope,
                     struct span payload);
};

struct loop;
struct peers;

/* Listens and dials, unless there are no seeds. */
struct peers *peers_new(struct loop *loop, const struct settings *settings, uint64_t uid,
                        int wake_fd, struct peer_handlers handlers);
/* Closes every connection, without calling the handlers. */
void peers_hang_up(struct peers *peers);
void peers_free(struct peers *peers);
/* Each turn: reports and frees the connections that have broken. */
void peers_reap(struct peers *peers);
/* Call a few times a second: dials again, and drops connections that have gone quiet. */
void peers_tick(struct peers *peers, uint64_t now_ms);

/* Large parts of the payload that have a buffer are sent from where they lie. */
void peers_send(struct peers *peers, uint64_t uid, enum peer_lane lane,
                const Pb__Envelope *envelope, const struct span *payload, size_t payload_count);
/* Writes what has been queued, with one system call per connection. */
void peers_flush(struct peers *peers);
/* Bytes queued on the bulk connection, or SIZE_MAX if there is none. */
size_t peers_backlog(const struct peers *peers, uint64_t uid);
/* Who last answered at the address of seed number `seed`, which may be ourselves; or NULL. */
const Pb__Member *peers_member_at(const struct peers *peers, size_t seed);

/* An envelope for `group_id` whose body is the field `name`, of case `NAME`. */
#define ENVELOPE(group_id, NAME, name, value)                                                      \
    (&(Pb__Envelope){.base = PROTOBUF_C_MESSAGE_INIT(&pb__envelope__descriptor),                   \
                     .group = (group_id),                                                          \
                     .body_case = PB__ENVELOPE__BODY_##NAME,                                       \
                     .name = (value)})
