/* Every node dials every seed. Of a pair, the one with the lower uid keeps its connections; the
 * other's call only tells it who is at that address.
 *
 * The handshake: the dialer says hello, the acceptor says hello, then the dialer and last the
 * acceptor prove the secret with an HMAC of both hellos. A stranger who dials learns nothing that
 * would help to guess it. */
#include "broker/net/peers.h"

#include "broker/logger.h"
#include "broker/net/wire.h"
#include "broker/store/worker.h"
#include "proto/protobuf.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

enum {
    PROTOCOL_VERSION = 1,
    NONCE_BYTES = 32,
    PROOF_BYTES = 32,
    MAX_HANDSHAKE_FRAME_BYTES = KIB,
    SILENCE_MS = 3000, /* On a control connection, or in a handshake. */
    RESOLVE_INTERVAL_MS = 1000,
    COMPLAINT_INTERVAL_MS = 5000,
};

enum stage { AWAITING_HELLO, AWAITING_PROOF, ESTABLISHED, FINISHED };

struct seed {
    const struct address *address;
    struct peers *peers;
    Pb__Member *member;
    struct peer_connection *dialled[PEER_LANES];

    struct job lookup;
    struct socket_address resolved, looked_up; /* The second is the worker's. */
    const char *problem;
    bool resolving;
    uint64_t resolved_ms;
};

struct peer_connection {
    struct wire wire;
    struct peers *peers;
    struct seed *seed; /* NULL if they dialled. */
    enum peer_lane lane;
    enum stage stage;
    char address[300];
    Pb__Member *member;
    struct writer hellos;
    uint64_t heard_ms;
    LIST_ENTRY(peer_connection) entry;
};

struct peers {
    struct loop *loop;
    const struct settings *settings;
    uint64_t uid;
    struct peer_handlers handlers;
    struct listener *listener;
    struct worker *resolver;
    struct seed *seeds;
    LIST_HEAD(, peer_connection) connections;
    uint64_t complained_ms;
};

static struct peer_connection *find(const struct peers *peers, uint64_t uid, enum peer_lane lane)
{
    struct peer_connection *c;
    LIST_FOREACH (c, &peers->connections, entry)
        if (c->stage == ESTABLISHED && c->lane == lane && c->member->uid == uid)
            return c;
    return NULL;
}

static void complain(struct peers *peers, const char *address, const char *problem)
{
    uint64_t now_ms = *peers->loop->now_ms;
    if (peers->complained_ms && now_ms < peers->complained_ms + COMPLAINT_INTERVAL_MS)
        return;
    peers->complained_ms = now_ms;
    log_warn("no connection with the peer at %s: %s", address, problem);
}

static void refuse(struct peer_connection *c, const char *problem)
{
    complain(c->peers, c->address, problem);
    c->stage = FINISHED;
    c->wire.broken = true;
}

static void send_hello(struct peer_connection *c)
{
    uint8_t nonce[NONCE_BYTES];
    INVARIANT(RAND_bytes(nonce, sizeof nonce) == 1);
    Pb__Member self = PB__MEMBER__INIT;
    self.name = (char *)c->peers->settings->name;
    self.uid = c->peers->uid;
    Pb__Hello hello = PB__HELLO__INIT;
    hello.protocol = PROTOCOL_VERSION;
    hello.member = &self;
    hello.nonce = pb_of_bytes((struct bytes){nonce, sizeof nonce});
    hello.bulk = c->lane == PEER_BULK;
    write_protobuf(&c->hellos, &hello.base);
    wire_send(&c->wire, ENVELOPE(0, HELLO, hello, &hello), NULL, 0);
}

static void make_proof(struct peer_connection *c, bool of_dialer, uint8_t proof[PROOF_BYTES])
{
    const char *secret = c->peers->settings->secret;
    write_u8(&c->hellos, of_dialer);
    INVARIANT(HMAC(EVP_sha256(), secret, (int)strlen(secret), c->hellos.data, c->hellos.len, proof,
                   NULL) != NULL);
    c->hellos.len--;
}

static void send_proof(struct peer_connection *c)
{
    uint8_t proof[PROOF_BYTES];
    make_proof(c, c->seed != NULL, proof);
    wire_send(&c->wire, ENVELOPE(0, PROOF, proof, pb_of_bytes((struct bytes){proof, sizeof proof})),
              NULL, 0);
}

