/* broker/ctl/views.h: the commands that only look. */
#pragma once
#include "broker/ctl/ctl.h"

enum outcome view_status(struct ctl *ctl);
enum outcome view_members(struct ctl *ctl);
enum outcome view_shards(struct ctl *ctl);
enum outcome view_queues(struct ctl *ctl);
enum outcome view_leader(struct ctl *ctl);
enum outcome view_health(struct ctl *ctl);
