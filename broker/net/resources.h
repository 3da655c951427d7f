/* broker/net/resources.h: the memory and the file descriptors that this process may have. */
#pragma once
#include "proto/base.h"

/* What the limit on open files leaves, once the log, the database and peers are provided for. */
size_t files_for_clients(void);
size_t files_for_http(void);

struct memory_gauge;

/* With a `limit_bytes` of 0 it picks one that suits the machine and our cgroup. */
struct memory_gauge *memory_gauge_new(uint64_t limit_bytes);
void memory_gauge_free(struct memory_gauge *gauge);
uint64_t memory_gauge_limit(const struct memory_gauge *gauge);
/* Resident bytes. At the limit, it first returns to the system what malloc has to spare. */
uint64_t memory_gauge_read(struct memory_gauge *gauge, uint64_t now_ms);

/* The lowest memory limit of a process's cgroups and their ancestors, or UINT64_MAX. `membership`
 * is a file like /proc/self/cgroup, and `mount` a folder like /sys/fs/cgroup. */
uint64_t cgroup_memory_limit(const char *membership, const char *mount);
