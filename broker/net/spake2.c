#include "broker/net/spake2.h"

#include <openssl/ec.h>
#include <openssl/obj_mac.h>
#include <openssl/sha.h>

enum { ORDER_BYTES = 32 };

/* The RFC's points M and N, whose logarithms nobody knows. */
static const char FIRST_MASK[] =
    "02886e2f97ace46e55ba9dd7242579f2993b64e16ef3dcab95afd497333d8fa12f";
static const char SECOND_MASK[] =
    "03d8bbd6c639c62937b04d997f38c3770719c629d7014d49a24b4f98baa1292b49";

struct curve {
    EC_GROUP *group;
    BN_CTX *scratch;
    BIGNUM *secret, *random;
    EC_POINT *point, *mask;
};

static BIGNUM *scalar_of(const struct curve *c, const uint8_t bytes[SPAKE2_SCALAR_BYTES])
{
    BIGNUM *scalar = BN_bin2bn(bytes, SPAKE2_SCALAR_BYTES, nullptr);
    INVARIANT(scalar != nullptr);
    BN_set_flags(scalar, BN_FLG_CONSTTIME);
    INVARIANT(BN_nnmod(scalar, scalar, EC_GROUP_get0_order(c->group), c->scratch));
    return scalar;
}

/* `mask` is what the secret adds to that side's share. Each product is computed by itself, as
 * only then does OpenSSL take the same time for every scalar. */
static struct curve curve_open(const struct spake2 *s, bool mask_of_first)
{
    struct curve c = {EC_GROUP_new_by_curve_name(NID_X9_62_prime256v1), .scratch = BN_CTX_new()};
    INVARIANT(c.group && c.scratch);
    c.secret = scalar_of(&c, s->secret);
    c.random = scalar_of(&c, s->random);
    c.point =
        EC_POINT_hex2point(c.group, mask_of_first ? FIRST_MASK : SECOND_MASK, nullptr, c.scratch);
    c.mask = EC_POINT_new(c.group);
    INVARIANT(c.point && c.mask &&
              EC_POINT_mul(c.group, c.mask, nullptr, c.point, c.secret, c.scratch));
    return c;
}

static void curve_close(struct curve *c)
{
    EC_POINT_clear_free(c->mask);
    EC_POINT_clear_free(c->point);
    BN_clear_free(c->random);
    BN_clear_free(c->secret);
    BN_CTX_free(c->scratch);
    EC_GROUP_free(c->group);
}

/* False for the point at infinity. */
static bool store_point(const struct curve *c, const EC_POINT *point,
                        uint8_t to[SPAKE2_SHARE_BYTES])
{
    return EC_POINT_point2oct(c->group, point, POINT_CONVERSION_UNCOMPRESSED, to,
                              SPAKE2_SHARE_BYTES, c->scratch) == SPAKE2_SHARE_BYTES;
}

void spake2_make_share(struct spake2 *s)
{
    struct curve c = curve_open(s, s->is_first);
    INVARIANT(EC_POINT_mul(c.group, c.point, c.random, nullptr, nullptr, c.scratch) &&
              EC_POINT_add(c.group, c.point, c.point, c.mask, c.scratch) &&
              store_point(&c, c.point, s->share));
    curve_close(&c);
}

static void write_item(struct writer *transcript, struct bytes item)
{
    uint64_t len = htole64(item.len);
    write_bytes(transcript, (struct bytes){(const uint8_t *)&len, sizeof len});
    write_bytes(transcript, item);
}

bool spake2_finish(struct spake2 *s, struct bytes their_share, const struct bytes names[2],
                   uint8_t key[SPAKE2_KEY_BYTES])
{
    struct curve c = curve_open(s, !s->is_first);
    uint8_t shared[SPAKE2_SHARE_BYTES] = {}, secret[ORDER_BYTES];
    bool valid =
        their_share.len == SPAKE2_SHARE_BYTES &&
        EC_POINT_oct2point(c.group, c.point, their_share.ptr, their_share.len, c.scratch) &&
        EC_POINT_invert(c.group, c.mask, c.scratch) &&
        EC_POINT_add(c.group, c.point, c.point, c.mask, c.scratch) &&
        EC_POINT_mul(c.group, c.mask, nullptr, c.point, c.random, c.scratch) &&
        store_point(&c, c.mask, shared);
    INVARIANT(BN_bn2binpad(c.secret, secret, sizeof secret) == sizeof secret);
    curve_close(&c);

    struct bytes ours = {s->share, sizeof s->share};
    struct writer transcript = {};
    write_item(&transcript, names[0]);
    write_item(&transcript, names[1]);
    write_item(&transcript, s->is_first ? ours : their_share);
    write_item(&transcript, s->is_first ? their_share : ours);
    write_item(&transcript, (struct bytes){shared, sizeof shared});
    write_item(&transcript, (struct bytes){secret, sizeof secret});
    SHA256(transcript.data, transcript.len, key);
    OPENSSL_cleanse(transcript.data, transcript.len);
    writer_free(&transcript);
    OPENSSL_cleanse(shared, sizeof shared);
    OPENSSL_cleanse(secret, sizeof secret);
    OPENSSL_cleanse(s->secret, sizeof s->secret);
    OPENSSL_cleanse(s->random, sizeof s->random);
    return valid;
}
