/* proto/fuzz_testkit.h: the frame of a libFuzzer target, which defines the two functions below.
 * Its first inputs are made by the code that writes the format, so they cannot go stale. */
#pragma once
#include "proto/message.h"
#include "proto/properties.h"
#include "proto/table.h"

#include <limits.h>
#include <sys/stat.h>

struct seeds {
    const char *directory;
    unsigned count;
};

static void make_seeds(struct seeds *seeds);
/* Fails by an INVARIANT or a sanitizer. */
static void fuzz(struct bytes input);

/* Empties the writer. */
static inline void seeds_add(struct seeds *seeds, struct writer *input)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/seed-%u", seeds->directory, seeds->count++);
    FILE *file = fopen(path, "wb");
    INVARIANT(file && fwrite(input->data, input->len, 1, file) == 1 && fclose(file) == 0);
    writer_free(input);
}

/* Appends a table's fields, some of which mean something to the broker. */
static inline void write_sample_fields(struct writer *w)
{
    table_write_int64(w, "x-delay", 5);
    table_write_bool(w, "flag", true);
    table_write_value(w, "real", FIELD_FLOAT, BYTES_LITERAL("\x3f\x80\0\0"));
    size_t copies = table_begin_array(w, "CC");
    table_write_string(w, nullptr, BYTES_LITERAL("a.b"));
    table_end(w, copies);
    size_t history = table_begin_array(w, "x-death"), death = table_begin_table(w, nullptr);
    table_write_string(w, "queue", BYTES_LITERAL("q"));
    table_write_string(w, "reason", BYTES_LITERAL("expired"));
    table_write_int64(w, "count", 1);
    table_end(w, death);
    table_end(w, history);
}

/* It borrows from `storage`. */
static inline struct message sample_message(struct writer *storage)
{
    struct writer headers = {};
    write_sample_fields(&headers);
    struct properties properties = {.flags = PROPERTY_EXPIRATION | PROPERTY_PRIORITY,
                                    .expiration = BYTES_LITERAL("10")};
    struct message message = {
        .exchange = BYTES_LITERAL("e"),
        .routing_key = BYTES_LITERAL("a.b"),
        .properties = properties_with_headers(storage, properties, writer_bytes(&headers)),
        .body = BYTES_LITERAL("body"),
        .has_copies = true};
    writer_free(&headers);
    return message;
}

static inline void write_sample_message(struct writer *w)
{
    struct writer storage = {};
    struct message message = sample_message(&storage);
    message_store(writer_extend(w, message_size(&message)), &message);
    writer_free(&storage);
}

/* Checks what was written, and frees it. */
static inline void require_written(struct writer *w, struct bytes want)
{
    INVARIANT(bytes_equal(writer_bytes(w), want));
    writer_free(w);
}

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The last argument is a corpus, or else an input to replay. */
int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    struct seeds seeds = {.directory = (*argv)[*argc - 1]};
    struct stat info;
    if (stat(seeds.directory, &info) == 0 && S_ISDIR(info.st_mode))
        make_seeds(&seeds);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz((struct bytes){data, size});
    return 0;
}
