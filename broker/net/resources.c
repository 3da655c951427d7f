#include "broker/net/resources.h"

#include "broker/logger.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    RESERVED_FILES = 512,
    MAX_HTTP_FILES = 256,
    DEFAULT_MEMORY_PERCENT = 60,
    TRIM_PERIOD_MS = 1000
};

struct memory_gauge {
    uint64_t limit_bytes;
    int statm_fd; /* -1 without /proc. */
    uint64_t next_trim_ms;
};

static size_t unreserved_files(void)
{
    struct rlimit files;
    INVARIANT(getrlimit(RLIMIT_NOFILE, &files) == 0);
    return files.rlim_cur - MIN(files.rlim_cur / 2, RESERVED_FILES);
}

size_t files_for_http(void)
{
    return MIN(unreserved_files() / 8, MAX_HTTP_FILES);
}

size_t files_for_clients(void)
{
    return unreserved_files() - files_for_http();
}

/* A file that is missing, or says "max", sets no limit. */
static uint64_t read_limit(const char *mount, const char *group, const char *name)
{
    char path[2 * PATH_MAX], text[32] = "", *end;
    snprintf(path, sizeof path, "%s%s/%s", mount, group, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return UINT64_MAX;
    bool read = fgets(text, sizeof text, file) != nullptr;
    fclose(file);
    uint64_t limit = strtoull(text, &end, 10);
    return read && end != text ? limit : UINT64_MAX;
}

/* In a container our own group is often mounted as the root, so that is read too. */
static uint64_t lowest_limit_up_from(const char *mount, char *group, const char *name)
{
    uint64_t lowest = read_limit(mount, group, name);
    for (char *slash; (slash = strrchr(group, '/'));) {
        *slash = '\0';
        uint64_t limit = read_limit(mount, group, name);
        lowest = MIN(lowest, limit);
    }
    return lowest;
}

uint64_t cgroup_memory_limit(const char *membership, const char *mount)
{
    char line[PATH_MAX], version_1[PATH_MAX];
    snprintf(version_1, sizeof version_1, "%s/memory", mount);
    uint64_t lowest = UINT64_MAX;
    FILE *file = fopen(membership, "re");
    while (file && fgets(line, sizeof line, file)) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        char *group = strsep(&rest, "\n");
        uint64_t limit = UINT64_MAX;
        if (group && controllers[0] == '\0')
            limit = lowest_limit_up_from(mount, group, "memory.max");
        else if (group && strcmp(controllers, "memory") == 0)
            limit = lowest_limit_up_from(version_1, group, "memory.limit_in_bytes");
        lowest = MIN(lowest, limit);
    }
    if (file)
        fclose(file);
    return lowest;
}

static uint64_t default_limit(void)
{
    uint64_t machine = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t cgroup = cgroup_memory_limit("/proc/self/cgroup", "/sys/fs/cgroup");
    return MIN(machine, cgroup) / 100 * DEFAULT_MEMORY_PERCENT;
}

struct memory_gauge *memory_gauge_new(uint64_t limit_bytes)
{
    struct memory_gauge *gauge = NEW(struct memory_gauge);
    gauge->limit_bytes = limit_bytes ? limit_bytes : default_limit();
    gauge->statm_fd = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
    if (gauge->statm_fd < 0)
        log_warn("cannot open /proc/self/statm, so there will be no memory alarm");
    else
        log_info("max-memory is %" PRIu64 " MiB", gauge->limit_bytes / MIB);
    return gauge;
}

void memory_gauge_free(struct memory_gauge *gauge)
{
    if (gauge->statm_fd >= 0)
        close(gauge->statm_fd);
    free(gauge);
}

uint64_t memory_gauge_limit(const struct memory_gauge *gauge)
{
    return gauge->limit_bytes;
}

static uint64_t resident_bytes(const struct memory_gauge *gauge)
{
    char text[128] = "";
    const char *second =
        pread(gauge->statm_fd, text, sizeof text - 1, 0) > 0 ? strchr(text, ' ') : nullptr;
    return second ? strtoull(second, nullptr, 10) * (uint64_t)sysconf(_SC_PAGESIZE) : 0;
}

uint64_t memory_gauge_read(struct memory_gauge *gauge, uint64_t now_ms)
{
    uint64_t bytes = resident_bytes(gauge);
    if (bytes < gauge->limit_bytes || now_ms < gauge->next_trim_ms)
        return bytes;
    gauge->next_trim_ms = now_ms + TRIM_PERIOD_MS;
    malloc_trim(0);
    return resident_bytes(gauge);
}
