#include "broker/ctl/archive.h"

#include <inttypes.h>
#define XXH_INLINE_ALL /* One library fewer to load at each start. */
#include <xxhash.h>

enum { HEAD_BYTES = 5, CHECKSUM_BYTES = 8, READ_BYTES = 4 * MIB, MAX_FRAME_BYTES = 520 * MIB };

static const char FIRST_LINE[] = "tercet backup 1\n";

static void account_for(struct archive *a, uint8_t kind, struct bytes contents)
{
    a->checksum = XXH3_64bits_withSeed(contents.ptr, contents.len, a->checksum + kind);
    a->size += (a->size ? 0 : strlen(FIRST_LINE)) + HEAD_BYTES + contents.len + CHECKSUM_BYTES;
}

void archive_write(struct archive *a, enum frame_kind kind, struct bytes contents)
{
    uint8_t head[HEAD_BYTES], checksum[CHECKSUM_BYTES];
    if (a->size == 0)
        fputs(FIRST_LINE, a->stream);
    account_for(a, kind, contents);
    store_be32(store_be8(head, kind), (uint32_t)contents.len);
    store_be64(checksum, a->checksum);
    fwrite(head, sizeof head, 1, a->stream);
    fwrite(contents.ptr, 1, contents.len, a->stream);
    fwrite(checksum, sizeof checksum, 1, a->stream);
}

/* In steps, so that a wrong size takes no more memory than the file has bytes. */
static bool read_exactly(struct archive *a, size_t len, struct writer *out)
{
    for (out->len = 0; out->len < len;) {
        size_t step = MIN(len - out->len, READ_BYTES);
        /* NOLINTNEXTLINE(*StdCLibraryFunctions): it supposes an allocation of SIZE_MAX bytes. */
        if (fread(writer_extend(out, step), step, 1, a->stream) != 1)
            return false;
    }
    return true;
}

enum outcome archive_read(struct archive *a, enum frame_kind *kind, struct writer *contents,
                          struct failure *failure)
{
    uint64_t start = a->size;
    uint8_t head[HEAD_BYTES] = {}, checksum[CHECKSUM_BYTES];
    bool is_ours = start > 0 || (read_exactly(a, strlen(FIRST_LINE), contents) &&
                                 bytes_is(writer_bytes(contents), FIRST_LINE));
    bool is_whole = is_ours && fread(head, sizeof head, 1, a->stream) == 1 &&
                    load_be32(head + 1) <= MAX_FRAME_BYTES &&
                    read_exactly(a, load_be32(head + 1), contents) &&
                    fread(checksum, sizeof checksum, 1, a->stream) == 1;
    if (ferror(a->stream))
        return ctl_fail(failure, CTL_FAILED, "cannot read %s: %m", a->path);
    if (!is_ours)
        return ctl_fail(failure, CTL_REFUSED,
                        "%s is no backup that this version of tercetctl can read", a->path);
    if (feof(a->stream))
        return ctl_fail(failure, CTL_REFUSED, "%s is cut short, or damaged after byte %" PRIu64,
                        a->path, start);
    if (is_whole)
        account_for(a, head[0], writer_bytes(contents));
    *kind = head[0];
    if (!is_whole || load_be64(checksum) != a->checksum ||
        (*kind != FRAME_PARCELS && (*kind != FRAME_DEFINITIONS || fgetc(a->stream) != EOF)))
        return ctl_fail(failure, CTL_REFUSED, "%s is damaged after byte %" PRIu64, a->path, start);
    return CTL_OK;
}
