/* broker/admin/browsing.h: what the routes that reach into a queue's messages share. */
#pragma once
#include "broker/admin/request.h"
#include "broker/cluster/browse.h"

struct bookmark_text {
    char text[64];
};

struct bookmark_text bookmark_format(const Pb__Bookmark *bookmark);
bool bookmark_parse(const char *text, Pb__Bookmark *out);

/* The queue in the path, if the user may read it. Answers if not. */
const struct queue_info *request_readable_queue(struct request *r);
