#include "broker/net/certificate.h"

#include "broker/net/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <sys/stat.h>
#include <xxhash.h>

/* All have forward secrecy and authenticate what they encrypt. */
static const char CIPHERS_1_2[] = "ECDHE+AES128+AESGCM:ECDHE+AESGCM:ECDHE+CHACHA20";
static const char CIPHERS_1_3[] =
    "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256";

enum { SECURITY_LEVEL = 2 }; /* No RSA under 2048 bits, and no SHA-1. */

static const unsigned long NAME_STYLE = XN_FLAG_RFC2253 & ~ASN1_STRFLGS_ESC_MSB;

struct loading {
    const struct settings *settings;
    struct certificate *result;
    bool key_is_encrypted;
};

static bool refuse(const struct loading *l, const char *key, const char *path, const char *problem)
{
    snprintf(l->result->text, sizeof l->result->text, "%s %.500s: %s", key, path, problem);
    ERR_clear_error();
    return false;
}

/* Without this, OpenSSL would ask on the terminal. */
static int give_password(char *to, int size, int, void *loading)
{
    struct loading *l = loading;
    l->key_is_encrypted = true;
    return MIN(snprintf(to, (size_t)size, "%s", l->settings->tls_key_password), size - 1);
}

static const char *explain_file_error(const char *if_malformed)
{
    unsigned long error = ERR_peek_error();
    bool is_telling = ERR_SYSTEM_ERROR(error) || ERR_GET_LIB(error) == ERR_LIB_SSL;
    return is_telling && ERR_GET_REASON(error) != ERR_R_PEM_LIB ? tls_take_error() : if_malformed;
}

static bool use_chain(const struct loading *l, SSL_CTX *context)
{
    const char *path = l->settings->tls_cert;
    return SSL_CTX_use_certificate_chain_file(context, path) ||
           refuse(l, "tls-cert", path,
                  explain_file_error("expected whole certificates in PEM format, each from "
                                     "-----BEGIN CERTIFICATE----- to its END line"));
}

static bool use_key(struct loading *l, SSL_CTX *context)
{
    const char *path = l->settings->tls_key, *problem = nullptr;
    BIO *file = BIO_new_file(path, "re");
    EVP_PKEY *key = file ? PEM_read_bio_PrivateKey(file, nullptr, give_password, l) : nullptr;
    if (!key && l->key_is_encrypted)
        problem = l->settings->tls_key_password[0] ? "tls-key-password does not decrypt it"
                                                   : "it is encrypted; set tls-key-password";
    else if (!key)
        problem = explain_file_error("expected a whole private key in PEM format");
    else if (!X509_check_private_key(SSL_CTX_get0_certificate(context), key))
        problem = "it is not the key of the first certificate in tls-cert";
    else if (!SSL_CTX_use_PrivateKey(context, key))
        problem = tls_take_error();
    EVP_PKEY_free(key);
    BIO_free(file);
    return !problem || refuse(l, "tls-key", path, problem);
}

static bool use_authorities(const struct loading *l, SSL_CTX *context)
{
    const char *path = l->settings->tls_client_ca;
    if (!path[0])
        return true;
    STACK_OF(X509_NAME) *names =
        SSL_CTX_load_verify_file(context, path) ? SSL_load_client_CA_file(path) : nullptr;
    if (!names)
        return refuse(l, "tls-client-ca", path,
                      explain_file_error("expected whole certificates in PEM format"));
    SSL_CTX_set_client_CA_list(context, names);
    X509_STORE *store = SSL_CTX_get_cert_store(context);
    STACK_OF(X509_OBJECT) *objects = X509_STORE_get0_objects(store);
    for (int i = 0; i < sk_X509_OBJECT_num(objects); i++)
        if (X509_OBJECT_get_type(sk_X509_OBJECT_value(objects, i)) == X509_LU_CRL)
            X509_STORE_set_flags(store, X509_V_FLAG_CRL_CHECK);
    return true;
}

static void describe(struct certificate *c)
{
    const X509 *leaf = SSL_CTX_get0_certificate(c->context);
    const ASN1_TIME *start = X509_get0_notBefore(leaf), *end = X509_get0_notAfter(leaf);
    c->is_current = X509_cmp_current_time(start) < 0 && X509_cmp_current_time(end) > 0;
    BIO *text = BIO_new(BIO_s_mem());
    INVARIANT(text != nullptr);
    X509_NAME_print_ex(text, X509_get_subject_name(leaf), 0, NAME_STYLE);
    BIO_puts(text, ", valid from ");
    ASN1_TIME_print_ex(text, start, ASN1_DTFLGS_ISO8601);
    BIO_puts(text, " to ");
    ASN1_TIME_print_ex(text, end, ASN1_DTFLGS_ISO8601);
    BIO_read(text, c->text, sizeof c->text - 1);
    BIO_free(text);
}

