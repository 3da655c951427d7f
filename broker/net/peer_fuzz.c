/* What a peer sends: frames through a real socket, their envelopes, and the payloads of those.
 * The first byte of the input says in what pieces the rest arrives. */
#include "broker/cluster/vetting.h"
#include "broker/net/peers.h"
#include "broker/net/wire.h"
#include "proto/batch.h"
#include "proto/chunk.h"
#include "proto/containers.h"
#include "proto/fuzz_testkit.h"
#include "proto/page.h"
#include "proto/protobuf.h"
#include "raft/raft.h"

#include <unistd.h>

enum { SENDER = 2, MAX_FRAME_BYTES = 64 * KIB };

struct receiver {
    struct wire wire;
    struct reader expected; /* The frames that have yet to come. */
};

static void check_deliveries(struct bytes deliveries)
{
    struct writer copy = {};
    for (struct reader r = {.rest = deliveries}; r.rest.len > 0;) {
        struct delivery delivery = delivery_read(&r);
        properties_load(message_load(delivery.message).properties);
        delivery_write(&copy, &delivery);
    }
    require_written(&copy, deliveries);
}

static void check_chunk(struct bytes chunk)
{
    struct writer copy = {};
    for (struct reader r = {.rest = chunk}; r.rest.len > 0;) {
        struct chunk_item item = chunk_read(&r);
        INVARIANT(item.key.len >= LANE_KEY_SIZE && item.key.len <= RECORD_KEY_SIZE);
        INVARIANT(item.kind != CHUNK_PAGE ||
                  load_be64(item.value.ptr) <= load_be64(item.key.ptr + 8));
        chunk_write(&copy, item);
    }
    require_written(&copy, chunk);
}

static void check_entries(const Pb__RaftMessage *message, struct bytes payload)
{
    struct reader r = {.rest = payload};
    for (size_t i = 0; i < message->n_entries; i++) {
        struct bytes entry = read_bytes(&r, message->entries[i]->size);
        if (message->entries[i]->kind == RAFT_CONFIG)
            protobuf_free(protobuf_unpack(&pb__raft_config__descriptor, entry));
        INVARIANT(message->entries[i]->kind != RAFT_COMMAND || entry.len >= COMMAND_HEADER_SIZE);
    }
    INVARIANT(!r.failed && r.rest.len == 0);
}

/* Batches go on to machine_fuzz.c. */
static void on_frame(struct wire *wire, const Pb__Envelope *envelope, struct span payload)
{
    struct reader *expected = &CONTAINER_OF(wire, struct receiver, wire)->expected;
    size_t envelope_size = read_u32(expected), payload_size = read_u32(expected);
    read_bytes(expected, envelope_size);
    INVARIANT(bytes_equal(read_bytes(expected, payload_size), payload.bytes) && !expected->failed);

    protobuf_free(protobuf_clone(&envelope->base));
    if (!vet_envelope(envelope, payload.bytes, SENDER))
        return;
    if (envelope->body_case == PB__ENVELOPE__BODY_FEED)
        check_deliveries(payload.bytes);
    else if (envelope->body_case == PB__ENVELOPE__BODY_SNAPSHOT_CHUNK)
        check_chunk(payload.bytes);
    else if (envelope->body_case == PB__ENVELOPE__BODY_RAFT)
        check_entries(envelope->raft, payload.bytes);
}

