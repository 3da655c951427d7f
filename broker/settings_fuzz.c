/* The settings file. */
#include "broker/settings.h"
#include "proto/fuzz_testkit.h"

#include <sys/mman.h>
#include <unistd.h>

static void fuzz(struct bytes input)
{
    int fd = memfd_create("settings", MFD_CLOEXEC);
    INVARIANT(fd >= 0 && write(fd, input.ptr, input.len) == (ssize_t)input.len);
    char program[] = "tercetd", flag[64], error[SETTINGS_ERROR_SIZE];
    snprintf(flag, sizeof flag, "--config=/proc/self/fd/%d", fd);
    struct settings settings;
    if (settings_load(2, (char *[]){program, flag, nullptr}, (char *[]){nullptr}, &settings,
                      error) == SETTINGS_LOADED) {
        INVARIANT(settings.name[0] && settings.data_dir[0] && settings.amqp_listen.port != 0);
        INVARIANT(settings.seeds.count == 0 || settings.secret[0]);
        INVARIANT(settings.max_message_bytes > 0 && settings.max_message_bytes <= 512 * MIB);
    } else {
        INVARIANT(error[0] != '\0');
    }
    close(fd);
}

static void make_seeds(struct seeds *seeds)
{
    const char *const files[] = {
        "# A node\nname = \"one\"\ndata-dir = /var/lib/tercet\namqp-listen = [::1]:5672\n",
        "seeds = a:1, 127.0.0.1:25672, [::1]:3\nsecret = 0123456789abcdef\n",
        "max-message-size = 16MiB\nlink-timeout = 1500ms\nplace-queues-remotely = true\n",
    };
    for (size_t i = 0; i < ARRAY_LEN(files); i++) {
        struct writer w = {};
        write_bytes(&w, bytes_of_string(files[i]));
        seeds_add(seeds, &w);
    }
}
