#include "proto/method.h"

#include "proto/codec_testkit.h"

#define TABLE "\0\0\0\3\1kV"
#define TAG "\0\0\0\0\0\0\1\2"

struct sample {
    const char *name;
    struct bytes payload;
    const char *arguments; /* As describe_arguments gives them. */
};

#define SAMPLE(name, payload, arguments)                                                           \
    {name, {(const uint8_t *)(payload), sizeof(payload) - 1}, arguments}

/* Every method that a client may send. */
static const struct sample samples[] = {
    SAMPLE("connection.start-ok", "\0\12\0\13" TABLE "\5PLAIN\0\0\0\1r\2en", "\1kV PLAIN r en"),
    SAMPLE("connection.secure-ok", "\0\12\0\25\0\0\0\1r", "r"),
    SAMPLE("connection.tune-ok", "\0\12\0\37\0\7\0\2\0\0\0\74", "7 131072 60"),
    SAMPLE("connection.open", "\0\12\0\50\1/\0\1", "/ 1"),
    SAMPLE("connection.close", "\0\12\0\62\0\310\2b\303\0\0\0\0", "200 b\303 unknown"),
    SAMPLE("connection.close-ok", "\0\12\0\63", ""),
    SAMPLE("connection.update-secret", "\0\12\0\106\0\0\0\1s\1r", "s r"),
    SAMPLE("channel.open", "\0\24\0\12\0", ""),
    SAMPLE("channel.flow", "\0\24\0\24\1", "1"),
    SAMPLE("channel.flow-ok", "\0\24\0\25\0", "0"),
    SAMPLE("channel.close", "\0\24\0\50\1\224\2no\0\74\0\74", "404 no basic.deliver"),
    SAMPLE("channel.close-ok", "\0\24\0\51", ""),
    SAMPLE("access.request", "\0\36\0\12\5/data\36", ""),
    SAMPLE("exchange.declare", "\0\50\0\12\0\0\1x\1t\25" TABLE, "x t 10101 \1kV"),
    SAMPLE("exchange.declare", "\0\50\0\12\0\0\1x\1t\6" TABLE, "x t 01100 \1kV"),
    SAMPLE("exchange.declare", "\0\50\0\12\0\0\1x\1t\30" TABLE, "x t 00011 \1kV"),
    SAMPLE("exchange.delete", "\0\50\0\24\0\0\1x\1", "x 10"),
    SAMPLE("exchange.bind", "\0\50\0\36\0\0\1d\1s\1k\1" TABLE, "d s k 1 \1kV"),
    SAMPLE("exchange.unbind", "\0\50\0\50\0\0\1d\1s\1k\1" TABLE, "d s k 1 \1kV"),
    SAMPLE("queue.declare", "\0\62\0\12\0\0\1q\25" TABLE, "q 10101 \1kV"),
    SAMPLE("queue.declare", "\0\62\0\12\0\0\1q\6" TABLE, "q 01100 \1kV"),
    SAMPLE("queue.declare", "\0\62\0\12\0\0\1q\30" TABLE, "q 00011 \1kV"),
    SAMPLE("queue.bind", "\0\62\0\24\0\0\1q\1x\1k\1" TABLE, "q x k 1 \1kV"),
    SAMPLE("queue.unbind", "\0\62\0\62\0\0\1q\1x\1k" TABLE, "q x k 0 \1kV"),
    SAMPLE("queue.purge", "\0\62\0\36\0\0\1q\1", "q 1"),
    SAMPLE("queue.delete", "\0\62\0\50\0\0\1q\1", "q 100"),
    SAMPLE("queue.delete", "\0\62\0\50\0\0\1q\2", "q 010"),
    SAMPLE("basic.qos", "\0\74\0\12\0\0\0\5\1\0\1", "5 256 1"),
    SAMPLE("basic.consume", "\0\74\0\24\0\0\1q\1c\12" TABLE, "q c 0101 \1kV"),
    SAMPLE("basic.consume", "\0\74\0\24\0\0\1q\1c\14" TABLE, "q c 0011 \1kV"),
    SAMPLE("basic.cancel", "\0\74\0\36\1c\1", "c 1"),
    SAMPLE("basic.cancel-ok", "\0\74\0\37\1c", "c 0"),
    SAMPLE("basic.publish", "\0\74\0\50\0\0\1x\1k\1", "x k 10"),
    SAMPLE("basic.publish", "\0\74\0\50\0\1\0\1\377\2", " \377 01"),
    SAMPLE("basic.get", "\0\74\0\106\0\0\1q\1", "q 1"),
    SAMPLE("basic.ack", "\0\74\0\120" TAG "\3", "258 10"),
    SAMPLE("basic.reject", "\0\74\0\132" TAG "\1", "258 01"),
    SAMPLE("basic.nack", "\0\74\0\170" TAG "\2", "258 01"),
    SAMPLE("basic.recover-async", "\0\74\0\144\1", "1"),
    SAMPLE("basic.recover", "\0\74\0\156\1", "1"),
    SAMPLE("confirm.select", "\0\125\0\12\1", "1"),
    SAMPLE("tx.select", "\0\132\0\12", ""),
    SAMPLE("tx.commit", "\0\132\0\24", ""),
    SAMPLE("tx.rollback", "\0\132\0\36", ""),
};

