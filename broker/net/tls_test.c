#include "broker/net/tls.h"

#include "broker/net/peer_keys.h"

#include <openssl/ssl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cmocka.h>

enum { DIALER, ACCEPTOR, ENDS, TEXT_BYTES = 2 * MIB };

struct pair {
    struct tls_buffers *buffers;
    SSL_CTX *context;
    struct peer_keys keys[ENDS];
    int fds[ENDS];
    SSL *sessions[ENDS];
    struct tls *ends[ENDS];
    uint8_t text[TEXT_BYTES];
    struct writer received;
};

static void receive(struct pair *p, int end, size_t max_bytes)
{
    tls_fetch(p->ends[end], max_bytes);
    size_t room = TLS_BATCH_BYTES + TLS_RECORD_BYTES;
    writer_reserve(&p->received, room);
    p->received.len += tls_read(p->ends[end], p->received.data + p->received.len, room);
}

static int connect_pair(void **state)
{
    struct pair *p = *state = NEW(struct pair);
    p->buffers = tls_buffers_new();
    p->context = peer_keys_new_context();
    for (size_t i = 0; i < TEXT_BYTES; i++)
        p->text[i] = (uint8_t)(i % 251);
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, p->fds), 0);
    const struct bytes shares[] = {peer_keys_begin(&p->keys[DIALER], "secret", true),
                                   peer_keys_begin(&p->keys[ACCEPTOR], "secret", false)};
    for (int end = 0; end < ENDS; end++) {
        assert_true(peer_keys_finish(&p->keys[end], shares[!end], shares));
        p->sessions[end] = peer_keys_new_session(&p->keys[end], p->context);
        p->ends[end] = tls_new(p->buffers, p->sessions[end], p->fds[end]);
    }
    for (int flight = 0; flight < 3; flight++) {
        assert_int_equal(tls_send(p->ends[flight % ENDS], nullptr, 0), 0);
        receive(p, !(flight % ENDS), SIZE_MAX);
    }
    return 0;
}

static int free_pair(void **state)
{
    struct pair *p = *state;
    for (int end = 0; end < ENDS; end++) {
        tls_free(p->ends[end]);
        close(p->fds[end]);
    }
    SSL_CTX_free(p->context);
    tls_buffers_free(p->buffers);
    writer_free(&p->received);
    free(p);
    return 0;
}

static ssize_t offer(struct pair *p, size_t from)
{
    size_t first = MIN(100, TEXT_BYTES - from);
    const struct iovec pieces[] = {{p->text + from, first},
                                   {p->text + from + first, TEXT_BYTES - from - first}};
    return tls_send(p->ends[DIALER], pieces, ARRAY_LEN(pieces));
}

static void test_peers_add_a_fresh_key_to_the_shared_one(void **state)
{
    struct pair *p = *state;
    EVP_PKEY *fresh = nullptr;
    assert_int_equal(SSL_version(p->sessions[DIALER]), TLS1_3_VERSION);
    assert_true(SSL_session_reused(p->sessions[DIALER]));
    assert_true(SSL_get_peer_tmp_key(p->sessions[DIALER], &fresh));
    EVP_PKEY_free(fresh);
}

static void test_all_arrives_once_through_a_full_socket_and_changes_of_key(void **state)
{
    struct pair *p = *state;
    for (size_t sent = 0, turn = 0; p->received.len < TEXT_BYTES; turn++) {
        if (turn % 16 == 0)
            SSL_key_update(p->sessions[DIALER], SSL_KEY_UPDATE_NOT_REQUESTED);
        ssize_t taken = offer(p, sent);
        assert_true(taken >= 0);
        sent += (size_t)taken;
        assert_true(sent == TEXT_BYTES || tls_is_blocked(p->ends[DIALER]));
        receive(p, ACCEPTOR, 1 + turn * 7919 % 30000);
        assert_false(tls_has_ended(p->ends[ACCEPTOR]));
    }
    assert_int_equal(p->received.len, TEXT_BYTES);
    assert_memory_equal(p->received.data, p->text, TEXT_BYTES);
}

static void test_a_socket_that_has_failed_takes_nothing_more(void **state)
{
    struct pair *p = *state;
    shutdown(p->fds[ACCEPTOR], SHUT_RD);
    assert_int_equal(offer(p, 0), -1);
    assert_int_equal(offer(p, TEXT_BYTES - 1), -1);
}

static void test_a_forged_record_ends_the_session(void **state)
{
    struct pair *p = *state;
    const uint8_t record[37] = {23, 3, 3, 0, 32};
    assert_int_equal(write(p->fds[DIALER], record, sizeof record), sizeof record);
    receive(p, ACCEPTOR, SIZE_MAX);
    assert_true(tls_has_ended(p->ends[ACCEPTOR]));
    assert_int_equal(p->received.len, 0);
}

#define PAIR_TEST(name) cmocka_unit_test_setup_teardown(name, connect_pair, free_pair)

int main(void)
{
    const struct CMUnitTest tests[] = {
        PAIR_TEST(test_peers_add_a_fresh_key_to_the_shared_one),
        PAIR_TEST(test_all_arrives_once_through_a_full_socket_and_changes_of_key),
        PAIR_TEST(test_a_socket_that_has_failed_takes_nothing_more),
        PAIR_TEST(test_a_forged_record_ends_the_session),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