static void fuzz(struct bytes input)
{
    static struct loop *loop;
    static uint64_t now_ms, wall_ms;
    if (!loop)
        loop = loop_new(&now_ms, &wall_ms);

    struct reader r = {.rest = input};
    size_t piece_len = 1 + read_u8(&r) + input.len / 16;
    struct receiver receiver = {{.max_frame_bytes = MAX_FRAME_BYTES, .received = on_frame}, r};
    int ends[2];
    INVARIANT(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    wire_open(&receiver.wire, loop, ends[0]);
    while (r.rest.len > 0 && !receiver.wire.broken) {
        struct bytes piece = read_bytes(&r, MIN(piece_len, r.rest.len));
        INVARIANT(write(ends[1], piece.ptr, piece.len) == (ssize_t)piece.len);
        loop_wait(loop, 0);
    }
    /* No whole frame may have been kept back. */
    size_t size = read_u32(&receiver.expected);
    read_bytes(&receiver.expected, size + read_u32(&receiver.expected));
    INVARIANT(receiver.wire.broken || receiver.expected.failed);
    wire_close(&receiver.wire);
    close(ends[1]);
}

/* Empties `payload`. */
static void seed_frame(struct seeds *seeds, const Pb__Envelope *envelope, struct writer *payload)
{
    INVARIANT(vet_envelope(envelope, writer_bytes(payload), SENDER));
    struct wire wire = {};
    write_u8(&wire.tail, 0);
    wire_send(&wire, envelope, &(struct span){.bytes = writer_bytes(payload)}, 1);
    seeds_add(seeds, &wire.tail);
    writer_free(payload);
}

static void seed_raft(struct seeds *seeds, Pb__RaftConfig *config)
{
    struct writer payload = {};
    Pb__RaftEntry command = PB__RAFT_ENTRY__INIT, change = PB__RAFT_ENTRY__INIT;
    command_header_store(writer_extend(&payload, COMMAND_HEADER_SIZE),
                         &(struct command_header){.kind = COMMAND_MACHINE});
    write_protobuf(&payload, &config->base);
    command.size = COMMAND_HEADER_SIZE;
    change.kind = RAFT_CONFIG;
    change.size = payload.len - command.size;
    Pb__RaftMessage message = PB__RAFT_MESSAGE__INIT;
    message.type = RAFT_APPEND;
    message.entries = (Pb__RaftEntry *[]){&command, &change};
    message.n_entries = 2;
    seed_frame(seeds, ENVELOPE(1, RAFT, raft, &message), &payload);
}

static void seed_chunk(struct seeds *seeds, Pb__RaftConfig *config, struct bytes message)
{
    static const uint8_t zeros[RECORD_KEY_SIZE];
    struct writer payload = {}, page = {};
    page_write(&page, (struct page_item){0, message});
    chunk_write(&payload, (struct chunk_item){CHUNK_RECORD, {zeros, RECORD_KEY_SIZE}, {}});
    chunk_write(&payload,
                (struct chunk_item){CHUNK_PAGE, {zeros, LANE_KEY_SIZE}, writer_bytes(&page)});
    Pb__Applied applied = PB__APPLIED__INIT;
    Pb__SnapshotChunk chunk = PB__SNAPSHOT_CHUNK__INIT;
    applied.config = config;
    chunk.applied = &applied;
    seed_frame(seeds, ENVELOPE(1, SNAPSHOT_CHUNK, snapshot_chunk, &chunk), &payload);
    writer_free(&page);
}

static void make_seeds(struct seeds *seeds)
{
    struct writer payload = {}, message = {};
    write_sample_message(&message);
    Pb__RaftConfig config = PB__RAFT_CONFIG__INIT;
    config.voters = (uint32_t[]){1, 2, 3};
    config.n_voters = 3;
    seed_raft(seeds, &config);
    seed_chunk(seeds, &config, writer_bytes(&message));

    Pb__Feed feed = PB__FEED__INIT;
    delivery_write(&payload, &(struct delivery){.message = writer_bytes(&message)});
    seed_frame(seeds, ENVELOPE(1, FEED, feed, &feed), &payload);
    Pb__DirectReply reply = PB__DIRECT_REPLY__INIT;
    seed_frame(seeds, ENVELOPE(0, DIRECT_REPLY, direct_reply, &reply), &message);
    command_header_store(writer_extend(&payload, COMMAND_HEADER_SIZE),
                         &(struct command_header){.kind = COMMAND_BATCH, .node = SENDER});
    op_write(&payload, &(struct op){.type = OP_COUNT});
    seed_frame(seeds, ENVELOPE(1, BATCH, batch, true), &payload);
}
