/* The messages and addresses of AMQP 1.0, and messages of 0-9-1 on their way to it. */
#include "broker/amqp10/address.h"
#include "broker/amqp10/conversion.h"
#include "proto/frame.h"
#include "proto/fuzz_testkit.h"

static void check_address(struct bytes text)
{
    struct destination_name name, again;
    struct amqp_error err;
    if (address_parse(text, false, &name, &err) != ST_OK) {
        INVARIANT(amqp_text_is_valid(bytes_of_string(err.text)));
        return;
    }
    struct writer w = {};
    address_write(&w, name_bytes(&name.exchange), name_bytes(&name.key));
    INVARIANT(address_parse(writer_bytes(&w), false, &again, &err) == ST_OK);
    INVARIANT(bytes_equal(name_bytes(&name.exchange), name_bytes(&again.exchange)) &&
              bytes_equal(name_bytes(&name.key), name_bytes(&again.key)));
    writer_free(&w);
}

/* All from the properties on. */
static struct bytes bare_message(struct bytes encoded)
{
    struct reader r = {.rest = encoded};
    while (r.rest.len > 0 && value_read(&r).descriptor < SECTION_PROPERTIES) {
        INVARIANT(!r.failed);
        encoded = r.rest;
    }
    return encoded;
}

static void check_round_trip(struct bytes encoded)
{
    struct conversion room = {};
    struct inbound in;
    struct amqp_error err;
    if (inbound_convert(&room, encoded, &in, &err) == ST_OK) {
        struct content_header header;
        INVARIANT(frame_parse_content_header(in.content_header, &header, &err) == ST_OK);
        struct writer w = {};
        outbound_write(&w, &(struct message){.properties = header.properties, .body = in.body}, 0,
                       nullptr);
        INVARIANT(bytes_equal(bare_message(writer_bytes(&w)), bare_message(encoded)));
        writer_free(&w);
    }
    conversion_free(&room);
}

static void check_outbound(struct bytes input)
{
    struct properties properties;
    if (properties_parse(input, &properties, &(struct amqp_error){}) != ST_OK)
        return;
    struct writer w = {};
    outbound_write(&w,
                   &(struct message){.properties = input, .body = properties.app_id, .deaths = 1},
                   1, &(uint64_t){1});
    /* A damaged backup can hold any sections, and those only have to do no harm. */
    for (struct reader r = {.rest = writer_bytes(&w)};
         !properties_have_sections(input) && r.rest.len > 0;) {
        struct value section = value_read(&r);
        INVARIANT(section.descriptor >= SECTION_HEADER);
        INVARIANT(section.descriptor >= SECTION_DATA || value_is_valid(&section, TABLE_DEPTH_MAX));
    }
    writer_free(&w);
}

static void fuzz(struct bytes input)
{
    check_address(input);
    check_round_trip(input);
    check_outbound(input);
}

static void make_seeds(struct seeds *seeds)
{
    struct writer w = {}, storage = {};
    struct message message = sample_message(&storage);
    outbound_write(&w, &message, 1, nullptr);
    seeds_add(seeds, &w);
    write_bytes(&w, message.properties);
    seeds_add(seeds, &w);
    write_bytes(&w, BYTES_LITERAL("/exchanges/a%2Fb/c"));
    seeds_add(seeds, &w);
    writer_free(&storage);
}
