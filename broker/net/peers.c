/* Either node of a pair may dial. If both do at once, the call of the lower uid is kept.
 *
 * The handshake: the dialer says hello, and the acceptor says hello. That gives them a key, if they
 * have the same secret. Unless they are the two ends of one loopback connection, they start TLS
 * with it. Then the dialer and last the acceptor prove that they have the key. */
#include "broker/logger.h"
#include "broker/net/peers_internal.h"
#include "broker/settings_values.h"
#include "proto/protobuf.h"

#include <openssl/ssl.h>
#include <unistd.h>
#include <xxhash.h>

enum {
    PROTOCOL_VERSION = 2,
    MAX_HANDSHAKE_FRAME_BYTES = KIB,
    /* Calls and hellos from one host in a tick. Each costs us time, and may be a guess. */
    ALLOWANCE = 32,
    SILENCE_MS = 3000,  /* On a control connection, or in a handshake. */
    CROSSING_MS = 1000, /* Calls that are this close have crossed. */
};

struct peer_connection *peers_find(const struct peers *peers, uint64_t uid, enum peer_lane lane)
{
    struct peer_connection *c;
    LIST_FOREACH (c, &peers->connections, entry)
        if (c->stage == ESTABLISHED && c->lane == lane && c->hello->member->uid == uid)
            return c;
    return nullptr;
}

void peers_complain(struct peers *peers, const char *address, const char *problem)
{
    if (log_is_due(&peers->complained_ms, *peers->loop->now_ms))
        log_warn("no connection with the peer at %s: %s", address, problem);
}

static void refuse(struct peer_connection *c, const char *problem)
{
    peers_complain(c->peers, c->address, problem);
    target_report(c, 0, problem);
    c->stage = FINISHED;
    c->wire.broken = true;
}

static void send_hello(struct peer_connection *c)
{
    socket_name_path(c->wire.fd, c->we_dialled, &c->path);
    Pb__Member self = PB__MEMBER__INIT;
    self.name = (char *)c->peers->settings->name;
    self.uid = c->peers->uid;
    Pb__Hello hello = PB__HELLO__INIT;
    hello.protocol = PROTOCOL_VERSION;
    hello.member = &self;
    hello.boot = c->peers->boot;
    hello.share = pb_of_bytes(peer_keys_begin(&c->keys, c->peers->settings->secret, c->we_dialled));
    hello.path = pb_of_bytes(writer_bytes(&c->path));
    hello.bulk = c->lane == PEER_BULK;
    write_protobuf(&c->own_hello, &hello.base);
    wire_send(&c->wire, ENVELOPE(0, HELLO, hello, &hello), nullptr, 0);
}

static void send_proof(struct peer_connection *c)
{
    uint8_t proof[PEER_PROOF_BYTES];
    peer_keys_make_proof(&c->keys, c->we_dialled, proof);
    wire_send(&c->wire, ENVELOPE(0, PROOF, proof, pb_of_bytes((struct bytes){proof, sizeof proof})),
              nullptr, 0);
}

static bool agree_on_key(struct peer_connection *c)
{
    struct writer theirs = {};
    write_protobuf(&theirs, &c->hello->base);
    struct bytes hellos[2];
    hellos[!c->we_dialled] = writer_bytes(&c->own_hello);
    hellos[c->we_dialled] = writer_bytes(&theirs);
    bool agreed = peer_keys_finish(&c->keys, bytes_of_pb(c->hello->share), hellos);
    writer_free(&theirs);
    return agreed;
}

static bool spend(uint8_t *allowance)
{
    if (*allowance == 0)
        return false;
    --*allowance;
    return true;
}

