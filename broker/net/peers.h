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

/* Listens, unless there is no secret. */
struct peers *peers_new(struct loop *loop, const struct settings *settings, uint64_t uid,
                        uint64_t boot, int wake_fd, struct peer_handlers handlers);
/* Closes every connection, without calling the handlers. */
void peers_hang_up(struct peers *peers);
void peers_free(struct peers *peers);
/* Each turn: reports and frees the connections that have broken. */
void peers_reap(struct peers *peers);
/* Takes in the names that have been looked up. */
void peers_collect(struct peers *peers);
/* Call a few times a second: drops connections that have gone quiet. */
void peers_tick(struct peers *peers, uint64_t now_ms);

/* Large parts of the payload that have a buffer are sent from where they lie. */
void peers_send(struct peers *peers, uint64_t uid, enum peer_lane lane,
                const Pb__Envelope *envelope, const struct span *payload, size_t payload_count);
/* Writes what has been queued, with one system call per connection. */
void peers_flush(struct peers *peers);
/* Bytes queued on the bulk connection, or SIZE_MAX if there is none. */
size_t peers_backlog(const struct peers *peers, uint64_t uid);
/* Whether a frame on the bulk connection has begun to arrive, and not ended. */
bool peers_is_receiving(const struct peers *peers, uint64_t uid);
bool peers_is_connected(const struct peers *peers, uint64_t uid);
/* Our IP address on a connection to a peer; empty until there has been one. */
const char *peers_local_host(const struct peers *peers);

/* What has come of dialling an address. */
struct peer_sighting {
    uint64_t uid;        /* Who answers there, which may be ourselves; or 0. */
    bool ambiguous;      /* It is a name with several addresses, which are tried in turn. */
    const char *problem; /* Why the last try failed, or nullptr. */
};

/* Dials the address if need be. Call it each tick for as long as that is wanted. */
struct peer_sighting peers_seek(struct peers *peers, const struct address *address);

/* An envelope for `group_id` whose body is the field `name`, of case `NAME`. */
#define ENVELOPE(group_id, NAME, name, value)                                                      \
    (&(Pb__Envelope){.base = PROTOBUF_C_MESSAGE_INIT(&pb__envelope__descriptor),                   \
                     .group = (group_id),                                                          \
                     .body_case = PB__ENVELOPE__BODY_##NAME,                                       \
                     .name = (value)})
