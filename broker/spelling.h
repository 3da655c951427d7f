/* broker/spelling.h: the slips of the fingers that turn one word into another. */
#pragma once
#include "proto/base.h"

enum { MAX_COMPARED_LEN = 32 };

/* Levenshtein's distance, with two swapped neighbours counted as one slip. */
static inline size_t text_distance(const char *a, const char *b)
{
    size_t a_len = strnlen(a, MAX_COMPARED_LEN), b_len = strnlen(b, MAX_COMPARED_LEN);
    size_t slips[MAX_COMPARED_LEN + 1][MAX_COMPARED_LEN + 1] = {};
    for (size_t i = 0; i <= a_len; i++) {
        for (size_t j = 0; j <= b_len; j++) {
            size_t best = MAX(i, j);
            if (i > 0 && j > 0) {
                best = MIN(slips[i - 1][j], slips[i][j - 1]) + 1;
                best = MIN(best, slips[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
            }
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = MIN(best, slips[i - 2][j - 2] + 1);
            slips[i][j] = best;
        }
    }
    return slips[a_len][b_len];
}