static void take_hello(struct peer_connection *c, const Pb__Hello *hello)
{
    if (hello->protocol != PROTOCOL_VERSION || !hello->member || hello->member->uid == 0) {
        refuse(c, "it speaks another version of the peer protocol");
        return;
    }
    c->member = protobuf_clone(&hello->member->base);
    c->stage = AWAITING_PROOF;
    write_protobuf(&c->hellos, &hello->base);
    if (c->seed) {
        send_proof(c);
    } else {
        c->lane = hello->bulk ? PEER_BULK : PEER_CONTROL;
        send_hello(c);
    }
}

static void end(struct peer_connection *c)
{
    const struct peer_handlers *handlers = &c->peers->handlers;
    bool was_established = c->stage == ESTABLISHED;
    c->stage = FINISHED;
    c->wire.broken = true;
    if (!was_established)
        return;
    if (c->lane == PEER_CONTROL)
        log_warn("lost the connection to %s", c->member->name);
    handlers->lost(handlers->context, c->member->uid, c->lane);
}

static void take_proof(struct peer_connection *c, struct bytes proof)
{
    struct peers *peers = c->peers;
    uint8_t expected[PROOF_BYTES];
    make_proof(c, c->seed == NULL, expected);
    if (proof.len != sizeof expected || CRYPTO_memcmp(proof.ptr, expected, sizeof expected) != 0) {
        refuse(c, "it does not know the cluster's secret");
        return;
    }
    if (c->seed) {
        protobuf_free(c->seed->member);
        c->seed->member = protobuf_clone(&c->member->base);
    } else {
        send_proof(c);
    }
    uint64_t uid = c->member->uid;
    if (c->seed ? peers->uid >= uid : uid >= peers->uid) {
        c->stage = FINISHED;
        c->wire.broken = c->seed != NULL;
        return;
    }

    struct peer_connection *earlier = find(peers, uid, c->lane);
    if (earlier)
        end(earlier);
    c->stage = ESTABLISHED;
    c->wire.max_frame_bytes = SIZE_MAX;
    if (c->lane == PEER_CONTROL)
        log_info("connected to %s", c->member->name);
    peers->handlers.connected(peers->handlers.context, uid, c->lane);
}

static void on_frame(struct wire *wire, const Pb__Envelope *envelope, struct span payload)
{
    struct peer_connection *c = CONTAINER_OF(wire, struct peer_connection, wire);
    const struct peer_handlers *handlers = &c->peers->handlers;
    if (c->stage == ESTABLISHED)
        handlers->received(handlers->context, c->member->uid, c->lane, envelope, payload);
    else if (c->stage == AWAITING_HELLO && envelope->body_case == PB__ENVELOPE__BODY_HELLO)
        take_hello(c, envelope->hello);
    else if (c->stage == AWAITING_PROOF && envelope->body_case == PB__ENVELOPE__BODY_PROOF)
        take_proof(c, bytes_of_pb(envelope->proof));
    else
        refuse(c, "it does not follow the peer protocol");
}

static struct peer_connection *connection_new(struct peers *peers, int fd)
{
    struct peer_connection *c = NEW(struct peer_connection);
    c->peers = peers;
    c->heard_ms = *peers->loop->now_ms;
    c->wire.max_frame_bytes = MAX_HANDSHAKE_FRAME_BYTES;
    c->wire.received = on_frame;
    wire_open(&c->wire, peers->loop, fd);
    LIST_INSERT_HEAD(&peers->connections, c, entry);
    return c;
}

static void connection_free(struct peer_connection *c)
{
    if (c->seed)
        c->seed->dialled[c->lane] = NULL;
    LIST_REMOVE(c, entry);
    wire_close(&c->wire);
    protobuf_free(c->member);
    writer_free(&c->hellos);
    free(c);
}

static void on_accept(void *context, const struct accepted *accepted)
{
    struct peer_connection *c = connection_new(context, accepted->fd);
    snprintf(c->address, sizeof c->address, "%s", accepted->peer);
}

static void dial(struct seed *seed, enum peer_lane lane)
{
    int fd = socket_dial(&seed->resolved);
    if (fd < 0)
        return;
    struct peer_connection *c = seed->dialled[lane] = connection_new(seed->peers, fd);
    c->seed = seed;
    c->lane = lane;
    snprintf(c->address, sizeof c->address, "%s:%u", seed->address->host, seed->address->port);
    send_hello(c);
}

static void dial_if_unconnected(struct seed *seed)
{
    const struct peers *peers = seed->peers;
    uint64_t uid = seed->member ? seed->member->uid : 0;
    for (enum peer_lane lane = 0; lane < PEER_LANES; lane++) {
        bool is_our_call = lane == PEER_CONTROL || uid == 0 || peers->uid < uid;
        if (seed->resolved.len && is_our_call && uid != peers->uid && !seed->dialled[lane] &&
            !find(peers, uid, lane))
            dial(seed, lane);
    }
}

