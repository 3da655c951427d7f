/* broker/password.h: making and checking password hashes. Any thread may call these. */
#pragma once
#include "proto/catalog.pb-c.h"
#include "proto/error.h"

enum { MAX_PASSWORD_BYTES = 4 * KIB };

/* Takes some 60 ms, so never call it on the event loop. Free the result with protobuf_free. */
Pb__PasswordHash *password_hash(struct bytes password);
/* For a password that everybody knows, and that time spent on a hash would not protect. */
Pb__PasswordHash *password_hash_quickly(struct bytes password);
/* Whether password_matches takes as long as password_hash. With no hash, it does. */
bool password_is_slow(const Pb__PasswordHash *hash);
/* Nothing matches nullptr. */
bool password_matches(const Pb__PasswordHash *hash, struct bytes password);
bool password_hashes_equal(const Pb__PasswordHash *a, const Pb__PasswordHash *b);

/* From and to the fields `hashing_algorithm` and `password_hash` of RabbitMQ's API. An empty text
 * stands for no hash. Refuses with 406, and does not repeat the text. */
enum status password_hash_parse(struct bytes algorithm, struct bytes text, Pb__PasswordHash **out,
                                struct amqp_error *err);
const char *password_algorithm_name(const Pb__PasswordHash *hash);

struct password_text {
    char text[720]; /* Base64 of the longest salt and digest. */
};

struct password_text password_hash_text(const Pb__PasswordHash *hash);
