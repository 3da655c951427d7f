#include "broker/queue/heap.h"

static bool precedes(const struct heap_node *a, const struct heap_node *b)
{
    for (size_t i = 0; i < ARRAY_LEN(a->key); i++)
        if (a->key[i] != b->key[i])
            return a->key[i] < b->key[i];
    return false;
}

static void place(struct heap *h, struct heap_node *node, size_t position)
{
    h->nodes[position - 1] = node;
    node->position = position;
}

void heap_update(struct heap *h, struct heap_node *node)
{
    if (node->position == 0) {
        arrput(h->nodes, node);
        node->position = arrlenu(h->nodes);
    }
    size_t at = node->position, count = arrlenu(h->nodes);
    for (; at > 1 && precedes(node, h->nodes[at / 2 - 1]); at /= 2)
        place(h, h->nodes[at / 2 - 1], at);
    for (size_t child; (child = 2 * at) <= count; at = child) {
        if (child < count && precedes(h->nodes[child], h->nodes[child - 1]))
            child++;
        if (!precedes(h->nodes[child - 1], node))
            break;
        place(h, h->nodes[child - 1], at);
    }
    place(h, node, at);
}

void heap_remove(struct heap *h, struct heap_node *node)
{
    if (node->position == 0)
        return;
    struct heap_node *last = arrpop(h->nodes);
    if (last != node) {
        place(h, last, node->position);
        heap_update(h, last);
    }
    node->position = 0;
}
