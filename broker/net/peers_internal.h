/* broker/net/peers_internal.h: shared by the connections to peers, and the dialling of them. */
#pragma once
#include "broker/net/peer_keys.h"
#include "broker/net/peers.h"
#include "broker/net/wire.h"
#include "broker/store/worker.h"

enum { CALLER_GROUPS = 256 };

enum stage { AWAITING_HELLO, AWAITING_PROOF, ESTABLISHED, FINISHED };

/* An address that is being sought. */
struct target {
    struct address address;
    struct peers *peers;
    struct peer_sighting sighting;
    struct peer_connection *dialled[PEER_LANES]; /* While their handshakes last. */
    uint64_t sought_ms, next_try_ms;
    uint32_t failures;
    struct socket_address resolved;
    LIST_ENTRY(target) entry;

    /* The resolver's, while `resolving`. */
    bool resolving;
    struct job lookup;
    uint32_t choice, choices;
    struct socket_address looked_up;
    const char *lookup_problem;
};

struct peer_connection {
    struct wire wire;
    struct peers *peers;
    struct target *target; /* Only during a handshake that we began. */
    bool we_dialled;
    enum peer_lane lane;
    enum stage stage;
    char address[300];
    Pb__Hello *hello; /* Theirs. */
    struct writer own_hello, path;
    struct peer_keys keys;
    uint8_t *allowance; /* Of the host that called. */
    uint64_t opened_ms, heard_ms;
    LIST_ENTRY(peer_connection) entry;
};

struct peers {
    struct loop *loop;
    const struct settings *settings;
    uint64_t uid, boot;
    struct peer_handlers handlers;
    struct listener *listener;
    struct worker *resolver;
    LIST_HEAD(, target) targets;
    LIST_HEAD(, peer_connection) connections;
    SSL_CTX *tls;
    uint8_t allowances[CALLER_GROUPS]; /* Steps of a handshake left in this tick. */
    char local_host[64];
    uint64_t complained_ms;
    bool hung_up;
};

/* peers.c */
struct peer_connection *peers_find(const struct peers *peers, uint64_t uid, enum peer_lane lane);
void peers_dial(struct target *target, enum peer_lane lane);
void peers_complain(struct peers *peers, const char *address, const char *problem);

/* dialling.c */
void targets_tick(struct peers *peers);
void targets_free(struct peers *peers);
/* A handshake that we began is over: `uid` is there, or 0 with a problem. */
void target_report(struct peer_connection *c, uint64_t uid, const char *problem);
