#include "broker/net/peer_keys.h"

#include <openssl/err.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>

static const char IDENTITY[] = "tercet peer";
static const char CIPHER_NAME[] = "TLS_AES_128_GCM_SHA256";
static const uint8_t CIPHER_ID[] = {0x13, 0x01};

static void derive(const EVP_MD *digest, struct bytes key, const char *purpose, uint8_t *out)
{
    INVARIANT(HMAC(digest, key.ptr, (int)key.len, (const uint8_t *)purpose, strlen(purpose), out,
                   nullptr) != nullptr);
}

struct bytes peer_keys_begin(struct peer_keys *keys, const char *secret, bool we_dialled)
{
    struct spake2 *exchange = &keys->exchange;
    exchange->is_first = we_dialled;
    derive(EVP_sha512(), bytes_of_string(secret), IDENTITY, exchange->secret);
    INVARIANT(RAND_bytes(exchange->random, sizeof exchange->random) == 1);
    spake2_make_share(exchange);
    return (struct bytes){exchange->share, sizeof exchange->share};
}

bool peer_keys_finish(struct peer_keys *keys, struct bytes their_share,
                      const struct bytes hellos[2])
{
    bool valid = spake2_finish(&keys->exchange, their_share, hellos, keys->key);
    ERR_clear_error();
    return valid;
}

void peer_keys_make_proof(const struct peer_keys *keys, bool of_dialer,
                          uint8_t proof[PEER_PROOF_BYTES])
{
    derive(EVP_sha256(), (struct bytes){keys->key, sizeof keys->key},
           of_dialer ? "dialer" : "acceptor", proof);
}

static int find_session(SSL *ssl, const uint8_t *, size_t, SSL_SESSION **session)
{
    const struct peer_keys *keys = SSL_get_app_data(ssl);
    uint8_t key[SPAKE2_KEY_BYTES];
    derive(EVP_sha256(), (struct bytes){keys->key, sizeof keys->key}, "pre-shared key", key);
    *session = SSL_SESSION_new();
    INVARIANT(*session && SSL_SESSION_set1_master_key(*session, key, sizeof key) &&
              SSL_SESSION_set_cipher(*session, SSL_CIPHER_find(ssl, CIPHER_ID)) &&
              SSL_SESSION_set_protocol_version(*session, TLS1_3_VERSION));
    OPENSSL_cleanse(key, sizeof key);
    return 1;
}

static int offer_session(SSL *ssl, const EVP_MD *, const uint8_t **identity, size_t *len,
                         SSL_SESSION **session)
{
    *identity = (const uint8_t *)IDENTITY;
    *len = strlen(IDENTITY);
    return find_session(ssl, *identity, *len, session);
}

SSL_CTX *peer_keys_new_context(void)
{
    SSL_CTX *context = SSL_CTX_new(TLS_method());
    INVARIANT(context && SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) &&
              SSL_CTX_set_ciphersuites(context, CIPHER_NAME) &&
              SSL_CTX_set_num_tickets(context, 0));
    SSL_CTX_clear_options(context, SSL_OP_ALLOW_NO_DHE_KEX | SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_psk_use_session_callback(context, offer_session);
    SSL_CTX_set_psk_find_session_callback(context, find_session);
    return context;
}

SSL *peer_keys_new_session(struct peer_keys *keys, SSL_CTX *context)
{
    SSL *ssl = SSL_new(context);
    INVARIANT(ssl && SSL_set_app_data(ssl, keys));
    if (keys->exchange.is_first) {
        /* No authority is trusted, so an acceptor cannot show a certificate in place of the key. */
        SSL_set_verify(ssl, SSL_VERIFY_PEER, nullptr);
        SSL_set_connect_state(ssl);
    } else {
        SSL_set_accept_state(ssl);
    }
    return ssl;
}
