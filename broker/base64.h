/* broker/base64.h: bytes as text, for JSON and for HTTP headers. Any thread may call these. */
#pragma once
#include "proto/bytes.h"

#include <jansson.h>

json_t *json_of_base64(struct bytes data);
/* Appends what the text stands for. False if it is not base64. */
bool base64_decode(struct bytes text, struct writer *out);