enum { DESCRIPTION_SIZE = 128 };

#define SAY(...) (void)snprintf(out, DESCRIPTION_SIZE, __VA_ARGS__)
#define TEXT(member) BYTES_FORMAT(m->member)

/* The arguments in the order of the specification. */
static void describe_arguments(const struct method *m, char *out)
{
    switch (m->id) {
    case CONNECTION_START_OK:
        return SAY("%.*s %.*s %.*s %.*s", TEXT(start_ok.client_properties),
                   TEXT(start_ok.mechanism), TEXT(start_ok.response), TEXT(start_ok.locale));
    case CONNECTION_SECURE_OK:
        return SAY("%.*s", TEXT(secure_ok.response));
    case CONNECTION_TUNE_OK:
        return SAY("%u %u %u", m->tune_ok.channel_max, m->tune_ok.frame_max,
                   m->tune_ok.heartbeat_s);
    case CONNECTION_OPEN:
        return SAY("%.*s %d", TEXT(open.vhost), m->open.insist);
    case CONNECTION_CLOSE:
    case CHANNEL_CLOSE:
        return SAY("%u %.*s %s", m->close.code, TEXT(close.text),
                   method_name(m->close.failed_method));
    case CONNECTION_UPDATE_SECRET:
        return SAY("%.*s %.*s", TEXT(update_secret.secret), TEXT(update_secret.reason));
    case CHANNEL_FLOW:
    case CHANNEL_FLOW_OK:
        return SAY("%d", m->flow.active);
    case EXCHANGE_DECLARE:
        return SAY("%.*s %.*s %d%d%d%d%d %.*s", TEXT(exchange_declare.exchange),
                   TEXT(exchange_declare.type), m->exchange_declare.passive,
                   m->exchange_declare.durable, m->exchange_declare.auto_delete,
                   m->exchange_declare.internal, m->exchange_declare.no_wait,
                   TEXT(exchange_declare.arguments));
    case EXCHANGE_DELETE:
        return SAY("%.*s %d%d", TEXT(exchange_delete.exchange), m->exchange_delete.if_unused,
                   m->exchange_delete.no_wait);
    case EXCHANGE_BIND:
    case EXCHANGE_UNBIND:
    case QUEUE_BIND:
    case QUEUE_UNBIND:
        return SAY("%.*s %.*s %.*s %d %.*s", TEXT(bind.destination), TEXT(bind.source),
                   TEXT(bind.routing_key), m->bind.no_wait, TEXT(bind.arguments));
    case QUEUE_DECLARE:
        return SAY("%.*s %d%d%d%d%d %.*s", TEXT(queue_declare.queue), m->queue_declare.passive,
                   m->queue_declare.durable, m->queue_declare.exclusive,
                   m->queue_declare.auto_delete, m->queue_declare.no_wait,
                   TEXT(queue_declare.arguments));
    case QUEUE_PURGE:
        return SAY("%.*s %d", TEXT(queue_purge.queue), m->queue_purge.no_wait);
    case QUEUE_DELETE:
        return SAY("%.*s %d%d%d", TEXT(queue_delete.queue), m->queue_delete.if_unused,
                   m->queue_delete.if_empty, m->queue_delete.no_wait);
    case BASIC_QOS:
        return SAY("%u %u %d", m->qos.prefetch_size, m->qos.prefetch_count, m->qos.global);
    case BASIC_CONSUME:
        return SAY("%.*s %.*s %d%d%d%d %.*s", TEXT(consume.queue), TEXT(consume.consumer_tag),
                   m->consume.no_local, m->consume.no_ack, m->consume.exclusive, m->consume.no_wait,
                   TEXT(consume.arguments));
    case BASIC_CANCEL:
    case BASIC_CANCEL_OK:
        return SAY("%.*s %d", TEXT(cancel.consumer_tag), m->cancel.no_wait);
    case BASIC_PUBLISH:
        return SAY("%.*s %.*s %d%d", TEXT(publish.exchange), TEXT(publish.routing_key),
                   m->publish.mandatory, m->publish.immediate);
    case BASIC_GET:
        return SAY("%.*s %d", TEXT(get.queue), m->get.no_ack);
    case BASIC_ACK:
    case BASIC_REJECT:
    case BASIC_NACK:
        return SAY("%" PRIu64 " %d%d", m->settle.delivery_tag, m->settle.multiple,
                   m->settle.requeue);
    case BASIC_RECOVER:
    case BASIC_RECOVER_ASYNC:
        return SAY("%d", m->recover.requeue);
    case CONFIRM_SELECT:
        return SAY("%d", m->confirm_select.no_wait);
    default:
        *out = '\0';
    }
}