struct certificate certificate_load(const struct settings *settings)
{
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    INVARIANT(context && SSL_CTX_set_cipher_list(context, CIPHERS_1_2) &&
              SSL_CTX_set_ciphersuites(context, CIPHERS_1_3));
    /* The machine's own OpenSSL configuration may ask for more, but not for less. */
    SSL_CTX_set_min_proto_version(context,
                                  MAX(SSL_CTX_get_min_proto_version(context), TLS1_2_VERSION));
    SSL_CTX_set_security_level(context, MAX(SSL_CTX_get_security_level(context), SECURITY_LEVEL));
    SSL_CTX_set_options(context, SSL_OP_CIPHER_SERVER_PREFERENCE | SSL_OP_PRIORITIZE_CHACHA |
                                     SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
    /* A resumed session would outlive the revocation of its certificate. */
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);

    struct certificate result = {};
    struct loading l = {settings, &result, false};
    if (use_chain(&l, context) && use_key(&l, context) && use_authorities(&l, context)) {
        result.context = context;
        describe(&result);
    } else {
        SSL_CTX_free(context);
    }
    ERR_clear_error();
    return result;
}

uint64_t certificate_stamp(const struct settings *settings)
{
    const char *paths[] = {settings->tls_cert, settings->tls_key, settings->tls_client_ca};
    uint64_t stamp = 0;
    for (size_t i = 0; i < ARRAY_LEN(paths); i++) {
        struct stat file = {};
        stat(paths[i], &file);
        const int64_t facts[] = {(int64_t)file.st_ino, file.st_size, file.st_ctim.tv_sec,
                                 file.st_ctim.tv_nsec};
        stamp = XXH3_64bits_withSeed(facts, sizeof facts, stamp);
    }
    return stamp;
}

/* A name that is cut short, at the end of the buffer or at a NUL, could be somebody else's. */
static void take_name(char user[CERTIFICATE_USER_SIZE], const void *name, long len)
{
    if (len > 0 && len < CERTIFICATE_USER_SIZE && !memchr(name, '\0', (size_t)len))
        snprintf(user, CERTIFICATE_USER_SIZE, "%.*s", (int)len, (const char *)name);
}

static void take_string(char user[CERTIFICATE_USER_SIZE], const ASN1_STRING *string)
{
    unsigned char *utf8 = nullptr;
    int len = ASN1_STRING_to_UTF8(&utf8, string);
    take_name(user, utf8, len);
    OPENSSL_free(utf8);
}

static void take_distinguished_name(char user[CERTIFICATE_USER_SIZE], const X509_NAME *subject)
{
    BIO *text = BIO_new(BIO_s_mem());
    INVARIANT(text != nullptr);
    if (X509_NAME_print_ex(text, subject, 0, NAME_STYLE) > 0) {
        char *name;
        long len = BIO_get_mem_data(text, &name);
        take_name(user, name, len);
    }
    BIO_free(text);
}

static void take_only_common_name(char user[CERTIFICATE_USER_SIZE], const X509_NAME *subject)
{
    int at = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
    if (at >= 0 && X509_NAME_get_index_by_NID(subject, NID_commonName, at) < 0)
        take_string(user, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, at)));
}

static void take_alternative_name(char user[CERTIFICATE_USER_SIZE], const X509 *leaf, int wanted)
{
    GENERAL_NAMES *names = X509_get_ext_d2i(leaf, NID_subject_alt_name, nullptr, nullptr);
    for (int i = 0, type; i < sk_GENERAL_NAME_num(names); i++) {
        const void *value = GENERAL_NAME_get0_value(sk_GENERAL_NAME_value(names, i), &type);
        if (type == wanted) {
            take_string(user, value);
            break;
        }
    }
    GENERAL_NAMES_free(names);
}

void certificate_name_user(const SSL *ssl, enum login_from from, char user[CERTIFICATE_USER_SIZE])
{
    static const int TYPES[] = {
        [LOGIN_FROM_DNS] = GEN_DNS, [LOGIN_FROM_EMAIL] = GEN_EMAIL, [LOGIN_FROM_URI] = GEN_URI};
    const X509 *leaf = SSL_get0_peer_certificate(ssl);
    user[0] = '\0';
    if (!leaf || SSL_get_verify_result(ssl) != X509_V_OK)
        return;
    if (from == LOGIN_FROM_DISTINGUISHED_NAME)
        take_distinguished_name(user, X509_get_subject_name(leaf));
    else if (from == LOGIN_FROM_COMMON_NAME)
        take_only_common_name(user, X509_get_subject_name(leaf));
    else
        take_alternative_name(user, leaf, TYPES[from]);
    ERR_clear_error();
}
