/* What a client sends: frames, and the methods, properties and tables in them. */
#include "proto/containers.h"
#include "proto/fuzz_testkit.h"
#include "proto/method.h"

static void check_refusal(const struct amqp_error *err)
{
    INVARIANT(amqp_error_is_hard(err->code) && amqp_text_is_valid(bytes_of_string(err->text)));
}

static void check_fields(struct bytes table)
{
    struct writer copy = {};
    struct field *sorted = nullptr, field, first;
    table_sort(table, &sorted);
    for (struct bytes rest = table; table_next(&rest, &field);) {
        table_write_field(&copy, &field);
        INVARIANT(table_find_bytes(table, field.name, &first));
        INVARIANT(table_search(sorted, field.name)->value.ptr == first.value.ptr);
        INVARIANT(field_equal(&field, &first) == field_equal(&first, &field));
        INVARIANT(field_describe(&field).text[0] != '\0');
    }
    arrfree(sorted);
    require_written(&copy, table);
}

static void check_table(struct bytes table)
{
    struct amqp_error err;
    struct writer canonical = {}, again = {};
    check_fields(table);
    table_write_canonical(&canonical, table);
    INVARIANT(table_validate(writer_bytes(&canonical), &err) == ST_OK);
    table_write_canonical(&again, writer_bytes(&canonical));
    require_written(&again, writer_bytes(&canonical));
    writer_free(&canonical);
}

static struct bytes table_of(const struct method *m)
{
    switch (m->id) {
    case CONNECTION_START_OK:
        return m->start_ok.client_properties;
    case EXCHANGE_DECLARE:
        return m->exchange_declare.arguments;
    case QUEUE_DECLARE:
        return m->queue_declare.arguments;
    case QUEUE_BIND:
    case QUEUE_UNBIND:
    case EXCHANGE_BIND:
    case EXCHANGE_UNBIND:
        return m->bind.arguments;
    case BASIC_CONSUME:
        return m->consume.arguments;
    default:
        return (struct bytes){};
    }
}

static void check_method(struct bytes payload)
{
    struct method quick, general;
    struct amqp_error err;
    enum status status = method_decode(payload, &quick, &err);
    INVARIANT(status == method_decode_any(payload, &general, &err));
    if (status != ST_OK) {
        check_refusal(&err);
        return;
    }
    INVARIANT(quick.id == method_peek_id(payload) && quick.id == general.id);
    INVARIANT(strcmp(method_name(quick.id), "unknown") != 0);
    check_table(table_of(&quick));
}

static void check_content_header(struct bytes payload)
{
    struct content_header header;
    struct properties properties;
    struct amqp_error err;
    if (frame_parse_content_header(payload, &header, &err) != ST_OK ||
        properties_parse(header.properties, &properties, &err) != ST_OK) {
        check_refusal(&err);
        return;
    }
    struct writer copy = {};
    properties_write(&copy, &properties);
    require_written(&copy, header.properties);
    check_table(properties.headers);
}

static void check_frames(struct bytes input)
{
    struct frame frame, unused;
    struct amqp_error err;
    enum status status;
    while ((status = frame_parse(input, FRAME_MIN_SIZE, &frame, &err)) == ST_OK) {
        size_t size = frame.payload.len + FRAME_OVERHEAD;
        struct writer copy = {};
        bytes_store(frame_extend(&copy, frame.type, frame.channel, frame.payload.len),
                    frame.payload);
        require_written(&copy, bytes_slice(input, 0, size));
        INVARIANT(frame_parse(bytes_slice(input, 0, size - 1), FRAME_MIN_SIZE, &unused, &err) ==
                  ST_AGAIN);
        input = bytes_from(input, size);
    }
    if (status == ST_REFUSED)
        check_refusal(&err);
}

/* Each layer takes the input whole, so that a mutation need not keep outer sizes right. */
static void fuzz(struct bytes input)
{
    struct amqp_error err;
    check_frames(input);
    check_method(input);
    check_content_header(input);
    if (table_validate(input, &err) == ST_OK)
        check_table(input);
}

/* A method with empty arguments is its id and some zeros. */
static void seed_method(struct seeds *seeds, uint32_t id)
{
    enum { MAX_ZEROS = 16 };
    struct writer w = {};
    write_u32(&w, id);
    for (size_t zeros = 0; zeros < MAX_ZEROS; zeros++, write_u8(&w, 0)) {
        if (method_decode(writer_bytes(&w), &(struct method){}, &(struct amqp_error){}) == ST_OK) {
            seeds_add(seeds, &w);
            return;
        }
    }
    writer_free(&w);
}

static void make_seeds(struct seeds *seeds)
{
    for (uint32_t class = CLASS_CONNECTION; class <= CLASS_TX; class += 5)
        for (uint32_t method = 0; method <= (uint16_t)BASIC_NACK; method++)
            seed_method(seeds, METHOD_ID(class, method));

    struct writer w = {}, payload = {}, storage = {};
    write_sample_fields(&w);
    seeds_add(seeds, &w);

    struct message message = sample_message(&storage);
    frame_write_content(&w, 1, FRAME_MIN_SIZE, message.properties, message.body);
    write_bytes(&payload, bytes_slice(writer_bytes(&w), FRAME_HEADER_SIZE, load_be32(w.data + 3)));
    seeds_add(seeds, &payload);
    seeds_add(seeds, &w);
    writer_free(&storage);
}