static void take_hello(struct peer_connection *c, const Pb__Hello *hello)
{
    if (!c->we_dialled && !spend(c->allowance)) {
        refuse(c, "that host calls too often");
        return;
    }
    if (hello->protocol != PROTOCOL_VERSION || !hello->member || hello->member->uid == 0) {
        refuse(c, "it speaks another version of the peer protocol");
        return;
    }
    uint64_t uid = hello->member->uid;
    const struct peer_connection *earlier = peers_find(c->peers, uid, c->lane);
    /* We only wanted to know who is there. */
    if (c->we_dialled &&
        (uid == c->peers->uid || (earlier && earlier->hello->boot == hello->boot))) {
        target_report(c, uid, nullptr);
        c->stage = FINISHED;
        c->wire.broken = true;
        return;
    }
    c->hello = protobuf_clone(&hello->base);
    c->stage = AWAITING_PROOF;
    if (!c->we_dialled) {
        c->lane = hello->bulk ? PEER_BULK : PEER_CONTROL;
        send_hello(c);
    }
    if (!agree_on_key(c)) {
        refuse(c, "it does not follow the peer protocol");
        return;
    }
    if (c->path.len == 0 || !bytes_equal(writer_bytes(&c->path), bytes_of_pb(hello->path)))
        wire_encrypt(&c->wire, peer_keys_new_session(&c->keys, c->peers->tls));
    if (c->we_dialled)
        send_proof(c);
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
        log_warn("lost the connection to %s", c->hello->member->name);
    handlers->lost(handlers->context, c->hello->member->uid, c->lane);
}

static bool loses_to(const struct peer_connection *c, const struct peer_connection *earlier)
{
    bool crossed = earlier->we_dialled != c->we_dialled && earlier->hello->boot == c->hello->boot &&
                   c->opened_ms < earlier->opened_ms + CROSSING_MS;
    return crossed && earlier->we_dialled == (c->peers->uid < c->hello->member->uid);
}

static void take_proof(struct peer_connection *c, struct bytes proof)
{
    struct peers *peers = c->peers;
    uint8_t expected[PEER_PROOF_BYTES];
    peer_keys_make_proof(&c->keys, !c->we_dialled, expected);
    if (proof.len != sizeof expected || CRYPTO_memcmp(proof.ptr, expected, sizeof expected) != 0) {
        refuse(c, "it does not know the cluster's secret");
        return;
    }
    uint64_t uid = c->hello->member->uid;
    target_report(c, uid, nullptr);
    if (!c->we_dialled)
        send_proof(c);
    struct peer_connection *earlier = peers_find(peers, uid, c->lane);
    if (earlier && loses_to(c, earlier)) {
        c->stage = FINISHED;
        c->wire.broken = c->we_dialled; /* Otherwise our proof has yet to leave. */
        return;
    }
    if (earlier)
        end(earlier);
    if (!peers->local_host[0])
        socket_local_host(c->wire.fd, peers->local_host, sizeof peers->local_host);
    c->stage = ESTABLISHED;
    c->wire.max_frame_bytes = SIZE_MAX;
    if (c->lane == PEER_CONTROL)
        log_info("connected to %s %s", c->hello->member->name,
                 c->wire.tls ? "over TLS" : "on loopback");
    peers->handlers.connected(peers->handlers.context, uid, c->lane);
}

static void on_frame(struct wire *wire, const Pb__Envelope *envelope, struct span payload)
{
    struct peer_connection *c = CONTAINER_OF(wire, struct peer_connection, wire);
    const struct peer_handlers *handlers = &c->peers->handlers;
    if (c->stage == ESTABLISHED)
        handlers->received(handlers->context, c->hello->member->uid, c->lane, envelope, payload);
    else if (c->stage == AWAITING_HELLO && envelope->body_case == PB__ENVELOPE__BODY_HELLO)
        take_hello(c, envelope->hello);
    else if (c->stage == AWAITING_PROOF && envelope->body_case == PB__ENVELOPE__BODY_PROOF)
        take_proof(c, bytes_of_pb(envelope->proof));
    else if (c->stage != FINISHED)
        refuse(c, "it does not follow the peer protocol");
}

static struct peer_connection *connection_new(struct peers *peers, int fd)
{
    struct peer_connection *c = NEW(struct peer_connection);
    c->peers = peers;
    c->opened_ms = c->heard_ms = *peers->loop->now_ms;
    c->wire.max_frame_bytes = MAX_HANDSHAKE_FRAME_BYTES;
    c->wire.received = on_frame;
    wire_open(&c->wire, peers->loop, fd);
    LIST_INSERT_HEAD(&peers->connections, c, entry);
    return c;
}

static void connection_free(struct peer_connection *c)
{
    target_report(c, 0, "no node answers there; is it the peer-listen address?");
    LIST_REMOVE(c, entry);
    wire_close(&c->wire);
    protobuf_free(c->hello);
    writer_free(&c->own_hello);
    writer_free(&c->path);
    OPENSSL_cleanse(&c->keys, sizeof c->keys);
    free(c);
}

