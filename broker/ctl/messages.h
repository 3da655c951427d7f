/* broker/ctl/messages.h: the commands that publish, show and move messages. */
#pragma once
#include "broker/ctl/ctl.h"

enum outcome messages_publish(struct ctl *ctl);
enum outcome messages_get(struct ctl *ctl);
enum outcome messages_requeue(struct ctl *ctl);
