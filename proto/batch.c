#include "proto/batch.h"

void command_header_store(uint8_t *to, const struct command_header *header)
{
    to = store_be32(store_be8(store_be8(to, MACHINE_VERSION), header->kind), header->node);
    to = store_be64(store_be64(to, header->epoch), header->number);
    store_be64(store_be64(to, header->next_event), header->newest_queue);
}

struct command_header command_header_read(struct reader *r)
{
    struct command_header header;
    header.version = read_u8(r);
    header.kind = read_u8(r);
    header.node = read_u32(r);
    header.epoch = read_u64(r);
    header.number = read_u64(r);
    header.next_event = read_u64(r);
    header.newest_queue = read_u64(r);
    return header;
}

void op_store(uint8_t *to, const struct op *op)
{
    to = store_be64(store_be8(store_be8(to, op->type), op->flags), op->subject);
    to = store_be64(store_be64(store_be64(to, op->first), op->second), op->third);
    bytes_store(store_be32(to, (uint32_t)op->targets.len), op->targets);
}

void op_write(struct writer *w, const struct op *op)
{
    op_store(writer_extend(w, OP_SIZE + op->targets.len), op);
}

struct op op_read(struct reader *r)
{
    struct op op;
    op.type = read_u8(r);
    op.flags = read_u8(r);
    op.subject = read_u64(r);
    op.first = read_u64(r);
    op.second = read_u64(r);
    op.third = read_u64(r);
    op.targets = read_long_string(r);
    return op;
}

size_t publish_max_size(const struct message *message, size_t target_count)
{
    enum { MAX_FIXED_PART = 96 };
    return MAX_FIXED_PART + 8 * target_count + message_size(message);
}

uint8_t *publish_write(struct writer *w, const struct publish_traits *traits,
                       const struct message *message, size_t target_count)
{
    size_t size = message_size(message), targets_size = 8 * target_count;
    writer_reserve(w, publish_max_size(message, target_count));

    uint8_t *to = store_be8(w->data + w->len, OP_PUBLISH);
    to = store_be8(store_be8(to, traits->flags), traits->priority);
    if (traits->flags & PUBLISH_TTL)
        to = store_be64(to, traits->ttl_ms);
    if (traits->flags & PUBLISH_DELAY)
        to = store_be64(to, traits->delay_ms);
    if (traits->flags & PUBLISH_DEDUP)
        to = store_be64(store_be64(to, traits->dedup_digest[0]), traits->dedup_digest[1]);
    if (traits->flags & PUBLISH_LETTER)
        to = store_be64(store_be32(to, traits->letter_shard), traits->letter_number);
    if (traits->flags & PUBLISH_RESTORED) {
        to = store_be64(store_be64(to, traits->past.expires_ms), traits->past.due_ms);
        to = store_be8(store_be32(to, traits->past.returns), traits->past.death);
    }
    to = store_be32(to, (uint32_t)message->body.len);
    uint8_t *targets = store_be32(to, (uint32_t)targets_size);
    to = store_be32(targets + targets_size, (uint32_t)size);
    message_store(to, message);
    w->len = (size_t)(to - w->data) + size;
    return targets;
}

void publish_read(struct reader *r, struct publish *out)
{
    struct publish_traits *traits = &out->traits;
    read_u8(r);
    traits->flags = read_u8(r);
    traits->priority = read_u8(r);
    if (traits->flags & PUBLISH_TTL)
        traits->ttl_ms = read_u64(r);
    traits->delay_ms = traits->flags & PUBLISH_DELAY ? read_u64(r) : 0;
    if (traits->flags & PUBLISH_DEDUP) {
        traits->dedup_digest[0] = read_u64(r);
        traits->dedup_digest[1] = read_u64(r);
    }
    if (traits->flags & PUBLISH_LETTER) {
        traits->letter_shard = read_u32(r);
        traits->letter_number = read_u64(r);
    }
    if (traits->flags & PUBLISH_RESTORED) {
        traits->past.expires_ms = read_u64(r);
        traits->past.due_ms = read_u64(r);
        traits->past.returns = read_u32(r);
        traits->past.death = read_u8(r);
    }
    out->body_size = read_u32(r);
    out->targets = read_long_string(r);
    out->message = read_long_string(r);
}

void delivery_write(struct writer *w, const struct delivery *delivery)
{
    write_u64(w, delivery->consumer);
    write_u64(w, delivery->number);
    write_u32(w, delivery->returns);
    write_u64(w, delivery->offset);
    write_long_string(w, delivery->message);
}

struct delivery delivery_read(struct reader *r)
{
    struct delivery delivery;
    delivery.consumer = read_u64(r);
    delivery.number = read_u64(r);
    delivery.returns = read_u32(r);
    delivery.offset = read_u64(r);
    delivery.message = read_long_string(r);
    return delivery;
}