static void on_accept(void *context, const struct accepted *accepted)
{
    struct peers *peers = context;
    size_t host_len = (size_t)(strrchr(accepted->peer, ':') - accepted->peer);
    uint8_t *allowance =
        &peers->allowances[XXH3_64bits_withSeed(accepted->peer, host_len, peers->boot) %
                           CALLER_GROUPS];
    if (!spend(allowance)) {
        peers_complain(peers, accepted->peer, "that host calls too often");
        close(accepted->fd);
        return;
    }
    struct peer_connection *c = connection_new(peers, accepted->fd);
    c->allowance = allowance;
    snprintf(c->address, sizeof c->address, "%s", accepted->peer);
}

void peers_dial(struct target *target, enum peer_lane lane)
{
    int fd = socket_dial(&target->resolved);
    if (fd < 0) {
        target->sighting = (struct peer_sighting){.problem = "it cannot be reached"};
        target->failures++;
        return;
    }
    struct peer_connection *c = target->dialled[lane] = connection_new(target->peers, fd);
    c->target = target;
    c->we_dialled = true;
    c->lane = lane;
    snprintf(c->address, sizeof c->address, "%s", address_format(&target->address).text);
    send_hello(c);
}

struct peers *peers_new(struct loop *loop, const struct settings *settings, uint64_t uid,
                        uint64_t boot, int wake_fd, struct peer_handlers handlers)
{
    struct peers *peers = NEW(struct peers);
    *peers = (struct peers){loop, settings, uid, boot, .handlers = handlers};
    peers->resolver = worker_new("resolver", wake_fd);
    if (!settings->secret[0])
        return peers;
    peers->tls = peer_keys_new_context();
    peers->listener = listener_new(loop, &settings->peer_listen, "peer-listen", on_accept, peers);
    memset(peers->allowances, ALLOWANCE, sizeof peers->allowances);
    return peers;
}

void peers_hang_up(struct peers *peers)
{
    peers->hung_up = true;
    listener_free(peers->listener);
    while (!LIST_EMPTY(&peers->connections))
        connection_free(LIST_FIRST(&peers->connections));
}

void peers_free(struct peers *peers)
{
    worker_free(peers->resolver);
    targets_free(peers);
    SSL_CTX_free(peers->tls);
    free(peers);
}

void peers_collect(struct peers *peers)
{
    worker_collect(peers->resolver);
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
            c->stage == ESTABLISHED ? peers_find(peers, c->hello->member->uid, PEER_BULK) : nullptr;
        if (twin)
            end(twin);
        end(c);
    }
    memset(peers->allowances, ALLOWANCE, sizeof peers->allowances);
    targets_tick(peers);
}

void peers_reap(struct peers *peers)
{
    for (struct peer_connection *c = LIST_FIRST(&peers->connections), *next; c; c = next) {
        next = LIST_NEXT(c, entry);
        if (!c->wire.broken)
            continue;
        if (c->we_dialled && c->stage == AWAITING_PROOF)
            refuse(c, "it hung up on our proof; is the secret the same?");
        else if (c->stage == AWAITING_PROOF && c->wire.tls && tls_has_ended(c->wire.tls))
            refuse(c, "it does not know the cluster's secret");
        end(c);
        connection_free(c);
    }
}

void peers_send(struct peers *peers, uint64_t uid, enum peer_lane lane,
                const Pb__Envelope *envelope, const struct span *payload, size_t payload_count)
{
    struct peer_connection *c = peers_find(peers, uid, lane);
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
    const struct peer_connection *c = peers_find(peers, uid, PEER_BULK);
    return c ? c->wire.queued_bytes : SIZE_MAX;
}

bool peers_is_receiving(const struct peers *peers, uint64_t uid)
{
    const struct peer_connection *c = peers_find(peers, uid, PEER_BULK);
    return c && c->wire.frame;
}

bool peers_is_connected(const struct peers *peers, uint64_t uid)
{
    return peers_find(peers, uid, PEER_CONTROL) && peers_find(peers, uid, PEER_BULK);
}

const char *peers_local_host(const struct peers *peers)
{
    return peers->local_host;
}
