/* broker/admin/json_text.h: writing JSON. The text is that of Jansson with ANSWER_JSON_FLAGS, which
 * is left the rare cases, since it takes several times as long over the usual ones. */
#pragma once
#include "proto/bytes.h"

#include <jansson.h>

#define ANSWER_JSON_FLAGS (JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15))

void write_json(struct writer *w, const json_t *value);
/* Bytes that are not UTF-8 become U+FFFD. */
void write_json_string(struct writer *w, struct bytes text);
void write_json_integer(struct writer *w, json_int_t value);
void write_json_real(struct writer *w, double value);

/* Begins a field of the object that `w` ends in. */
void write_json_key(struct writer *w, struct bytes name);
