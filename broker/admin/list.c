#include "broker/admin/list.h"

#include "broker/admin/columns.h"
#include "broker/admin/json_text.h"
#include "broker/admin/sorter.h"
#include "broker/catalog/pattern.h"
#include "broker/catalog/walk.h"

#include <math.h>

enum {
    DEFAULT_PAGE_ITEMS = 100,
    MAX_PAGE_ITEMS = 500,
    ITEMS_PER_LOOK_AT_CLOCK = 256,
    SLICE_ITEMS = 100,
    QUICK_SLICE_ITEMS = 4096,
    /* A longer list reserves its room in one piece. Bit by bit, all might wait for each other. */
    SHORT_LIST_BYTES = 256 * KIB,
    LONG_LIST_BYTES = 32 * MIB,
};

/* A part of the listing's `texts`. */
struct text {
    uint32_t at, len;
};

struct entry {
    uint64_t id;
    struct text vhost, name;
    /* The value that it is sorted by: a missing one comes first, and texts after numbers. */
    double number;
    struct text text;
};

struct listing {
    const struct list_source *source;
    const char *filter, *sort, *columns;
    struct pattern *pattern; /* In place of the filter. */
    bool is_single, is_reversed, sorts_by_name, is_measuring, is_quick;
    long page, page_size; /* With page 0, the answer is a bare array. */

    struct writer texts;
    struct entry *entries;
    size_t offered, total, tried, matched;
    struct text seen_vhost;
    struct walk walk;
    struct sorter sorter;

    struct list_item *slice; /* Its first is number `slice_from` in the order. */
    size_t slice_from, next, written;
    struct writer measured; /* Apart from `texts`, into which the slice points. */
    struct writer item_text;
};

void listing_free(struct listing *l)
{
    if (!l)
        return;
    if (l->walk.catalog)
        walk_end(&l->walk);
    pattern_free(l->pattern);
    writer_free(&l->texts);
    writer_free(&l->measured);
    writer_free(&l->item_text);
    arrfree(l->entries);
    arrfree(l->sorter.order);
    arrfree(l->slice);
    sorter_free(&l->sorter);
    free(l);
}

static struct text keep(struct writer *texts, struct bytes text)
{
    write_bytes(texts, text);
    return (struct text){(uint32_t)(texts->len - text.len), (uint32_t)text.len};
}

static struct bytes kept(const struct writer *texts, struct text text)
{
    return text.len ? bytes_slice(writer_bytes(texts), text.at, text.len) : BYTES_LITERAL("");
}

static bool passes_filter(const struct listing *l, struct bytes name)
{
    size_t len = l->filter ? strlen(l->filter) : 0;
    for (size_t i = 0; len > 0 && i + len <= name.len; i++)
        if (strncasecmp((const char *)name.ptr + i, l->filter, len) == 0)
            return true;
    return len == 0;
}

static bool admit_vhost(struct request *r, struct listing *l, struct bytes vhost)
{
    if (vhost.len == 0 || bytes_equal(vhost, kept(&l->texts, l->seen_vhost)))
        return true;
    if (r->vhost.ptr ? !bytes_equal(vhost, r->vhost) : !request_sees_vhost(r, vhost))
        return false;
    l->seen_vhost = keep(&l->texts, vhost);
    return true;
}

bool list_add(struct request *r, struct list_item item)
{
    struct listing *l = r->listing;
    bool is_visible = admit_vhost(r, l, item.vhost);
    l->total += is_visible;
    if (is_visible && (l->pattern || passes_filter(l, item.name))) {
        arrput(l->sorter.order, (uint32_t)arrlenu(l->entries));
        arrput(l->entries,
               ((struct entry){item.id, item.vhost.len ? l->seen_vhost : (struct text){},
                               .name = keep(&l->texts, item.name)}));
    }
    return ++l->offered % ITEMS_PER_LOOK_AT_CLOCK != 0 || request_has_time(r);
}

