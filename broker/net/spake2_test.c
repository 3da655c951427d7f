#include "broker/net/spake2.h"

#include <openssl/crypto.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* The first test vector of RFC 9382. */
static const char SECRET[] = "2ee57912099d31560b3a44b1184b9b4866e904c49d12ac5042c97dca461b1a5f";
static const char *const RANDOM[] = {
    "43dd0fd7215bdcb482879fca3220c6a968e66d70b1356cac18bb26c84a78d729",
    "dcb60106f276b02606d8ef0a328c02e4b629f84f89786af5befb0bc75b6e66be"};
static const char KEY_START[] = "0e0672dc86f8e45565d338b0540abe69";

static void store_hex(uint8_t *to, size_t size, const char *hex)
{
    size_t len = strlen(hex) / 2;
    assert_true(OPENSSL_hexstr2buf_ex(to + size - len, len, nullptr, hex, '\0'));
}

static struct spake2 side(bool is_first, const char *secret)
{
    struct spake2 s = {.is_first = is_first};
    store_hex(s.secret, sizeof s.secret, secret);
    store_hex(s.random, sizeof s.random, RANDOM[!is_first]);
    spake2_make_share(&s);
    return s;
}

static bool gives_known_key(struct spake2 ours, struct spake2 theirs, const char *second_name)
{
    uint8_t key[SPAKE2_KEY_BYTES], known[sizeof KEY_START / 2];
    const struct bytes names[] = {BYTES_LITERAL("server"), bytes_of_string(second_name)};
    store_hex(known, sizeof known, KEY_START);
    assert_true(
        spake2_finish(&ours, (struct bytes){theirs.share, sizeof theirs.share}, names, key));
    return memcmp(key, known, sizeof known) == 0;
}

static void test_both_sides_get_the_key_of_the_rfc(void **)
{
    assert_true(gives_known_key(side(true, SECRET), side(false, SECRET), "client"));
    assert_true(gives_known_key(side(false, SECRET), side(true, SECRET), "client"));
}

static void test_another_secret_name_or_role_gives_another_key(void **)
{
    assert_false(gives_known_key(side(true, SECRET), side(false, "01"), "client"));
    assert_false(gives_known_key(side(true, SECRET), side(false, SECRET), "other"));
    assert_false(gives_known_key(side(true, SECRET), side(true, SECRET), "client"));
}

static void test_a_share_must_be_a_point(void **)
{
    struct spake2 theirs = side(false, SECRET);
    theirs.share[SPAKE2_SHARE_BYTES - 1] ^= 1;
    const struct bytes shares[] = {{theirs.share, sizeof theirs.share}, BYTES_LITERAL("\0"), {}};
    for (size_t i = 0; i < ARRAY_LEN(shares); i++) {
        struct spake2 ours = side(true, SECRET);
        uint8_t key[SPAKE2_KEY_BYTES];
        assert_false(spake2_finish(&ours, shares[i], (struct bytes[2]){}, key));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_both_sides_get_the_key_of_the_rfc),
        cmocka_unit_test(test_another_secret_name_or_role_gives_another_key),
        cmocka_unit_test(test_a_share_must_be_a_point),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
