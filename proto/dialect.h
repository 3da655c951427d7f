/* proto/dialect.h: how AMQP 0-8 and 0-9 differ from 0-9-1 on the wire. */
#pragma once
#include "proto/method.h"

enum dialect { DIALECT_0_9_1, DIALECT_0_9, DIALECT_0_8 };

/* False unless it is the protocol header of one of them. */
bool dialect_of_header(struct bytes header, enum dialect *out);
const char *dialect_name(enum dialect dialect);
/* The two bytes that start connection.start. */
uint16_t dialect_version(enum dialect dialect);

/* Turns a method of 0-8 into the same of 0-9-1. The result may borrow from `scratch`. */
struct bytes dialect_upgrade_method(struct bytes payload, struct writer *scratch);
/* Call after writing connection.close or close-ok, which began at `start`. */
void dialect_renumber_close(enum dialect dialect, struct writer *w, size_t start);
void dialect_write_channel_open_ok(enum dialect dialect, struct writer *w, uint16_t channel);
/* Only 0-8 and 0-9 have it. */
void dialect_write_redirect(enum dialect dialect, struct writer *w, struct bytes host,
                            struct bytes known_hosts);

/* Appends a valid table's fields in the only types that 0-8 and 0-9 have. A flag becomes 0 or 1, a
 * number beyond 32-bit integers its text, and an array a table with the names 0, 1 and so on. A
 * void is left out. */
void dialect_narrow_table(struct writer *w, struct bytes table);