bool list_walk(struct request *r, void (*offer)(struct request *r, const Pb__Definition *d))
{
    struct listing *l = r->listing;
    if (!l->walk.catalog)
        walk_begin(&l->walk, cluster_catalog(r->cluster));
    if (l->walk.is_broken) {
        reply_error(r, HTTP_SERVUNAVAIL, "this node is catching up with the cluster; try again");
        return false;
    }
    do {
        for (size_t i = 0; i < ITEMS_PER_LOOK_AT_CLOCK; i++) {
            const struct entity *entity = walk_next(&l->walk);
            if (!entity)
                return true;
            offer(r, entity->definition);
        }
    } while (request_has_time(r));
    return false;
}

bool list_wants(const struct request *r, const char *field)
{
    const struct listing *l = r->listing;
    const char *columns = !l ? request_query(r, "columns") : l->is_measuring ? l->sort : l->columns;
    return !columns || columns_include(columns, field);
}

const char *list_quick_field(const struct request *r)
{
    return r->listing && r->listing->is_quick ? r->listing->sort : nullptr;
}

static int compare_texts(const struct writer *texts, struct text a, struct text b)
{
    int order = a.len && b.len && a.at != b.at
                    ? memcmp(texts->data + a.at, texts->data + b.at, MIN(a.len, b.len))
                    : 0;
    return order ? order : (a.len > b.len) - (a.len < b.len);
}

static int compare_by_name(const struct listing *l, const struct entry *a, const struct entry *b)
{
    int order = compare_texts(&l->texts, a->name, b->name);
    return order ? order : compare_texts(&l->texts, a->vhost, b->vhost);
}

static int compare_by_value(const struct listing *l, const struct entry *a, const struct entry *b)
{
    int order = (a->number > b->number) - (a->number < b->number);
    order = order ? order : compare_texts(&l->measured, a->text, b->text);
    order = order ? order : compare_texts(&l->texts, a->vhost, b->vhost);
    return order ? order : compare_texts(&l->texts, a->name, b->name);
}

static int compare(const void *first, const void *second, void *context)
{
    const struct listing *l = context;
    const struct entry *a = &l->entries[*(const uint32_t *)first],
                       *b = &l->entries[*(const uint32_t *)second];
    int order = l->sorts_by_name ? compare_by_name(l, a, b) : compare_by_value(l, a, b);
    order = order ? order : (a > b) - (a < b);
    return l->is_reversed ? -order : order;
}

/* Brings item `next` of the order into a slice that ends by `end`. False if that has to wait. */
static bool fetch_next(struct request *r, struct listing *l, size_t end)
{
    if (l->next < l->slice_from || l->next >= l->slice_from + arrlenu(l->slice)) {
        ARRAY_CLEAR(l->slice);
        l->slice_from = l->next;
        for (size_t i = l->next;
             i < MIN(end, l->next + (l->is_quick ? QUICK_SLICE_ITEMS : SLICE_ITEMS)); i++) {
            const struct entry *e = &l->entries[l->sorter.order[i]];
            arrput(l->slice, ((struct list_item){kept(&l->texts, e->vhost),
                                                 kept(&l->texts, e->name), e->id}));
        }
        if (l->source->fetch)
            l->source->fetch(r, l->slice, arrlenu(l->slice));
    }
    return !l->source->fetch || l->source->has_fetched(r);
}

static bool describe_next(struct request *r, struct listing *l, size_t end, json_t **out)
{
    if (!fetch_next(r, l, end))
        return false;
    size_t index = l->next++ - l->slice_from;
    *out = l->source->fill ? json_object() : l->source->describe(r, &l->slice[index], index);
    if (l->source->fill &&
        !l->source->fill(r, &l->slice[index], index, (struct description){.object = *out})) {
        json_decref(*out);
        *out = nullptr;
    }
    return true;
}

/* Leaves `item_text` empty if the item has gone. False if it has to wait. */
static bool format_next(struct request *r, struct listing *l)
{
    l->item_text.len = 0;
    if (l->source->fill && !l->columns) {
        if (!fetch_next(r, l, l->sorter.wanted.to))
            return false;
        size_t index = l->next++ - l->slice_from;
        struct description d = description_begin(&l->item_text);
        if (l->source->fill(r, &l->slice[index], index, d))
            description_end(d);
        else
            l->item_text.len = 0;
        return true;
    }
    json_t *item;
    if (!describe_next(r, l, l->sorter.wanted.to, &item))
        return false;
    item = columns_keep(item, l->columns);
    if (item)
        write_json(&l->item_text, item);
    json_decref(item);
    return true;
}

