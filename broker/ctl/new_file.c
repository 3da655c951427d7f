#include "broker/ctl/new_file.h"

#include "broker/ctl/text.h"

#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

/* For the signal handler. */
static const char *volatile open_draft;

static void drop_draft_and_die(int number)
{
    if (open_draft)
        unlink(open_draft);
    signal(number, SIG_DFL);
    raise(number);
}

/* Signals wait meanwhile, as one that came before its handler would leave the draft behind. */
static int open_new_draft(char *pattern)
{
    static const int ENDINGS[] = {SIGHUP, SIGINT, SIGTERM};
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    for (size_t i = 0; i < ARRAY_LEN(ENDINGS); i++)
        if (signal(ENDINGS[i], drop_draft_and_die) == SIG_IGN)
            signal(ENDINGS[i], SIG_IGN);
    int fd = mkstemp(pattern);
    open_draft = fd >= 0 ? pattern : nullptr;
    sigprocmask(SIG_SETMASK, &before, nullptr);
    return fd;
}

enum outcome new_file_open(const char *path, struct new_file *out, struct failure *failure)
{
    *out = (struct new_file){stdout, path, nullptr};
    if (strcmp(path, "-") == 0)
        return CTL_OK;
    if (lstat(path, &(struct stat){}) == 0)
        return ctl_fail(failure, CTL_REFUSED, "%s exists already; name a new file", path);
    char *draft_path = text_format("%s.partial-XXXXXX", path);
    int fd = open_new_draft(draft_path);
    if (fd < 0) {
        enum outcome outcome = ctl_fail(failure, CTL_FAILED, "cannot write %s: %m", path);
        free(draft_path);
        return outcome;
    }
    out->draft_path = draft_path;
    out->stream = fdopen(fd, "w");
    INVARIANT(out->stream != nullptr);
    return CTL_OK;
}

static bool put_in_place(struct new_file *file)
{
    if (fsync(fileno(file->stream)) != 0 || rename(file->draft_path, file->path) != 0)
        return false;
    open_draft = nullptr;
    int folder = open(dirname(file->draft_path), O_RDONLY);
    bool is_synced = folder < 0 || fsync(folder) == 0; /* One may write to it, but not list it. */
    if (folder >= 0)
        close(folder);
    return is_synced;
}

enum outcome new_file_close(struct new_file *file, enum outcome outcome, struct failure *failure)
{
    if (outcome == CTL_OK && (ferror(file->stream) || fflush(file->stream) != 0 ||
                              (file->draft_path && !put_in_place(file))))
        outcome = ctl_fail(failure, CTL_FAILED, "cannot write %s: %m", file->path);
    if (open_draft)
        unlink(open_draft);
    open_draft = nullptr;
    if (file->draft_path)
        fclose(file->stream);
    free(file->draft_path);
    return outcome;
}
