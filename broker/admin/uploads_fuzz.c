/* What the HTTP API reads besides JSON: backups, forms, base64, bookmarks and password hashes. */
#include "broker/admin/browsing.h"
#include "broker/admin/uploads.h"
#include "broker/amqp10/conversion.h"
#include "broker/base64.h"
#include "broker/password.h"
#include "proto/backup.h"
#include "proto/fuzz_testkit.h"
#include "proto/sighting.h"

/* Whatever is restored gets delivered, in either protocol. */
static void check_parcels(struct bytes input)
{
    if (!upload_has_sound_parcels(input))
        return;
    struct writer w = {};
    for (struct reader parcels = {.rest = input}; parcels.rest.len > 0;) {
        for (struct reader r = {.rest = parcel_read(&parcels).sightings}; r.rest.len > 0;) {
            struct message message = message_load(sighting_read(&r).message);
            INVARIANT(!r.failed);
            outbound_write(&w, &message, 0, nullptr);
        }
    }
    writer_free(&w);
}

static void check_form(struct bytes input)
{
    struct bytes file = input;
    if (upload_find_form_file(&file) && file.len > 0)
        INVARIANT(file.ptr > input.ptr && file.ptr + file.len <= input.ptr + input.len);
}

static void check_base64(struct bytes input)
{
    struct writer w = {};
    base64_decode(input, &w);
    w.len = 0;
    json_t *text = json_of_base64(input);
    INVARIANT(base64_decode(bytes_of_string(json_string_value(text)), &w));
    require_written(&w, input);
    json_decref(text);
}

static void check_bookmark(struct bytes input)
{
    char text[sizeof(struct bookmark_text)];
    snprintf(text, sizeof text, "%.*s", BYTES_FORMAT(input));
    bookmark_parse(text, &(Pb__Bookmark){});
}

/* The name of the algorithm, a space, and the hash. */
static void check_hash(struct bytes input)
{
    const uint8_t *space = input.len ? memchr(input.ptr, ' ', input.len) : nullptr;
    size_t len = space ? (size_t)(space - input.ptr) : 0;
    Pb__PasswordHash *hash = nullptr, *again = nullptr;
    struct amqp_error err;
    if (password_hash_parse(bytes_slice(input, 0, len), bytes_from(input, len + (space != nullptr)),
                            &hash, &err) != ST_OK ||
        !hash)
        return;
    struct password_text text = password_hash_text(hash);
    INVARIANT(password_hash_parse(bytes_of_string(password_algorithm_name(hash)),
                                  bytes_of_string(text.text), &again, &err) == ST_OK);
    INVARIANT(password_hashes_equal(hash, again));
    protobuf_free(hash);
    protobuf_free(again);
}

static void fuzz(struct bytes input)
{
    check_parcels(input);
    check_form(input);
    check_base64(input);
    check_bookmark(input);
    check_hash(input);
}

static void seed_hash(struct seeds *seeds, Pb__PasswordHash *hash)
{
    struct writer w = {};
    struct password_text text = password_hash_text(hash);
    write_bytes(&w, bytes_of_string(password_algorithm_name(hash)));
    write_u8(&w, ' ');
    write_bytes(&w, bytes_of_string(text.text));
    seeds_add(seeds, &w);
    protobuf_free(hash);
}

static void make_seeds(struct seeds *seeds)
{
    struct writer w = {}, message = {}, sightings = {};
    write_sample_message(&message);
    struct sighting sighting = {.returns = 1,
                                .body_size =
                                    (uint32_t)message_load(writer_bytes(&message)).body.len,
                                .message = writer_bytes(&message)};
    sighting_write(&sightings, &sighting);
    parcel_write_head(&w, &(struct parcel){false, BYTES_LITERAL("/"), BYTES_LITERAL("q"), 1,
                                           writer_bytes(&sightings)});
    write_bytes(&w, writer_bytes(&sightings));
    INVARIANT(upload_has_sound_parcels(writer_bytes(&w)));
    seeds_add(seeds, &w);
    writer_free(&message);
    writer_free(&sightings);

    write_bytes(&w, BYTES_LITERAL("--edge\r\nContent-Disposition: form-data; name=\"file\"\r\n"
                                  "\r\n{}\r\n--edge--\r\n"));
    seeds_add(seeds, &w);
    write_bytes(&w, BYTES_LITERAL("1-2-3"));
    seeds_add(seeds, &w);
    seed_hash(seeds, password_hash(BYTES_LITERAL("slow")));
    seed_hash(seeds, password_hash_quickly(BYTES_LITERAL("quick")));
}