static void write_single(struct request *r)
{
    struct listing *l = r->listing;
    json_t *item = nullptr;
    if (l->entries && !describe_next(r, l, 1, &item))
        return;
    if (item)
        reply_json(r, HTTP_OK, item);
    else
        reply_not_found(r);
}

static long page_count(const struct listing *l)
{
    return ((long)arrlenu(l->entries) + l->page_size - 1) / l->page_size;
}

static void write_items(struct request *r)
{
    struct listing *l = r->listing;
    while (l->next < l->sorter.wanted.to) {
        if (!reply_has_room(r) || !format_next(r, l))
            return;
        if (l->item_text.len == 0)
            continue;
        if (l->written++ > 0)
            reply_append_text(r, BYTES_LITERAL(","));
        reply_append_text(r, writer_bytes(&l->item_text));
    }
    char end[256] = "]";
    if (l->page)
        snprintf(end, sizeof end,
                 "],\"filtered_count\":%zu,\"item_count\":%zu,\"page\":%ld,\"page_count\":%ld,"
                 "\"page_size\":%ld,\"total_count\":%zu}",
                 arrlenu(l->entries), l->written, l->page, page_count(l), l->page_size, l->total);
    reply_append_text(r, bytes_of_string(end));
    reply_written(r, HTTP_OK);
}

static void sort(struct request *r)
{
    struct listing *l = r->listing;
    while (sorter_step(&l->sorter))
        if (!request_has_time(r))
            return;
    ARRAY_CLEAR(l->slice);
    l->next = l->sorter.wanted.from;
    reply_append_text(r, bytes_of_string(l->page ? "{\"items\":[" : "["));
    request_proceed(r, write_items);
}

static void begin_sorting(struct request *r)
{
    struct listing *l = r->listing;
    l->is_measuring = l->is_quick = false;
    sorter_begin(&l->sorter, arrlenu(l->entries));
    request_proceed(r, sort);
}

static void measure_quickly(struct request *r)
{
    struct listing *l = r->listing;
    while (l->next < arrlenu(l->entries)) {
        if (!request_has_time(r) || !fetch_next(r, l, arrlenu(l->entries)))
            return;
        for (size_t i = 0; i < arrlenu(l->slice); i++)
            l->entries[l->next++].number = l->source->quick_value(r, i);
    }
    begin_sorting(r);
}

static void measure(struct request *r)
{
    struct listing *l = r->listing;
    for (json_t *item; l->is_measuring && l->next < arrlenu(l->entries);) {
        struct entry *e = &l->entries[l->next];
        if ((l->next % 16 == 0 && !request_has_time(r)) ||
            !describe_next(r, l, arrlenu(l->entries), &item))
            return;
        const json_t *value = columns_follow(item, l->sort);
        e->number = json_is_string(value)    ? INFINITY
                    : json_is_number(value)  ? json_number_value(value)
                    : json_is_boolean(value) ? json_is_true(value)
                                             : -INFINITY;
        e->text = keep(&l->measured, bytes_of_json(value));
        json_decref(item);
    }
    begin_sorting(r);
}

static void refuse(struct request *r, const char *error, json_t *reason)
{
    reply_json(r, HTTP_BADREQUEST, json_pack("{s:s, s:o}", "error", error, "reason", reason));
}

static void choose_page(struct request *r)
{
    struct listing *l = r->listing;
    size_t count = arrlenu(l->entries);
    if (l->page > MAX(page_count(l), 1)) {
        refuse(r, "page_out_of_range",
               json_sprintf("Page out of range, page: %ld page size: %ld, len: %zu", l->page,
                            l->page_size, count));
        return;
    }
    size_t from = l->page ? (size_t)((l->page - 1) * l->page_size) : 0;
    l->sorter.wanted =
        (struct sorter_range){from, l->page ? MIN(from + l->page_size, count) : count};
    request_proceed(r, l->is_single ? write_single : l->is_quick ? measure_quickly : measure);
}

