/* broker/catalog/stream_arguments.h: the arguments of streams and of their consumers. Tables are
 * valid, and refusals are 406. */
#pragma once
#include "broker/catalog/arguments.h"

enum { MAX_STREAM_FILTERS = 256 };

#define AGE_FORM "a number and one of the units Y, M, D, h, m and s, such as 7D"

/* False unless it has AGE_FORM. */
bool age_parse(struct bytes text, uint64_t *out_ms);

/* Fills in what only a stream's settings have. */
enum status stream_arguments_parse(struct argument_owner owner, struct bytes arguments,
                                   Pb__QueueSettings *settings, struct amqp_error *err);
/* Refuses the flags and arguments that a stream cannot have. */
enum status stream_check(struct argument_owner owner, const Pb__QueueDefinition *definition,
                         struct amqp_error *err);

/* What a consumer asks of a stream. It borrows from the arguments, and must not be moved. */
struct stream_request {
    Pb__StreamRequest message;
    ProtobufCBinaryData filters[MAX_STREAM_FILTERS];
};

enum status stream_request_parse(struct argument_owner owner, struct bytes arguments,
                                 struct stream_request *out, struct amqp_error *err);