static void run_lookup(struct job *job)
{
    struct seed *seed = CONTAINER_OF(job, struct seed, lookup);
    seed->problem = address_resolve(seed->address, &seed->looked_up);
}

static void end_lookup(struct job *job)
{
    struct seed *seed = CONTAINER_OF(job, struct seed, lookup);
    seed->resolving = false;
    if (seed->problem)
        complain(seed->peers, seed->address->host, seed->problem);
    else
        seed->resolved = seed->looked_up;
}

/* A name is looked up again while nobody answers, since the node may have moved. */
static void resolve_if_unconnected(struct seed *seed, uint64_t now_ms)
{
    const struct peers *peers = seed->peers;
    uint64_t uid = seed->member ? seed->member->uid : 0;
    if (seed->resolving || uid == peers->uid || find(peers, uid, PEER_CONTROL) ||
        (seed->resolved_ms && now_ms < seed->resolved_ms + RESOLVE_INTERVAL_MS))
        return;
    seed->resolving = true;
    seed->resolved_ms = now_ms;
    seed->lookup = (struct job){.run = run_lookup, .done = end_lookup};
    worker_submit(peers->resolver, &seed->lookup);
}

struct peers *peers_new(struct loop *loop, const struct settings *settings, uint64_t uid,
                        int wake_fd, struct peer_handlers handlers)
{
    struct peers *peers = NEW(struct peers);
    *peers = (struct peers){.loop = loop, .settings = settings, .uid = uid, .handlers = handlers};
    if (settings->seeds.count == 0)
        return peers;
    peers->listener = listener_new(loop, &settings->peer_listen, "peer-listen", on_accept, peers);
    peers->resolver = worker_new("resolver", wake_fd);
    for (size_t i = 0; i < settings->seeds.count; i++)
        arrput(peers->seeds, ((struct seed){.address = &settings->seeds.items[i], .peers = peers}));
    return peers;
}

void peers_hang_up(struct peers *peers)
{
    listener_free(peers->listener);
    while (!LIST_EMPTY(&peers->connections))
        connection_free(LIST_FIRST(&peers->connections));
}

void peers_free(struct peers *peers)
{
    if (peers->resolver)
        worker_free(peers->resolver);
    ARRAY_FOREACH (seed, peers->seeds)
        protobuf_free(seed->member);
    arrfree(peers->seeds);
    free(peers);
}

void peers_tick(struct peers *peers, uint64_t now_ms)
{
    struct peer_connection *c;
    LIST_FOREACH (c, &peers->connections, entry) {
        if (c->wire.heard && c->stage == ESTABLISHED)
            c->heard_ms = now_ms;
        c->wire.heard = false;
        /* A bulk connection may well be quiet, so it shares the fate of its twin. */
        if (now_ms < c->heard_ms + SILENCE_MS || (c->stage == ESTABLISHED && c->lane == PEER_BULK))
            continue;
        struct peer_connection *twin =
            c->stage == ESTABLISHED ? find(peers, c->member->uid, PEER_BULK) : NULL;
        if (twin)
            end(twin);
        end(c);
    }
    if (peers->resolver)
        worker_collect(peers->resolver);
    ARRAY_FOREACH (seed, peers->seeds) {
        resolve_if_unconnected(seed, now_ms);
        dial_if_unconnected(seed);
    }
}

void peers_reap(struct peers *peers)
{
    for (struct peer_connection *c = LIST_FIRST(&peers->connections), *next; c; c = next) {
        next = LIST_NEXT(c, entry);
        if (!c->wire.broken)
            continue;
        if (c->seed && c->stage == AWAITING_PROOF)
            complain(peers, c->address, "it hung up on our proof; is the secret the same?");
        end(c);
        connection_free(c);
    }
}

void peers_send(struct peers *peers, uint64_t uid, enum peer_lane lane,
                const Pb__Envelope *envelope, const struct span *payload, size_t payload_count)
{
    struct peer_connection *c = find(peers, uid, lane);
    if (c)
        wire_send(&c->wire, envelope, payload, payload_count);
}

void peers_flush(struct peers *peers)
{
    struct peer_connection *c;
    LIST_FOREACH (c, &peers->connections, entry)
        wire_flush(&c->wire);
}

size_t peers_backlog(const struct peers *peers, uint64_t uid)
{
    const struct peer_connection *c = find(peers, uid, PEER_BULK);
    return c ? c->wire.queued_bytes : SIZE_MAX;
}

const Pb__Member *peers_member_at(const struct peers *peers, size_t seed)
{
    return peers->seeds[seed].member;
}
