/* broker/net/tls.h: a TLS session on a non-blocking socket, for clients and peers alike.
 * OpenSSL by itself makes a system call or two for each record of 16 KiB. Here records pass
 * through buffers that all sessions of a loop share, so a turn reads once and writes once. */
#pragma once
#include "proto/bytes.h"

#include <openssl/types.h>
#include <sys/uio.h>

enum { TLS_RECORD_BYTES = 16 * KIB, TLS_BATCH_BYTES = 256 * KIB };

struct tls_buffers;
struct tls;

struct tls_buffers *tls_buffers_new(void);
void tls_buffers_free(struct tls_buffers *buffers);

/* Takes over `ssl` but not `fd`. A handshake that is not over goes on as the session is used. */
struct tls *tls_new(struct tls_buffers *buffers, SSL *ssl, int fd);
void tls_free(struct tls *t);

/* Like recv, of TLS_BATCH_BYTES at most. Before another session fetches, call tls_read until it
 * has no more, which may be a record more than was fetched. */
ssize_t tls_fetch(struct tls *t, size_t max_bytes);
/* Returns less than `size` only when it has used up what was fetched. */
size_t tls_read(struct tls *t, uint8_t *to, size_t size);
/* The other side has said goodbye, or something invalid. */
bool tls_has_ended(const struct tls *t);

/* Like sendmsg. What it does not count as sent must be offered again, first. */
ssize_t tls_send(struct tls *t, const struct iovec *pieces, size_t count);
/* The socket is full: call tls_send again when it has room. */
bool tls_is_blocked(const struct tls *t);
/* Tells the other side that the end of the data is no accident. */
void tls_say_goodbye(struct tls *t);

/* Why this thread's last call to OpenSSL failed, as a constant text. Empties its list of errors. */
const char *tls_take_error(void);
/* Whether this could be the first byte that a TLS client sends. */
static inline bool tls_starts_with(uint8_t byte)
{
    return byte == 0x16;
}
