#include "broker/net/resources.h"
#include "broker/store/store_testkit.h"

#include <sys/stat.h>

static void put_file(const struct disk *disk, const char *name, const char *text)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", disk->dir, name);
    for (char *slash = path + strlen(disk->dir); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "w");
    assert_true(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static void test_the_lowest_limit_above_a_process_counts(void **state)
{
    const struct disk *disk = *state;
    put_file(disk, "free/memory.max", "max\n");
    put_file(disk, "slice/memory.max", "2000\n");
    put_file(disk, "slice/tight/memory.max", "1000\n");
    put_file(disk, "slice/loose/memory.max", "max\n");
    put_file(disk, "memory/memory.limit_in_bytes", "3000\n");
    const struct {
        const char *membership;
        uint64_t want;
    } cases[] = {
        {"0::/free\n", UINT64_MAX},
        {"0::/slice/tight\n", 1000},
        {"0::/slice/loose\n", 2000},
        {"5:cpu:/slice\n4:memory:/docker/mounted-as-root\n0::/\n", 3000},
        {"nonsense\n", UINT64_MAX},
    };
    char membership[PATH_MAX];
    snprintf(membership, sizeof membership, "%s/cgroup", disk->dir);
    assert_true(cgroup_memory_limit(membership, disk->dir) == UINT64_MAX);
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        put_file(disk, "cgroup", cases[i].membership);
        if (cgroup_memory_limit(membership, disk->dir) != cases[i].want)
            fail_msg("%s: another limit", cases[i].membership);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test_setup_teardown(
        test_the_lowest_limit_above_a_process_counts, disk_set_up_empty, disk_tear_down)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
