/* tercetd: one node of a Tercet cluster. */
#include "broker/node.h"
#include "broker/process.h"

#include <malloc.h>
#include <sys/resource.h>
#include <sys/stat.h>

static void tune_process(void)
{
    umask(077);
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    /* Batches come and go by the thousand a second. By default each large one would be mapped
     * afresh and faulted in. */
    mallopt(M_MMAP_THRESHOLD, 16 * MIB);
    mallopt(M_TRIM_THRESHOLD, 32 * MIB);
    /* Or the small blocks of 100,000 deleted queues are merged in one call, which takes 10 ms. */
    mallopt(M_MXFAST, 0);
}

int main(int argc, char *argv[], char *envp[])
{
    struct settings settings;
    char error[SETTINGS_ERROR_SIZE];
    enum settings_outcome outcome = settings_load(argc, argv, envp, &settings, error);
    if (outcome == SETTINGS_REFUSED) {
        fprintf(stderr, "tercetd: %s\n", error);
        return 2;
    }
    if (outcome == SETTINGS_LOADED) {
        process_init(argv);
        tune_process();
        node_run(&settings);
    }
    return 0;
}
