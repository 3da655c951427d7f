/* broker/cluster/vetting.h: whether a peer's message is well formed.
 *
 * A malformed batch in a log would stop every replica, again at each restart. So a leader vets the
 * batches of other nodes before it proposes them, and nobody need look at them again. */
#pragma once
#include "proto/bytes.h"
#include "proto/peer.pb-c.h"

bool vet_envelope(const Pb__Envelope *envelope, struct bytes payload, uint32_t sender);
