/* broker/catalog/arguments.h: what the arguments of queues and exchanges mean. Tables are valid. */
#pragma once
#include "broker/catalog/tenants.h"
#include "proto/table.h"

enum { DEFAULT_CONSUMER_TIMEOUT_MS = 30 * 60 * 1000 };
/* Far beyond any use, and small enough to add to a clock. */
constexpr int64_t MAX_DURATION_MS = INT64_C(1) << 48;

#define QUEUE_TYPES "classic, quorum, stream"
#define OVERFLOWS "drop-head, reject-publish, reject-publish-dlx"
#define RETRY_TYPES "disabled, failed, returned, all"
#define LOCATORS "client-local, balanced, random, least-leaders, min-masters"

/* The position of `word` among words that are separated by ", "; or -1. */
int find_choice(const char *choices, struct bytes word);

/* Whose argument it is, for an error's text. */
struct argument_owner {
    const char *kind; /* "queue" or "exchange". */
    struct bytes name, vhost;
};

#define OWNER_FORMAT "%s '%.*s' in vhost '%.*s'"
#define OWNER(owner) (owner).kind, BYTES_FORMAT((owner).name), BYTES_FORMAT((owner).vhost)

#define refuse_argument(err, owner, name, format, ...)                                             \
    amqp_refuse(err, AMQP_PRECONDITION_FAILED, "invalid arg '%s' for " OWNER_FORMAT ": " format,   \
                name, OWNER(owner), __VA_ARGS__)

/* Reads an integer argument, and leaves `out` alone if there is none. Refuses with 406. */
enum status argument_integer(struct argument_owner owner, struct bytes arguments, const char *name,
                             int64_t min, int64_t max, int64_t *out, struct amqp_error *err);
enum status argument_string(struct argument_owner owner, struct bytes arguments, const char *name,
                            struct bytes *out, bool *present, struct amqp_error *err);
/* One that is absent is false. */
enum status argument_bool(struct argument_owner owner, struct bytes arguments, const char *name,
                          protobuf_c_boolean *out, struct amqp_error *err);
/* Refuses with 406 unless both tables agree on the argument. */
enum status argument_compare(struct argument_owner owner, const char *name, struct bytes received,
                             struct bytes current, struct amqp_error *err);

/* Fills in what the arguments decide, which then borrows from them. Refuses with 406. */
enum status queue_arguments_parse(const Pb__QueueDefinition *definition, struct queue_info *out,
                                  struct amqp_error *err);
enum status queue_arguments_compare(struct argument_owner owner, struct bytes received,
                                    struct bytes current, struct amqp_error *err);

/* What the arguments ask of a new queue's shard. */
struct queue_wishes {
    bool balanced; /* Led by the least loaded node, and not by the declaring one. */
    bool anywhere; /* Led by any node, by chance. For many at once, whose load does not show yet. */
    uint32_t replicas; /* 0: as usual. */
};

/* Refuses with 406. These are not the catalog's concern, as the declaring node places a queue. */
enum status queue_wishes_parse(struct argument_owner owner, struct bytes arguments,
                               struct queue_wishes *out, struct amqp_error *err);
/* Whether it is an x- argument that means nothing to us. */
bool queue_argument_is_unknown(struct bytes name);
/* The argument with an effect that has this name, or else is one slip from it; or nullptr. */
const char *queue_argument_near(const char *name);

struct exchange_kind {
    enum exchange_type type;
    bool hashes, delays;
};

enum status exchange_arguments_parse(const Pb__ExchangeDefinition *definition,
                                     struct exchange_kind *out, struct amqp_error *err);
