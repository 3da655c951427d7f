/* broker/store/checksum.h: xxHash, with the widest vectors that the processor has. On x86 the
 * library's plain functions keep to SSE2, and this header renames them. */
#pragma once
#ifdef __x86_64__
#include <xxh_x86dispatch.h>
#else
#include <xxhash.h>
#endif
