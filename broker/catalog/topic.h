/* broker/catalog/topic.h: a map from topic patterns to values, searched by routing key.
 * Dots separate words, which may be empty, but the empty key has no words at all. In a pattern the
 * word `*` stands for one word and `#` for any number. `#.#` is the same pattern as `#`.
 * Ownership: the tree copies what it needs of a pattern, and never looks into a value. */
#pragma once
#include "proto/bytes.h"

struct topic_tree;
struct topic_node;

struct topic_tree *topic_tree_new(void);
/* The tree must be empty. */
void topic_tree_free(struct topic_tree *tree);

/* The value of this very pattern, or nullptr. */
void *topic_find(struct topic_tree *tree, struct bytes pattern);

/* The pattern must be new and the value not nullptr. Returns the handle for topic_remove. */
struct topic_node *topic_add(struct topic_tree *tree, struct bytes pattern, void *value);
void topic_remove(struct topic_tree *tree, struct topic_node *node);

/* Appends the value of each pattern that matches, once, to the stb_ds array `values`. */
void topic_match(struct topic_tree *tree, struct bytes key, void ***values);