static void test_every_client_method_decodes(void **)
{
    for (size_t i = 0; i < ARRAY_LEN(samples); i++) {
        struct method method = {};
        struct amqp_error err;
        if (method_decode(samples[i].payload, &method, &err) != ST_OK)
            fail_msg("%s: %s", samples[i].name, err.text);
        assert_string_equal(method_name(method.id), samples[i].name);

        char got[DESCRIPTION_SIZE];
        describe_arguments(&method, got);
        if (strcmp(got, samples[i].arguments) != 0)
            fail_msg("%s: got '%s'", samples[i].name, got);
    }
}

static void test_a_method_of_the_wrong_length_is_refused(void **)
{
    for (size_t i = 0; i < ARRAY_LEN(samples); i++) {
        /* One byte too many is the literal's terminator. */
        for (size_t len = 0; len <= samples[i].payload.len + 1; len++) {
            struct method method;
            struct amqp_error err = {};
            method_decode(bytes_slice(samples[i].payload, 0, len), &method, &err);
            if (err.code != (len == samples[i].payload.len ? 0 : AMQP_FRAME_ERROR))
                fail_msg("%s in %zu bytes: got '%s'", samples[i].name, len, err.text);
        }
    }
}

static void test_refusals_say_what_is_wrong(void **)
{
    const struct {
        struct bytes payload;
        const char *want;
    } cases[] = {
        {WIRE("\0\74\0\77"), "NOT_IMPLEMENTED - unknown method 63 of class 60"},
        {WIRE("\377\377\0\12"), "NOT_IMPLEMENTED - unknown method 10 of class 65535"},
        {WIRE("\0\74\0\74"), "COMMAND_INVALID - only a server may send 'basic.deliver'"},
        {WIRE("\0\125\0\13"), "COMMAND_INVALID - only a server may send 'confirm.select-ok'"},
        {WIRE("\0\74\0\120\0"),
         "FRAME_ERROR - cannot decode 'basic.ack': its arguments are truncated"},
        {WIRE("\0\74\0\106\0\0\1\377\0"),
         "FRAME_ERROR - cannot decode 'basic.get': malformed UTF-8 in a short string"},
        {WIRE("\0\62\0\12\0\0\1q\0\0\0\0\3\1kZ"),
         "FRAME_ERROR - table field 'k' has unknown type 0x5a"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct method method;
        struct amqp_error err = {};
        assert_int_equal(method_decode(cases[i].payload, &method, &err), ST_REFUSED);
        assert_string_equal(err.text, cases[i].want);
    }
}

static void test_the_inline_decoder_agrees_with_the_general_one(void **)
{
    unsigned seed = 1;
    for (int round = 0; round < 50000; round++) {
        const struct sample *sample = &samples[pick_below(&seed, ARRAY_LEN(samples))];
        struct bytes payload = damaged_copy(&seed, sample->payload);
        struct method fast = {}, general = {};
        struct amqp_error err;
        assert_int_equal(method_decode(payload, &fast, &err),
                         method_decode_any(payload, &general, &err));

        char fast_text[DESCRIPTION_SIZE], general_text[DESCRIPTION_SIZE];
        describe_arguments(&fast, fast_text);
        describe_arguments(&general, general_text);
        assert_string_equal(fast_text, general_text);
        bytes_free(payload);
    }
}

static void test_server_methods_are_whole_frames(void **)
{
    struct writer w = {};
    method_write_deliver(&w, 1, WIRE("c"), 258, true, (struct bytes){}, WIRE("k"));
    expect_written("deliver", &w, WIRE("\1\0\1\0\0\0\22\0\74\0\74\1c" TAG "\1\0\1k\316"));

    method_write_ack(&w, 1, 258, true);
    expect_written("ack", &w, WIRE("\1\0\1\0\0\0\15\0\74\0\120" TAG "\1\316"));

    method_write_nack(&w, 1, 258, false);
    expect_written("nack", &w, WIRE("\1\0\1\0\0\0\15\0\74\0\170" TAG "\0\316"));

    method_write_close(&w, 0, &(struct amqp_error){320, "x"}, 0);
    expect_written("close", &w, WIRE("\1\0\0\0\0\0\14\0\12\0\62\1\100\1x\0\0\0\0\316"));

    method_write_empty(&w, 2, EXCHANGE_UNBIND_OK);
    method_write_close(&w, 2, &(struct amqp_error){404, "x"}, BASIC_GET);
    expect_written("two frames", &w,
                   WIRE("\1\0\2\0\0\0\4\0\50\0\63\316"
                        "\1\0\2\0\0\0\14\0\24\0\50\1\224\1x\0\74\0\106\316"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_client_method_decodes),
        cmocka_unit_test(test_a_method_of_the_wrong_length_is_refused),
        cmocka_unit_test(test_refusals_say_what_is_wrong),
        cmocka_unit_test(test_the_inline_decoder_agrees_with_the_general_one),
        cmocka_unit_test(test_server_methods_are_whole_frames),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
