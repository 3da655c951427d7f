/* broker/ctl/resources.h: the commands that list, show, make and delete things, each by the `path`
 * in its row. See ctl_request for that, form.h for `form`, and output_columns for `columns`.
 * One that changes something prints nothing. */
#pragma once
#include "broker/ctl/commands.h"

#define QUEUE_NAMES "/api/queues/{vhost}?columns=name"
#define EXCHANGE_NAMES "/api/exchanges/{vhost}?columns=name"

#define LIST(route, words) .run = resource_list, .path = (route), .columns = (words)
#define SHOW(route) .run = resource_show, .path = (route)
#define PUT(route, json)                                                                           \
    .run = resource_change, .method = EVHTTP_REQ_PUT, .path = (route), .form = (json)
#define POST(route, json)                                                                          \
    .run = resource_change, .method = EVHTTP_REQ_POST, .path = (route), .form = (json)
#define DELETE(route) .run = resource_change, .method = EVHTTP_REQ_DELETE, .path = (route)

enum outcome resource_list(struct ctl *ctl);
enum outcome resource_show(struct ctl *ctl);
enum outcome resource_change(struct ctl *ctl);
/* Deletes the binding that resource_change would make of the same row. */
enum outcome resource_unbind(struct ctl *ctl);
/* The path is an operand. */
enum outcome resource_call(struct ctl *ctl);
