/* broker/admin/list.h: answering with a list, as RabbitMQ does: `page` and `page_size`, `name` and
 * `use_regex`, `sort` and `sort_reverse`, `columns`. Only names are kept for the whole list, and
 * the work is spread over turns. */
#pragma once
#include "broker/admin/description.h"
#include "broker/admin/request.h"

/* By default a list is in the order of these. */
struct list_item {
    struct bytes vhost, name; /* Either may be empty. */
    uint64_t id;
};

/* Where a list comes from. It keeps what it needs in r->state; the catalog may change between any
 * two calls. */
struct list_source {
    /* Calls list_add until that returns false, and then returns false, to go on in a later turn.
     * True once there are no more. */
    bool (*collect)(struct request *r);
    /* If set, is given each slice before it is described, */
    void (*fetch)(struct request *r, const struct list_item *items, size_t count);
    /* and this is then asked each turn. */
    bool (*has_fetched)(struct request *r);
    /* nullptr if it has gone. `index` is its place in the slice. */
    json_t *(*describe)(struct request *r, const struct list_item *item, size_t index);
    /* If set, a faster way to the value to sort by, for those fields of which `is_quick` says so.
     */
    double (*quick_value)(struct request *r, size_t index);
    bool (*is_quick)(const char *field);
    /* In place of `describe`, and quicker. False if it has gone. */
    bool (*fill)(struct request *r, const struct list_item *item, size_t index,
                 struct description d);
    /* The names serve only for ordering, and are not the field `name`. */
    bool is_nameless;
};

/* These take over r->handler. */
void reply_list(struct request *r, const struct list_source *source);
/* Answers with the only item that the source collects, or with 404. */
void reply_item(struct request *r, const struct list_source *source);
/* For a list that is short enough to make in one go. Takes over the array, and r->state. */
void reply_array(struct request *r, json_t *array);

/* Copies the item, unless it is in a vhost that the path or the user's rights rule out. False if
 * the turn's time is up. */
bool list_add(struct request *r, struct list_item item);
/* A `collect` that offers all that is declared, for some to be added. */
bool list_walk(struct request *r, void (*offer)(struct request *r, const Pb__Definition *d));
/* Whether a description needs this field. Saves work; others may be there all the same. */
bool list_wants(const struct request *r, const char *field);
/* While slices are fetched for quick_value, the field; else nullptr. */
const char *list_quick_field(const struct request *r);
void listing_free(struct listing *l);
