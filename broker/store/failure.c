#include "broker/store/failure.h"

#include "broker/logger.h"
#include "broker/process.h"
#include "broker/store/data_dir.h"

#include <errno.h>
#include <stdarg.h>
#include <sys/stat.h>

void disk_check(bool ok, const char *action, const char *path)
{
    if (!ok)
        log_fatal("cannot %s %s: %s", action, path, strerror(errno));
}

void disk_wait_for_room(const char *path)
{
    log_error("the disk of %s is full; waiting for room", path);
    process_pause();
}

bool disk_must_retry(bool ok, const char *action, const char *path)
{
    if (!ok && errno_is_full_disk())
        disk_wait_for_room(path);
    else
        disk_check(ok, action, path);
    return !ok;
}

void disk_make_directory(const char *action, const char *path)
{
    while (disk_must_retry(mkdir(path, 0700) == 0 || errno == EEXIST, action, path))
        continue;
}

void disk_damaged(const char *data_dir, const char *format, ...)
{
    char what[2 * KIB];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);

    if (!data_dir_knows_members(data_dir))
        log_fatal("the data in %s is damaged: %s. No other node has a copy; restore a backup, or "
                  "move the directory away to start empty",
                  data_dir, what);
    log_error("the data in %s is damaged: %s. Setting it aside, to rebuild it from the other nodes",
              data_dir, what);
    data_dir_start_over(data_dir);
    process_restart();
}

bool errno_is_damage(void)
{
    return errno == ENOENT || errno == EIO || errno == EBADMSG || errno == EUCLEAN;
}

bool errno_is_full_disk(void)
{
    return errno == ENOSPC || errno == EDQUOT;
}
