/* broker/ctl/steps.h: the commands that change the cluster. Each has its step recorded, and then
 * waits for the cluster to complete it. */
#pragma once
#include "broker/ctl/ctl.h"

enum outcome step_add(struct ctl *ctl);
enum outcome step_remove(struct ctl *ctl);
enum outcome step_drain(struct ctl *ctl);
enum outcome step_resume(struct ctl *ctl);
enum outcome step_rebalance(struct ctl *ctl);
enum outcome step_recover(struct ctl *ctl);
