#include "cluster-tests/simulator/damage.h"

#include "broker/store/store_internal.h"
#include "cluster-tests/simulator/census.h"
#include "cluster-tests/simulator/report.h"
#include "cluster-tests/simulator/system/database.h"

enum { CHECKSUM_BYTES = 8 };

static struct location locate(const struct host *host, const char *name)
{
    char path[64];
    snprintf(path, sizeof path, DATA_DIR "/%s", name);
    return disk_locate(&host->disk, nullptr, path);
}

static void note(enum tally kind, const char *what, const struct host *host, const char *name)
{
    trace("FAULT %s: %s %s", what, host->name, name);
    tally(kind);
}

static void remove_file(struct host *host, struct location at)
{
    note(TALLY_MISSING_FILES, "missing file", host, at.name);
    directory_set(&host->disk, at.directory, at.name, nullptr, false);
    inode_sync(&host->disk, at.directory);
}

/* Flips reach no further than `end`. */
static void harm_file(struct host *host, struct location at, size_t end)
{
    struct inode *file = at.inode;
    end = MIN(end, MIN(file->cached.len, file->durable.len));
    if (end > 0 && one_in(2)) {
        note(TALLY_FLIPS, "flipped bit", host, at.name);
        /* Frames start on a block, and most are short. */
        size_t offset = random_below(end);
        offset -= one_in(2) ? offset % (4 * KIB) / 64 * 64 : 0;
        uint8_t bit = 1 << random_below(8);
        file->cached.data[offset] ^= bit;
        file->durable.data[offset] ^= bit;
    } else if (file->cached.len > 0 && one_in(2)) {
        note(TALLY_TRUNCATIONS, "truncated file", host, at.name);
        file->cached.len = one_in(4) ? 0 : random_below(file->cached.len);
        file->durable.len = MIN(file->durable.len, file->cached.len);
    } else {
        remove_file(host, at);
    }
}

static void harm_log(struct host *host)
{
    struct inode *log = locate(host, "log").inode;
    if (!log || arrlen(log->names) == 0)
        return;
    const struct name *name =
        one_in(2) ? &arrlast(log->names) : &log->names[random_below(arrlenu(log->names))];
    /* Damage to the last write before a crash cannot be told from a torn write. */
    harm_file(host, disk_locate(&host->disk, log, name->text), name->inode->last_synced_write);
}

/* Another digit would name a later release's format, which is no damage. */
static void harm_format(struct host *host)
{
    if (locate(host, "FORMAT").inode)
        harm_file(host, locate(host, "FORMAT"), strlen("tercet "));
}

static struct marker marker_in(const struct record *record)
{
    return marker_at(&(struct cursor){.suffix = record->key, .value = record->value});
}

/* The marker of a page that is in a file, or else any record. */
static struct record *choose_record(const struct database *db, bool of_page)
{
    struct record *chosen = nullptr;
    uint64_t candidates = 0;
    for (struct record *r = version_seek(db->latest, (struct bytes){}, false); r;
         r = version_seek(db->latest, r->key, true))
        if ((!of_page || (r->key.ptr[0] == KEY_MARKER && marker_in(r).place.file)) &&
            one_in(++candidates))
            chosen = r;
    return chosen;
}

/* Another host has a damaged page of the same lane, and the third replica may be behind. */
static bool may_be_last_copy(const struct host *host, const struct record *page)
{
    struct bytes lane = bytes_slice(page->key, 0, page->key.len - sizeof(uint64_t));
    FOR_EACH_HOST (other, census.running & ~host_bit(host))
        if (database_has_damage(database_on(&other->disk), lane))
            return true;
    return false;
}

static void harm_record(struct host *host, struct database *db)
{
    struct record *record = choose_record(db, false);
    if (!record)
        return;
    note(TALLY_BAD_RECORDS, "bad record", host, (char[]){(char)record->key.ptr[0], 0});
    record->damaged = true;
    arrput(db->damaged, record);
}

/* The damage lasts for as long as its marker does. */
static void harm_page(struct host *host, struct database *db)
{
    struct record *record = choose_record(db, true);
    if (!record || may_be_last_copy(host, record))
        return;
    struct marker marker = marker_in(record);
    struct file_name name = file_name(marker.place.file, ".pages");
    struct inode *file = directory_find(locate(host, "pages").inode, name.text);
    note(TALLY_BAD_PAGES, "bad page", host, name.text);
    size_t offset = marker.place.offset + random_below(marker.size);
    file->durable.data[offset] = ++file->cached.data[offset];
    arrput(db->damaged, record);
}

static void harm_database(struct host *host)
{
    struct database *db = database_on(&host->disk);
    if (!host->process && arrlen(db->history) > 0 && !one_in(4)) {
        /* As when RocksDB's manifest is cut short. */
        note(TALLY_ROLLBACKS, "database set back", host, "");
        arrsetlen(db->history, arrlenu(db->history) + 1 - random_scale(1, arrlenu(db->history)));
        db->latest = arrpop(db->history);
    } else if (one_in(4)) {
        remove_file(host, locate(host, one_in(2) ? "db" : "db/CURRENT"));
    } else {
        harm_record(host, db);
    }
}

/* Without its list of members a node cannot know that there are other copies, and stops. */
static bool knows_other_copies(const struct host *host)
{
    const struct inode *members = locate(host, "MEMBERS").inode;
    return database_on(&host->disk) && census_lists(host) && members &&
           members->durable.len > CHECKSUM_BYTES && arrlen(host->disk.journal) == 0;
}

void damage_inflict(struct host *host)
{
    if (host->is_repairing || !knows_other_copies(host) || !census_allow_loss(host))
        return;
    host->is_damaged = true;
    (one_in(8) ? harm_format : one_in(host->process ? 2 : 3) ? harm_log : harm_database)(host);
}

void damage_pages(struct host *host)
{
    if (!knows_other_copies(host) || !census_allow_bad_pages())
        return;
    for (uint64_t count = random_scale(1, 16); count > 0; count--)
        harm_page(host, database_on(&host->disk));
}
