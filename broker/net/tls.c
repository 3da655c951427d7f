#include "broker/net/tls.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

enum {
    /* RFC 8446 allows AES-GCM 2^24.5 records a key, and OpenSSL does not count them. */
    RECORDS_PER_KEY = 1 << 23,
    /* Only a side that provokes alerts and reads none of them gets there. */
    MAX_UNSENT_BYTES = 2 * TLS_BATCH_BYTES,
};

struct tls_buffers {
    BIO_METHOD *method;
    uint8_t *input;
    struct writer output;
};

struct tls {
    struct tls_buffers *buffers;
    SSL *ssl;
    int fd;
    bool ended;
    bool cannot_send;     /* What came before the socket failed can still be read. */
    uint32_t records;     /* Sent under the present key. */
    struct bytes fetched; /* In the shared input. */
    struct writer unsent; /* Records that the socket had no room for. */
    struct writer *sink;  /* Where OpenSSL's records go: `unsent`, or the shared output. */
    size_t uncounted;     /* Bytes of the caller's that are encrypted but not counted as sent. */
};

static int give_fetched(BIO *bio, char *to, size_t size, size_t *given)
{
    struct tls *t = BIO_get_data(bio);
    *given = MIN(size, t->fetched.len);
    BIO_clear_retry_flags(bio);
    if (*given == 0) {
        BIO_set_retry_read(bio);
        return 0;
    }
    memcpy(to, t->fetched.ptr, *given);
    t->fetched = bytes_from(t->fetched, *given);
    return 1;
}

static int take_record(BIO *bio, const char *from, size_t len, size_t *taken)
{
    struct tls *t = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    write_bytes(t->sink, (struct bytes){(const uint8_t *)from, len});
    *taken = len;
    return t->unsent.len <= MAX_UNSENT_BYTES;
}

static long control(BIO *, int command, long, void *)
{
    return command == BIO_CTRL_FLUSH;
}

struct tls_buffers *tls_buffers_new(void)
{
    struct tls_buffers *buffers = NEW(struct tls_buffers);
    BIO_METHOD *method = buffers->method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "batched socket");
    INVARIANT(method && BIO_meth_set_read_ex(method, give_fetched) &&
              BIO_meth_set_write_ex(method, take_record) && BIO_meth_set_ctrl(method, control));
    buffers->input = must_realloc(nullptr, TLS_BATCH_BYTES);
    return buffers;
}

void tls_buffers_free(struct tls_buffers *buffers)
{
    BIO_meth_free(buffers->method);
    free(buffers->input);
    writer_free(&buffers->output);
    free(buffers);
}

struct tls *tls_new(struct tls_buffers *buffers, SSL *ssl, int fd)
{
    struct tls *t = NEW(struct tls);
    *t = (struct tls){buffers, ssl, fd, .sink = &t->unsent};
    BIO *bio = BIO_new(buffers->method);
    INVARIANT(bio != nullptr);
    BIO_set_data(bio, t);
    SSL_set_bio(ssl, bio, bio);
    return t;
}

void tls_free(struct tls *t)
{
    if (!t)
        return;
    SSL_free(t->ssl);
    writer_free(&t->unsent);
    free(t);
}

const char *tls_take_error(void)
{
    unsigned long error = ERR_peek_error();
    const char *reason = ERR_SYSTEM_ERROR(error) ? strerrordesc_np(ERR_GET_REASON(error))
                                                 : ERR_reason_error_string(error);
    ERR_clear_error();
    return reason ? reason : "the connection was closed";
}

static void note_failure(struct tls *t)
{
    if (SSL_want_read(t->ssl) && t->fetched.len == 0)
        return;
    t->ended = true;
    ERR_clear_error();
}

bool tls_has_ended(const struct tls *t)
{
    return t->ended;
}

ssize_t tls_fetch(struct tls *t, size_t max_bytes)
{
    ssize_t got = recv(t->fd, t->buffers->input, MIN(max_bytes, TLS_BATCH_BYTES), 0);
    t->fetched = (struct bytes){t->buffers->input, (size_t)MAX(got, 0)};
    return got;
}

