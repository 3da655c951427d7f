#include "broker/catalog/topic.h"

#include "proto/codec_testkit.h"
#include "proto/containers.h"

static size_t count_matches(struct topic_tree *tree, const char *key)
{
    void **values = nullptr;
    topic_match(tree, bytes_of_string(key), &values);
    size_t count = arrlenu(values);
    arrfree(values);
    return count;
}

static bool matches(const char *pattern, const char *key)
{
    struct topic_tree *tree = topic_tree_new();
    struct topic_node *node = topic_add(tree, bytes_of_string(pattern), tree);
    size_t count = count_matches(tree, key);
    assert_true(count <= 1);
    topic_remove(tree, node);
    topic_tree_free(tree);
    return count == 1;
}

static void test_patterns_match_as_in_rabbitmq(void **)
{
    const char *keys[] = {"", "a", "a.", ".", "a.b", "a..b", "a.x.y.b", "ab", "a*"};
    const struct {
        const char *pattern, *want; /* One mark for each key. */
    } cases[] = {
        {"#", "YYYYYYYYY"},   {"#.#", "YYYYYYYYY"},   {"*.#", "-YYYYYYYY"},   {"*", "-Y-----YY"},
        {"", "Y--------"},    {"a.#", "-YY-YYY--"},   {"#.a", "-Y-------"},   {"a.*", "--Y-Y----"},
        {"*.*", "--YYY----"}, {"a.#.b", "----YYY--"}, {"a.*.b", "-----Y---"}, {"a*", "--------Y"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        for (size_t k = 0; k < ARRAY_LEN(keys); k++)
            if (matches(cases[i].pattern, keys[k]) != (cases[i].want[k] == 'Y'))
                fail_msg("pattern '%s', key '%s'", cases[i].pattern, keys[k]);
}

/* Backtracking would never finish these. */
static void test_many_wildcards_meet_a_long_key(void **)
{
    char key[256] = "", hashes[256] = "", mixed[256] = "";
    for (size_t i = 0; i < 253; i++) {
        key[i] = "a."[i % 2];
        hashes[i] = "#."[i % 2];
        mixed[i] = "#.a."[i % 4];
    }
    assert_true(matches(hashes, key) && matches(mixed, key));
    hashes[252] = mixed[252] = 'z';
    assert_false(matches(hashes, key) || matches(mixed, key));
}

enum { TEXT_SIZE = 16 };

/* The definition of a match. nullptr stands for no words. */
static bool model_matches(const char *pattern, const char *key)
{
    if (!pattern)
        return !key;
    size_t pattern_len = strcspn(pattern, "."), key_len = key ? strcspn(key, ".") : 0;
    const char *pattern_rest = pattern[pattern_len] ? pattern + pattern_len + 1 : nullptr;
    const char *key_rest = key && key[key_len] ? key + key_len + 1 : nullptr;
    if (*pattern == '#')
        return model_matches(pattern_rest, key) || (key && model_matches(pattern, key_rest));
    if (!key)
        return false;
    bool same = pattern_len == key_len && strncmp(pattern, key, key_len) == 0;
    return (same || *pattern == '*') && model_matches(pattern_rest, key_rest);
}

static void pick_text(unsigned *seed, char out[TEXT_SIZE])
{
    const char *words[] = {"a", "b", "", "*", "#"};
    char *end = out;
    *end = '\0';
    for (size_t left = pick_below(seed, 6); left--;)
        end = stpcpy(stpcpy(end, words[pick_below(seed, ARRAY_LEN(words))]), left ? "." : "");
}

struct slot {
    char pattern[TEXT_SIZE];
    struct topic_node *node;
    int hits;
};

static void toggle(struct topic_tree *tree, struct slot *slot, unsigned *seed)
{
    if (slot->node) {
        assert_ptr_equal(topic_find(tree, bytes_of_string(slot->pattern)), slot);
        topic_remove(tree, slot->node);
        slot->node = nullptr;
        return;
    }
    pick_text(seed, slot->pattern);
    if (!topic_find(tree, bytes_of_string(slot->pattern)))
        slot->node = topic_add(tree, bytes_of_string(slot->pattern), slot);
}

static void test_a_changing_tree_agrees_with_the_definition(void **)
{
    unsigned seed = 1;
    struct topic_tree *tree = topic_tree_new();
    struct slot slots[64] = {}, *end = slots + ARRAY_LEN(slots);
    for (int round = 0; round < 10000; round++) {
        toggle(tree, &slots[pick_below(&seed, ARRAY_LEN(slots))], &seed);

        char key[TEXT_SIZE];
        void **values = nullptr;
        pick_text(&seed, key);
        topic_match(tree, bytes_of_string(key), &values);
        ARRAY_FOREACH (value, values)
            ((struct slot *)*value)->hits++;
        arrfree(values);

        for (struct slot *slot = slots; slot < end; slot++) {
            const char *pattern = *slot->pattern ? slot->pattern : nullptr;
            if (slot->hits != (slot->node && model_matches(pattern, *key ? key : nullptr)))
                fail_msg("round %d: pattern '%s', key '%s'", round, slot->pattern, key);
            slot->hits = 0;
        }
    }
    for (struct slot *slot = slots; slot < end; slot++)
        if (slot->node)
            topic_remove(tree, slot->node);
    topic_tree_free(tree);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_patterns_match_as_in_rabbitmq),
        cmocka_unit_test(test_many_wildcards_meet_a_long_key),
        cmocka_unit_test(test_a_changing_tree_agrees_with_the_definition),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
