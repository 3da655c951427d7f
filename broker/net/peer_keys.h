/* broker/net/peer_keys.h: what the cluster's secret gives one connection between peers.
 *
 * A TLS pre-shared key made straight from the secret would let anyone who sees a ClientHello test
 * guesses at leisure. So the peers' hellos carry SPAKE2 shares, and the pre-shared key is what
 * comes of those. It also covers the hellos, so that nobody can alter them. */
#pragma once
#include "broker/net/spake2.h"

#include <openssl/types.h>

enum { PEER_PROOF_BYTES = 32 };

struct peer_keys {
    struct spake2 exchange;
    uint8_t key[SPAKE2_KEY_BYTES];
};

/* Returns the share for our hello. */
struct bytes peer_keys_begin(struct peer_keys *keys, const char *secret, bool we_dialled);
/* `hellos` are the dialer's and the acceptor's. Returns false if the share is malformed. */
bool peer_keys_finish(struct peer_keys *keys, struct bytes their_share,
                      const struct bytes hellos[2]);
void peer_keys_make_proof(const struct peer_keys *keys, bool of_dialer,
                          uint8_t proof[PEER_PROOF_BYTES]);

/* TLS 1.3 with a fresh Diffie-Hellman key for each connection, and no certificates. */
SSL_CTX *peer_keys_new_context(void);
/* `keys` must outlive the session. */
SSL *peer_keys_new_session(struct peer_keys *keys, SSL_CTX *context);