size_t tls_read(struct tls *t, uint8_t *to, size_t size)
{
    size_t total = 0;
    while (total < size && !t->ended && (t->fetched.len > 0 || SSL_pending(t->ssl) > 0)) {
        size_t got;
        if (SSL_read_ex(t->ssl, to + total, size - total, &got))
            total += got;
        else
            note_failure(t);
    }
    return total;
}

/* Encrypts up to a batch, from `skip` bytes in. Returns how much. */
static size_t encrypt(struct tls *t, const struct iovec *pieces, size_t count, size_t skip)
{
    size_t total = 0;
    for (size_t i = 0; i < count && t->sink->len < TLS_BATCH_BYTES; i++) {
        size_t start = MIN(skip, pieces[i].iov_len);
        size_t len = MIN(pieces[i].iov_len - start, TLS_BATCH_BYTES - total);
        skip -= start;
        if (len == 0)
            continue;
        if (!SSL_write_ex(t->ssl, (const uint8_t *)pieces[i].iov_base + start, len, &len)) {
            note_failure(t);
            break;
        }
        total += len;
        t->records += howmany(len, TLS_RECORD_BYTES);
    }
    if (t->records >= RECORDS_PER_KEY && SSL_version(t->ssl) >= TLS1_3_VERSION) {
        t->records = 0;
        SSL_key_update(t->ssl, SSL_KEY_UPDATE_NOT_REQUESTED);
    }
    return total;
}

/* Leaves in `unsent` what the socket does not take. Returns false if the socket has failed. */
static bool transmit(struct tls *t, struct bytes records)
{
    ssize_t sent = records.len ? send(t->fd, records.ptr, records.len, MSG_NOSIGNAL) : 0;
    if (sent < 0 && errno != EAGAIN && errno != EINTR)
        return false;
    if (sent <= 0 && records.ptr == t->unsent.data)
        return true;
    struct writer rest = {};
    if (sent < (ssize_t)records.len)
        write_bytes(&rest, bytes_from(records, (size_t)MAX(sent, 0)));
    writer_free(&t->unsent);
    t->unsent = rest;
    return true;
}

ssize_t tls_send(struct tls *t, const struct iovec *pieces, size_t count)
{
    if (!t->ended && SSL_in_before(t->ssl) && SSL_do_handshake(t->ssl) != 1)
        note_failure(t);
    bool alive = !t->cannot_send && transmit(t, writer_bytes(&t->unsent));
    size_t offered = 0;
    for (size_t i = 0; i < count; i++)
        offered += pieces[i].iov_len;
    struct writer *output = &t->buffers->output;
    /* A pending key update also counts as a handshake, but one that writing completes. */
    bool can_write =
        SSL_is_init_finished(t->ssl) || SSL_get_key_update_type(t->ssl) != SSL_KEY_UPDATE_NONE;
    while (alive && can_write && !t->ended && t->unsent.len == 0 && t->uncounted < offered) {
        output->len = 0;
        t->sink = output;
        size_t encrypted = encrypt(t, pieces, count, t->uncounted);
        t->sink = &t->unsent;
        t->uncounted += encrypted;
        alive = transmit(t, writer_bytes(output));
        can_write = encrypted > 0;
    }
    if (!alive || t->ended) {
        t->cannot_send = true;
        errno = EPIPE;
        return -1;
    }
    /* So the caller's limits and timeouts on output cover what waits here. */
    size_t counted = t->uncounted - MIN(t->uncounted, t->unsent.len);
    INVARIANT(counted <= offered);
    t->uncounted -= counted;
    return (ssize_t)counted;
}

bool tls_is_blocked(const struct tls *t)
{
    return t->unsent.len > 0;
}

void tls_say_goodbye(struct tls *t)
{
    if (!t->ended && !(SSL_get_shutdown(t->ssl) & SSL_SENT_SHUTDOWN) && SSL_shutdown(t->ssl) < 0)
        ERR_clear_error();
    transmit(t, writer_bytes(&t->unsent));
}
