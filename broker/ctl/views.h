/* broker/ctl/views.h: the commands that only look. */
#pragma once
#include "broker/ctl/ctl.h"

enum outcome view_status(struct ctl *ctl);
enum outcome view_members(struct ctl *ctl);
enum outcome view_shards(struct ctl *ctl);
enum outcome view_queues(struct ctl *ctl);
enum outcome view_leader(struct ctl *ctl);

/* The lists behind `members` and `queues`, for the caller to release. */
enum outcome fetch_members(struct ctl *ctl, json_t **members);
enum outcome fetch_queues(struct ctl *ctl, json_t **queues);
