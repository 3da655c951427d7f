#include "cluster-tests/simulator/system/database.h"

#include "cluster-tests/simulator/report.h"

struct version {
    struct record *record;
    uint64_t rank;
    const struct version *left, *right;
};

struct halves {
    const struct version *below, *rest;
};

struct database *database_on(const struct disk *disk)
{
    const struct inode *file = disk_locate(disk, nullptr, DATA_DIR "/db/CURRENT").inode;
    return file ? file->database : nullptr;
}

bool database_has_damage(const struct database *db, struct bytes prefix)
{
    for (size_t i = 0; db && i < arrlenu(db->damaged); i++) {
        const struct record *record = db->damaged[i];
        const struct version *flushed = arrlen(db->earlier) > 0 ? db->earlier[0] : nullptr;
        if (bytes_has_prefix(record->key, prefix) &&
            (version_seek(db->latest, record->key, false) == record ||
             version_seek(flushed, record->key, false) == record))
            return true;
    }
    return false;
}

void database_crash(struct database *db)
{
    size_t kept = random_below(arrlenu(db->earlier) + 1);
    if (kept < arrlenu(db->earlier)) {
        db->latest = db->earlier[kept];
        tally(TALLY_LOST_BATCHES);
    }
    ARRAY_CLEAR(db->earlier);
}

static int compare(struct bytes a, struct bytes b)
{
    int order = a.len && b.len ? memcmp(a.ptr, b.ptr, MIN(a.len, b.len)) : 0;
    return order ? order : (a.len > b.len) - (a.len < b.len);
}

static const struct version *with_children(const struct version *v, const struct version *left,
                                           const struct version *right)
{
    if (left == v->left && right == v->right)
        return v;
    struct version *copy = NEW(struct version);
    *copy = (struct version){v->record, v->rank, left, right};
    return copy;
}

static struct halves split(const struct version *v, struct bytes key)
{
    if (!v)
        return (struct halves){};
    if (compare(v->record->key, key) < 0) {
        struct halves right = split(v->right, key);
        return (struct halves){with_children(v, v->left, right.below), right.rest};
    }
    struct halves left = split(v->left, key);
    return (struct halves){left.below, with_children(v, left.rest, v->right)};
}

static const struct version *join(const struct version *low, const struct version *high)
{
    if (!low || !high)
        return low ? low : high;
    return low->rank > high->rank ? with_children(low, low->left, join(low->right, high))
                                  : with_children(high, join(low, high->left), high->right);
}

/* A key's rank is its hash, so the way down to a rank ends at that key if it is there. */
static const struct version *insert(const struct version *v, struct record *record, uint64_t rank)
{
    if (v && v->rank > rank)
        return compare(record->key, v->record->key) < 0
                   ? with_children(v, insert(v->left, record, rank), v->right)
                   : with_children(v, v->left, insert(v->right, record, rank));
    struct halves children =
        v && v->rank == rank ? (struct halves){v->left, v->right} : split(v, record->key);
    struct version *node = NEW(struct version);
    *node = (struct version){record, rank, children.below, children.rest};
    return node;
}

const struct version *version_put(const struct version *v, struct record *record)
{
    return insert(v, record, XXH3_64bits(record->key.ptr, record->key.len));
}

const struct version *version_delete(const struct version *v, struct bytes first, struct bytes end)
{
    struct halves at_first = split(v, first);
    return join(at_first.below, split(at_first.rest, end).rest);
}

struct record *version_seek(const struct version *v, struct bytes key, bool after)
{
    struct record *found = nullptr;
    while (v) {
        bool qualifies = compare(v->record->key, key) >= after;
        found = qualifies ? v->record : found;
        v = qualifies ? v->left : v->right;
    }
    return found;
}
