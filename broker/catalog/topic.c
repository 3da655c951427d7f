/* The patterns form a trie of words, which a match runs as a nondeterministic automaton: it keeps
 * the set of nodes that the words so far can reach. A node is in the set at most once, so a word
 * costs one step per node reached, where backtracking over `#` would take exponential time. */
#include "broker/catalog/topic.h"

/* The keys of the hash table are edges, which point at their words. */
#define HASH_KEYCMP(a, b, len) edges_differ((const void *)(a), (const void *)(b))
#include "proto/containers.h"

struct edge {
    struct topic_node *parent;
    struct bytes word;
};

struct topic_node {
    struct edge edge;
    UT_hash_handle hh;
    struct topic_node *one_word, *any_words; /* The children `*` and `#`. */
    size_t literal_count;                    /* The other children. */
    bool repeats;                            /* This is a `#`. */
    uint64_t reached_at_step;
    void *value; /* nullptr unless a pattern ends here. */
    uint8_t word[];
};

struct topic_tree {
    struct topic_node *root;
    struct topic_node *literals[HASH_PARTS]; /* For all: a table per node would cost 600 bytes. */
    uint64_t step;
    struct topic_node **reached, **previous; /* Scratch. */
};

struct words {
    struct bytes rest;
    bool more;
};

static struct words words_of(struct bytes text)
{
    return (struct words){text, text.len > 0};
}

static bool next_word(struct words *words, struct bytes *out)
{
    if (!words->more)
        return false;
    const uint8_t *dot = memchr(words->rest.ptr, '.', words->rest.len);
    *out = bytes_slice(words->rest, 0, dot ? (size_t)(dot - words->rest.ptr) : words->rest.len);
    words->more = dot != nullptr;
    if (dot)
        words->rest = bytes_from(words->rest, out->len + 1);
    return true;
}

static bool edges_differ(const struct edge *a, const struct edge *b)
{
    return a->parent != b->parent || !bytes_equal(a->word, b->word);
}

static unsigned edge_hash(const struct edge *edge)
{
    return (unsigned)XXH3_64bits_withSeed(edge->word.ptr, edge->word.len, (uintptr_t)edge->parent);
}

struct topic_tree *topic_tree_new(void)
{
    struct topic_tree *tree = NEW(struct topic_tree);
    tree->root = NEW(struct topic_node);
    return tree;
}

static bool is_unused(const struct topic_node *node)
{
    return !node->value && !node->one_word && !node->any_words && node->literal_count == 0;
}

void topic_tree_free(struct topic_tree *tree)
{
    if (!tree)
        return;
    INVARIANT(is_unused(tree->root));
    free(tree->root);
    arrfree(tree->reached);
    arrfree(tree->previous);
    free(tree);
}

static struct topic_node *find_literal(const struct topic_tree *tree, struct topic_node *parent,
                                       struct bytes word)
{
    if (parent->literal_count == 0)
        return nullptr;
    struct edge edge = {parent, word};
    unsigned hash = edge_hash(&edge);
    struct topic_node *child;
    HASH_FIND_BYHASHVALUE(hh, HASH_PART(tree->literals, hash), &edge, sizeof edge, hash, child);
    return child;
}

static struct topic_node *find_child(const struct topic_tree *tree, struct topic_node *parent,
                                     struct bytes word)
{
    if (bytes_is(word, "*"))
        return parent->one_word;
    if (bytes_is(word, "#"))
        return parent->repeats ? parent : parent->any_words;
    return find_literal(tree, parent, word);
}

static struct topic_node *add_child(struct topic_tree *tree, struct topic_node *parent,
                                    struct bytes word)
{
    struct topic_node *child = must_calloc(1, sizeof *child + word.len);
    bytes_store(child->word, word);
    child->edge = (struct edge){parent, {child->word, word.len}};
    if (bytes_is(word, "*")) {
        parent->one_word = child;
    } else if (bytes_is(word, "#")) {
        parent->any_words = child;
        child->repeats = true;
    } else {
        unsigned hash = edge_hash(&child->edge);
        HASH_ADD_BYHASHVALUE(hh, HASH_PART(tree->literals, hash), edge, sizeof child->edge, hash,
                             child);
        parent->literal_count++;
    }
    return child;
}

static void remove_child(struct topic_tree *tree, struct topic_node *parent,
                         struct topic_node *child)
{
    if (child == parent->one_word) {
        parent->one_word = nullptr;
    } else if (child == parent->any_words) {
        parent->any_words = nullptr;
    } else {
        HASH_PART_DELETE(hh, tree->literals, child);
        parent->literal_count--;
    }
    free(child);
}

void *topic_find(struct topic_tree *tree, struct bytes pattern)
{
    struct topic_node *node = tree->root;
    struct words words = words_of(pattern);
    for (struct bytes word; node && next_word(&words, &word);)
        node = find_child(tree, node, word);
    return node ? node->value : nullptr;
}

struct topic_node *topic_add(struct topic_tree *tree, struct bytes pattern, void *value)
{
    struct topic_node *node = tree->root;
    struct words words = words_of(pattern);
    for (struct bytes word; next_word(&words, &word);) {
        struct topic_node *child = find_child(tree, node, word);
        node = child ? child : add_child(tree, node, word);
    }
    INVARIANT(value && !node->value);
    node->value = value;
    return node;
}

void topic_remove(struct topic_tree *tree, struct topic_node *node)
{
    node->value = nullptr;
    while (node != tree->root && is_unused(node)) {
        struct topic_node *parent = node->edge.parent;
        remove_child(tree, parent, node);
        node = parent;
    }
}

/* Reaching a node reaches its `#` too, which may stand for no words. */
static inline void reach(struct topic_tree *tree, struct topic_node *node)
{
    for (; node && node->reached_at_step != tree->step; node = node->any_words) {
        node->reached_at_step = tree->step;
        arrput(tree->reached, node);
    }
}

static void begin_step(struct topic_tree *tree)
{
    struct topic_node **spare = tree->previous;
    tree->previous = tree->reached;
    tree->reached = spare;
    ARRAY_CLEAR(tree->reached);
    tree->step++;
}

void topic_match(struct topic_tree *tree, struct bytes key, void ***values)
{
    begin_step(tree);
    reach(tree, tree->root);

    struct words words = words_of(key);
    for (struct bytes word; arrlenu(tree->reached) && next_word(&words, &word);) {
        begin_step(tree);
        ARRAY_FOREACH (from, tree->previous) {
            struct topic_node *node = *from;
            if (node->repeats)
                reach(tree, node);
            reach(tree, node->one_word);
            reach(tree, find_literal(tree, node, word));
        }
    }

    ARRAY_FOREACH (node, tree->reached)
        if ((*node)->value)
            arrput(*values, (*node)->value);
}
