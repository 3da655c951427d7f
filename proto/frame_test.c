#include "proto/frame.h"

#include "proto/codec_testkit.h"

static void test_only_whole_valid_frames_parse(void **)
{
    const struct {
        const char *name;
        struct bytes in;
        enum status want;
    } cases[] = {
        {"nothing", {}, ST_AGAIN},
        {"heartbeat", WIRE("\10\0\0\0\0\0\0\316"), ST_OK},
        {"more follows", WIRE("\3\0\1\0\0\0\1x\316\3"), ST_OK},
        {"header not here yet", WIRE("\10\0\0\0\0\0"), ST_AGAIN},
        {"end not here yet", WIRE("\10\0\0\0\0\0\0"), ST_AGAIN},
        {"wrong end octet", WIRE("\10\0\0\0\0\0\0\0"), ST_REFUSED},
        {"type 0", WIRE("\0\0\0\0\0\0\3"), ST_REFUSED},
        {"type 4", WIRE("\4\0\0\0\0\0\3"), ST_REFUSED},
        {"type 9", WIRE("\11\0\0\0\0\0\3"), ST_REFUSED},
        {"frame_max announced", WIRE("\3\0\1\0\0\20\0"), ST_AGAIN},
        {"one more announced", WIRE("\3\0\1\0\0\20\1"), ST_REFUSED},
        {"4 GiB announced", WIRE("\3\0\1\377\377\377\377"), ST_REFUSED},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct frame frame;
        struct amqp_error err = {};
        enum status got = frame_parse(cases[i].in, FRAME_MIN_SIZE, &frame, &err);
        if (got != cases[i].want || (got == ST_REFUSED && err.code != AMQP_FRAME_ERROR))
            fail_msg("%s: got %d, %s", cases[i].name, got, err.text);
    }
}

static void test_frames_are_written_as_specified(void **)
{
    struct writer w = {};
    frame_write_heartbeat(&w);
    expect_written("heartbeat", &w, WIRE("\10\0\0\0\0\0\0\316"));

    frame_write_content(&w, 258, FRAME_MIN_SIZE, WIRE("\20\0\2"), WIRE("hi"));
    expect_written("content", &w,
                   WIRE("\2\1\2\0\0\0\17\0\74\0\0\0\0\0\0\0\0\0\2\20\0\2\316"
                        "\3\1\2\0\0\0\2hi\316"));
}

static void test_a_content_header_needs_its_flags(void **)
{
    struct bytes payload = WIRE("\0\74\0\0\0\0\0\1\0\0\0\2\0\0");
    struct content_header header = {};
    struct amqp_error err;
    assert_int_equal(frame_parse_content_header(payload, &header, &err), ST_OK);
    assert_int_equal(header.class_id, CONTENT_CLASS_BASIC);
    assert_int_equal(header.body_size, 0x100000002);
    assert_int_equal(header.properties.len, 2);
    while (payload.len--)
        assert_int_equal(frame_parse_content_header(payload, &header, &err), ST_REFUSED);
}

static struct bytes take_payload(struct bytes *stream, enum frame_type type)
{
    struct frame frame = {};
    struct amqp_error err;
    assert_int_equal(frame_parse(*stream, FRAME_MIN_SIZE, &frame, &err), ST_OK);
    assert_int_equal(frame.type, type);
    assert_int_equal(frame.channel, 7);
    *stream = bytes_from(*stream, frame.payload.len + FRAME_OVERHEAD);
    return frame.payload;
}

static void test_a_body_is_cut_into_full_frames(void **)
{
    enum { ROOM = FRAME_MIN_SIZE - FRAME_OVERHEAD };
    const size_t sizes[] = {0, 1, ROOM - 1, ROOM, ROOM + 1, ROOM + ROOM, ROOM + ROOM + 1};
    uint8_t noise[3 * ROOM];
    unsigned seed = 1;
    for (size_t i = 0; i < sizeof noise; i++)
        noise[i] = (uint8_t)pick_below(&seed, 256);

    for (size_t i = 0; i < ARRAY_LEN(sizes); i++) {
        struct writer w = {}, joined = {};
        struct bytes body = {noise, sizes[i]};
        frame_write_content(&w, 7, FRAME_MIN_SIZE, WIRE("\0\0"), body);

        struct bytes stream = writer_bytes(&w);
        assert_int_equal(load_be64(take_payload(&stream, FRAME_HEADER).ptr + 4), body.len);
        while (joined.len < body.len) {
            struct bytes part = take_payload(&stream, FRAME_BODY);
            assert_int_equal(part.len, MIN(body.len - joined.len, ROOM));
            write_bytes(&joined, part);
        }
        assert_int_equal(stream.len, 0);
        expect_written("body", &joined, body);
        writer_free(&w);
    }
}

static void test_a_frame_never_reaches_past_its_input(void **)
{
    unsigned seed = 1;
    for (int round = 0; round < 20000; round++) {
        struct bytes in = damaged_copy(&seed, WIRE("\3\0\1\0\0\0\5hello\316"));
        struct frame frame;
        struct amqp_error err;
        if (frame_parse(in, FRAME_MIN_SIZE, &frame, &err) == ST_OK)
            assert_true(frame.payload.len + FRAME_OVERHEAD <= in.len);
        bytes_free(in);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_whole_valid_frames_parse),
        cmocka_unit_test(test_frames_are_written_as_specified),
        cmocka_unit_test(test_a_content_header_needs_its_flags),
        cmocka_unit_test(test_a_body_is_cut_into_full_frames),
        cmocka_unit_test(test_a_frame_never_reaches_past_its_input),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
