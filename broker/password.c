#include "broker/password.h"

#include "proto/protobuf.h"
#include "proto/soundness.h"

#include <openssl/evp.h>
#include <openssl/rand.h>

/* OpenSSL allocates in each iteration, so under AddressSanitizer a tenth of them take as long. */
enum { ITERATIONS = (__has_feature(address_sanitizer) ? 25 : 250) * 1000 };
enum { MAX_SALT_BYTES = 16, MAX_TEXT_BYTES = 128 };

#define SLOW PB__PASSWORD_HASH__ALGORITHM__PBKDF2_SHA256
#define QUICK PB__PASSWORD_HASH__ALGORITHM__SHA256

/* As text, a hash is the base64 of its salt and its digest; ours has its iterations before them. */
static const struct algorithm {
    const char *name;
    const EVP_MD *(*digest)(void);
    size_t salt_bytes;
} ALGORITHMS[] = {
    [SLOW] = {"tercet_password_hashing_pbkdf2_sha256", EVP_sha256, MAX_SALT_BYTES},
    [QUICK] = {"rabbit_password_hashing_sha256", EVP_sha256, 4},
    [PB__PASSWORD_HASH__ALGORITHM__SHA512] = {"rabbit_password_hashing_sha512", EVP_sha512, 4},
    [PB__PASSWORD_HASH__ALGORITHM__MD5] = {"rabbit_password_hashing_md5", EVP_md5, 4},
};

static size_t digest_bytes(Pb__PasswordHash__Algorithm algorithm)
{
    return (size_t)EVP_MD_get_size(ALGORITHMS[algorithm].digest());
}

/* False if OpenSSL is set up to refuse the algorithm. */
static bool derive(const Pb__PasswordHash *hash, struct bytes password, uint8_t *digest)
{
    const EVP_MD *md = ALGORITHMS[hash->algorithm].digest();
    if (hash->algorithm == SLOW)
        return PKCS5_PBKDF2_HMAC((const char *)password.ptr, (int)password.len, hash->salt.data,
                                 (int)hash->salt.len, (int)hash->iterations, md,
                                 EVP_MD_get_size(md), digest);
    struct writer salted = {};
    write_bytes(&salted, bytes_of_pb(hash->salt));
    write_bytes(&salted, password);
    bool done = EVP_Digest(salted.data, salted.len, digest, nullptr, md, nullptr);
    writer_free(&salted);
    return done;
}

static Pb__PasswordHash *make(Pb__PasswordHash__Algorithm algorithm, struct bytes password)
{
    uint8_t salt[MAX_SALT_BYTES], digest[EVP_MAX_MD_SIZE];
    Pb__PasswordHash hash = PB__PASSWORD_HASH__INIT;
    hash.algorithm = algorithm;
    hash.iterations = algorithm == SLOW ? ITERATIONS : 0;
    hash.salt = (ProtobufCBinaryData){ALGORITHMS[algorithm].salt_bytes, salt};
    hash.digest = (ProtobufCBinaryData){digest_bytes(algorithm), digest};
    INVARIANT(RAND_bytes(salt, sizeof salt) == 1 && derive(&hash, password, digest));
    return protobuf_clone(&hash.base);
}

Pb__PasswordHash *password_hash(struct bytes password)
{
    return make(SLOW, password);
}

Pb__PasswordHash *password_hash_quickly(struct bytes password)
{
    return make(QUICK, password);
}

bool password_is_slow(const Pb__PasswordHash *hash)
{
    return !hash || hash->algorithm == SLOW;
}

bool password_matches(const Pb__PasswordHash *hash, struct bytes password)
{
    uint8_t digest[EVP_MAX_MD_SIZE];
    if (!hash) {
        protobuf_free(password_hash(password));
        return false;
    }
    return hash->digest.len == digest_bytes(hash->algorithm) && derive(hash, password, digest) &&
           CRYPTO_memcmp(digest, hash->digest.data, hash->digest.len) == 0;
}

bool password_hashes_equal(const Pb__PasswordHash *a, const Pb__PasswordHash *b)
{
    return a && b && a->algorithm == b->algorithm && a->iterations == b->iterations &&
           bytes_equal(bytes_of_pb(a->salt), bytes_of_pb(b->salt)) &&
           bytes_equal(bytes_of_pb(a->digest), bytes_of_pb(b->digest));
}

static bool read_hash(struct bytes raw, Pb__PasswordHash *hash)
{
    struct reader r = {.rest = raw};
    hash->iterations = hash->algorithm == SLOW ? read_u32(&r) : 0;
    hash->salt = pb_of_bytes(read_bytes(&r, ALGORITHMS[hash->algorithm].salt_bytes));
    hash->digest = pb_of_bytes(read_bytes(&r, digest_bytes(hash->algorithm)));
    return !r.failed && r.rest.len == 0 &&
           (hash->algorithm != SLOW ||
            (hash->iterations > 0 && hash->iterations <= MAX_HASH_ITERATIONS));
}

enum status password_hash_parse(struct bytes algorithm, struct bytes text, Pb__PasswordHash **out,
                                struct amqp_error *err)
{
    *out = nullptr;
    if (text.len == 0)
        return ST_OK;
    uint8_t raw[MAX_TEXT_BYTES];
    int len = text.len <= MAX_TEXT_BYTES ? EVP_DecodeBlock(raw, text.ptr, (int)text.len) : 0;
    /* OpenSSL counts the padding too. */
    for (size_t end = text.len; len > 0 && end > 0 && text.ptr[end - 1] == '='; end--)
        len--;
    bool is_known = false;
    /* Old exports name no algorithm, but each has a length of its own. */
    for (size_t i = 0; i < ARRAY_LEN(ALGORITHMS); i++) {
        if (algorithm.len > 0 && !bytes_is(algorithm, ALGORITHMS[i].name))
            continue;
        is_known = true;
        Pb__PasswordHash hash = PB__PASSWORD_HASH__INIT;
        hash.algorithm = (Pb__PasswordHash__Algorithm)i;
        if (len > 0 && read_hash((struct bytes){raw, (size_t)len}, &hash)) {
            *out = protobuf_clone(&hash.base);
            return ST_OK;
        }
    }
    if (!is_known)
        return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                           "unknown hashing_algorithm '%.*s'; RabbitMQ's sha256, sha512 and md5 "
                           "are known, as in %s",
                           BYTES_FORMAT(algorithm), ALGORITHMS[QUICK].name);
    return amqp_refuse(err, AMQP_PRECONDITION_FAILED,
                       "password_hash is not the base64 of a salt and a digest of its "
                       "hashing_algorithm");
}

const char *password_algorithm_name(const Pb__PasswordHash *hash)
{
    return ALGORITHMS[hash ? hash->algorithm : QUICK].name;
}

struct password_text password_hash_text(const Pb__PasswordHash *hash)
{
    struct password_text out = {""};
    if (!hash)
        return out;
    struct writer raw = {};
    if (hash->algorithm == SLOW)
        write_u32(&raw, hash->iterations);
    write_bytes(&raw, bytes_of_pb(hash->salt));
    write_bytes(&raw, bytes_of_pb(hash->digest));
    EVP_EncodeBlock((unsigned char *)out.text, raw.data, (int)raw.len);
    writer_free(&raw);
    return out;
}
