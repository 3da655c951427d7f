/* broker/store/failure.h: what a node does when its disk fails it. From any thread. */
#pragma once

/* Stops the node, naming errno, unless `ok`. After a failed write or sync nothing says what the
 * disk holds, so going on could confirm what is lost. */
void disk_check(bool ok, const char *action, const char *path);

/* The same, but if the disk is full it waits a moment and returns true. */
bool disk_must_retry(bool ok, const char *action, const char *path);
void disk_wait_for_room(const char *path);
/* Unless it exists. Waits for room. */
void disk_make_directory(const char *action, const char *path);

/* The node may have forgotten what it promised, so it starts again with its data set aside, and
 * rejoins as a new member. With no other members, it stops. The text says what is damaged. */
[[noreturn, gnu::format(printf, 2, 3)]]
void disk_damaged(const char *data_dir, const char *format, ...);

/* Whether errno says that a file is gone or cannot be read. */
bool errno_is_damage(void);
bool errno_is_full_disk(void);