/* Apart from collecting, which some sources do many items at a time: one match can take 2 ms. */
static void match_names(struct request *r)
{
    struct listing *l = r->listing;
    while (l->tried < arrlenu(l->entries)) {
        if (!request_has_time(r))
            return;
        struct entry e = l->entries[l->tried++];
        if (pattern_matches(l->pattern, kept(&l->texts, e.name)))
            l->entries[l->matched++] = e;
    }
    arrsetlen(l->entries, l->matched);
    arrsetlen(l->sorter.order, l->matched);
    request_proceed(r, choose_page);
}

static void collect(struct request *r)
{
    struct listing *l = r->listing;
    size_t bytes = l->texts.capacity + arrcap(l->entries) * sizeof *l->entries;
    if (bytes > SHORT_LIST_BYTES && !request_reserve(r, &r->reserved, LONG_LIST_BYTES))
        return;
    if (l->source->collect(r) && r->http)
        request_proceed(r, l->pattern ? match_names : choose_page);
}

/* False if the query has it, and it is no number from 1 to `max`. */
static bool read_number(const struct request *r, const char *name, long max, long *out)
{
    const char *text = request_query(r, name);
    char *end = nullptr;
    if (text)
        *out = strtol(text, &end, 10);
    return !text || (*end == '\0' && *out >= 1 && *out <= max);
}

static struct listing *begin(struct request *r, const struct list_source *source)
{
    struct listing *l = r->listing = NEW(struct listing);
    *l = (struct listing){source, .columns = request_query(r, "columns"),
                          .page_size = DEFAULT_PAGE_ITEMS,
                          .sorter = {.compare = compare, .context = l}};
    return l;
}

static bool compile_filter(struct listing *l, struct amqp_error *err)
{
    struct writer caseless = {};
    write_bytes(&caseless, BYTES_LITERAL("(?i)"));
    write_bytes(&caseless, bytes_of_string(l->filter));
    l->pattern = pattern_new(writer_bytes(&caseless), err);
    writer_free(&caseless);
    return l->pattern != nullptr;
}

void reply_list(struct request *r, const struct list_source *source)
{
    struct listing *l = begin(r, source);
    l->filter = source->is_nameless ? nullptr : request_query(r, "name");
    l->sort = request_query(r, "sort");
    l->sorts_by_name = l->sort && strcmp(l->sort, "name") == 0 && !source->is_nameless;
    l->is_measuring = l->sort && !l->sorts_by_name;
    l->is_quick = l->is_measuring && source->is_quick && source->is_quick(l->sort);
    l->is_reversed = request_query_is_true(r, "sort_reverse");
    struct amqp_error err;
    if (!read_number(r, "page", INT32_MAX, &l->page) ||
        !read_number(r, "page_size", MAX_PAGE_ITEMS, &l->page_size))
        refuse(r, "invalid_pagination_parameters",
               json_sprintf("page counts from 1, and page_size is from 1 to %d", MAX_PAGE_ITEMS));
    else if (l->filter && request_query_is_true(r, "use_regex") && !compile_filter(l, &err))
        reply_refusal(r, &err);
    else
        request_proceed(r, collect);
}

void reply_item(struct request *r, const struct list_source *source)
{
    begin(r, source)->is_single = true;
    request_proceed(r, collect);
}

static bool collect_array(struct request *r)
{
    for (size_t i = 0; i < json_array_size(r->state); i++) {
        const json_t *item = json_array_get(r->state, i);
        list_add(r, (struct list_item){bytes_of_json(json_object_get(item, "vhost")),
                                       bytes_of_json(json_object_get(item, "name")), i});
    }
    return true;
}

static json_t *describe_element(struct request *r, const struct list_item *item, size_t)
{
    return json_incref(json_array_get(r->state, item->id));
}

void reply_array(struct request *r, json_t *array)
{
    static const struct list_source ARRAY = {collect_array, .describe = describe_element};
    request_keep_json(r, array);
    reply_list(r, &ARRAY);
}
