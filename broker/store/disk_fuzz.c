/* What is read from a disk: the log's frames and records, and pages. */
#include "broker/store/log_frame.h"
#include "proto/fuzz_testkit.h"
#include "proto/page.h"
#include "proto/soundness.h"

enum { SALT = 7 };

static void check_log_bytes(struct bytes input)
{
    struct log_frame frame;
    if (!log_frame_parse(input, SALT, &frame))
        return;
    struct writer copy = {};
    log_frame_store(writer_extend(&copy, LOG_FRAME_HEADER_SIZE), SALT, &frame);
    struct reader r = {.rest = bytes_from(input, LOG_FRAME_HEADER_SIZE)};
    uint64_t seed = log_frame_seed(SALT, &frame);
    for (struct log_record record; log_record_read(&r, seed, &record);)
        log_record_write(&copy, seed, &record);
    INVARIANT(bytes_has_prefix(input, writer_bytes(&copy)));
    writer_free(&copy);
}

static bool reads_back(struct bytes stored, uint64_t seed)
{
    return log_record_read(&(struct reader){.rest = stored}, seed, &(struct log_record){});
}

/* Mutation cannot find checksums, so here the input chooses a record and the damage to it. */
static void check_damaged_record(struct bytes input)
{
    struct reader r = {.rest = input};
    uint32_t damage = read_u32(&r);
    uint64_t seed = read_u64(&r);
    struct log_record record = {.type = read_u8(&r)}, back;
    record.index = read_u64(&r);
    record.payload = r.rest;
    struct writer w = {};
    log_record_write(&w, seed, &record);
    struct bytes stored = bytes_copy(writer_bytes(&w)); /* With no slack to hide an overrun. */
    writer_free(&w);

    INVARIANT(stored.len > record.payload.len);
    INVARIANT(log_record_read(&(struct reader){.rest = stored}, seed, &back));
    INVARIANT(back.type == record.type && back.index == record.index &&
              bytes_equal(back.payload, record.payload));
    INVARIANT(!reads_back(stored, seed + 1));
    INVARIANT(!reads_back(bytes_slice(stored, 0, damage % stored.len), seed));
    ((uint8_t *)stored.ptr)[damage / 8 % stored.len] ^= 1U << damage % 8;
    INVARIANT(!reads_back(stored, seed));
    bytes_free(stored);
}

static void check_page(struct bytes input)
{
    struct reader r = {.rest = input};
    uint64_t last = read_u64(&r);
    struct bytes page = r.rest;
    bool sound = page_is_sound(page, last);
    struct writer copy = {};
    size_t count = 0;
    for (struct page_item item; page_next(&r, &item); count++) {
        page_write(&copy, item);
        if (!sound)
            continue;
        INVARIANT(item.offset / BLOCK_SLOTS == last / BLOCK_SLOTS);
        struct message message = message_load(item.message);
        INVARIANT(message_size(&message) == item.message.len);
        properties_load(message.properties);
    }
    INVARIANT(bytes_has_prefix(page, writer_bytes(&copy)));
    INVARIANT(!sound || (copy.len == page.len && count > 0 && count <= BLOCK_SLOTS));
    writer_free(&copy);
}

static void fuzz(struct bytes input)
{
    check_log_bytes(input);
    check_damaged_record(input);
    check_page(input);
}

static void make_seeds(struct seeds *seeds)
{
    struct writer w = {}, message = {};
    write_sample_message(&message);
    struct log_frame frame = {.sequence = 2, .generation = 1, .size = DISK_BLOCK_BYTES};
    log_frame_store(writer_extend(&w, LOG_FRAME_HEADER_SIZE), SALT, &frame);
    for (enum log_record_type type = LOG_ENTRY; type <= LOG_VOTE; type++)
        log_record_write(&w, log_frame_seed(SALT, &frame),
                         &(struct log_record){.type = type, .payload = writer_bytes(&message)});
    seeds_add(seeds, &w);

    write_u64(&w, BLOCK_SLOTS + 3);
    page_write(&w, (struct page_item){BLOCK_SLOTS, writer_bytes(&message)});
    page_write(&w, (struct page_item){BLOCK_SLOTS + 2, writer_bytes(&message)});
    seeds_add(seeds, &w);
    writer_free(&message);
}
