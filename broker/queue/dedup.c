#include "broker/queue/dedup.h"

enum { RUN_ENTRIES = 1024, WORDS_PER_ENTRY = 3 };

struct dedup_entry {
    uint64_t digest[2];
    uint64_t time_ms;
    UT_hash_handle hh;
};

static void drop_oldest(struct dedup *d)
{
    struct dedup_entry *oldest = d->entries;
    HASH_DEL(d->entries, oldest);
    free(oldest);
    d->first++;
}

void dedup_free(struct dedup *d)
{
    dedup_expire(d, UINT64_MAX);
}

void dedup_expire(struct dedup *d, uint64_t time_ms)
{
    while (d->entries && d->entries->time_ms <= time_ms)
        drop_oldest(d);
}

bool dedup_contains(const struct dedup *d, const uint64_t digest[2])
{
    struct dedup_entry *found;
    HASH_FIND(hh, d->entries, digest, sizeof found->digest, found);
    return found != nullptr;
}

void dedup_add(struct dedup *d, const uint64_t digest[2], uint64_t time_ms, uint64_t max_entries)
{
    struct dedup_entry *entry = NEW(struct dedup_entry);
    *entry = (struct dedup_entry){.digest = {digest[0], digest[1]}, .time_ms = time_ms};
    HASH_ADD(hh, d->entries, digest, sizeof entry->digest, entry);
    if (HASH_COUNT(d->entries) > max_entries)
        drop_oldest(d);
}

static uint64_t runs_before(uint64_t end)
{
    return roundup(end, RUN_ENTRIES) / RUN_ENTRIES;
}

void dedup_save(struct dedup *d, struct checkpoint *cp, struct keyspace space,
                struct record_key key)
{
    uint64_t end = d->first + HASH_COUNT(d->entries);
    uint64_t dead_runs = MIN(d->first / RUN_ENTRIES, runs_before(d->saved_end));
    for (key.part = d->saved_first / RUN_ENTRIES; key.part < dead_runs; key.part++)
        checkpoint_delete(cp, space, key);

    if (end > d->saved_end && d->entries) {
        uint64_t from = MAX(d->first, d->saved_end / RUN_ENTRIES * RUN_ENTRIES);
        struct dedup_entry *entry = ELMT_FROM_HH(d->entries->hh.tbl, d->entries->hh.tbl->tail);
        for (uint64_t number = end - 1; number > from; number--)
            entry = entry->hh.prev;
        while (entry) {
            uint64_t words[RUN_ENTRIES * WORDS_PER_ENTRY];
            Pb__DedupRun run = PB__DEDUP_RUN__INIT;
            run.first = from;
            run.entries = words;
            key.part = from / RUN_ENTRIES;
            for (; entry && from / RUN_ENTRIES == key.part; entry = entry->hh.next, from++) {
                words[run.n_entries++] = entry->digest[0];
                words[run.n_entries++] = entry->digest[1];
                words[run.n_entries++] = entry->time_ms;
            }
            checkpoint_put(cp, space, key, &run.base);
        }
    }
    d->saved_first = d->first;
    d->saved_end = end;
}

void dedup_list_records(const struct dedup *d, struct record_key key, struct record_key **keys)
{
    for (key.part = d->saved_first / RUN_ENTRIES; key.part < runs_before(d->saved_end); key.part++)
        arrput(*keys, key);
}

void dedup_load(struct dedup *d, struct bytes run)
{
    Pb__DedupRun *record = protobuf_unpack(&pb__dedup_run__descriptor, run);
    for (size_t i = 0; i < record->n_entries / WORDS_PER_ENTRY; i++) {
        const uint64_t *words = &record->entries[i * WORDS_PER_ENTRY];
        if (record->first + i >= d->first)
            dedup_add(d, words, words[2], UINT64_MAX);
    }
    d->saved_end = d->first + HASH_COUNT(d->entries);
    protobuf_free(record);
}
