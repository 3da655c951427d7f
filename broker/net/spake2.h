/* broker/net/spake2.h: SPAKE2 (RFC 9382) over P-256. Two sides that know the same secret swap one
 * share each and get the same strong key. Nobody can test guesses at the secret against what was
 * said: whoever takes part gets one guess, and whoever listens gets none.
 * The caller must then check that the other side has the key. */
#pragma once
#include "proto/bytes.h"

enum { SPAKE2_SCALAR_BYTES = 64, SPAKE2_SHARE_BYTES = 65, SPAKE2_KEY_BYTES = 32 };

struct spake2 {
    bool is_first; /* The RFC's A. */
    /* Big-endian, and twice as long as the group's order, so that reducing them leaves no bias. */
    uint8_t secret[SPAKE2_SCALAR_BYTES], random[SPAKE2_SCALAR_BYTES];
    uint8_t share[SPAKE2_SHARE_BYTES];
};

/* Fills in `share` from the other fields. */
void spake2_make_share(struct spake2 *s);
/* `names` are the first side's and the second's: the keys agree only if they do. Returns false for
 * a share that is no point of the curve. Wipes the scalars. */
bool spake2_finish(struct spake2 *s, struct bytes their_share, const struct bytes names[2],
                   uint8_t key[SPAKE2_KEY_BYTES]);
