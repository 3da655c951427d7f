/* broker/settings.h: a node's settings, from flags, TERCET_* variables, an INI file and defaults,
 * in that order of precedence. docs/configuration.md says what each one costs.
 * Ownership: a struct settings holds no pointers, so it can be copied and needs no freeing. */
#pragma once
#include "proto/base.h"

#include <limits.h>

enum { SETTINGS_MAX_SEEDS = 64, SETTINGS_ERROR_SIZE = 1024 };

/* `host` is a name, or an IPv4 or IPv6 address without brackets. It has not been resolved. */
struct address {
    char host[256];
    uint16_t port;
};

struct address_list {
    struct address items[SETTINGS_MAX_SEEDS];
    size_t count;
};

/* The part of a client's certificate that names its user. */
enum login_from {
    LOGIN_FROM_DISTINGUISHED_NAME,
    LOGIN_FROM_COMMON_NAME,
    LOGIN_FROM_DNS,
    LOGIN_FROM_EMAIL,
    LOGIN_FROM_URI,
};

struct settings {
    char name[256];
    char data_dir[PATH_MAX], definitions[PATH_MAX];
    struct address amqp_listen;
    struct address peer_listen;
    struct address http_listen;
    struct address amqp_advertise, peer_advertise; /* With port 0 unless they are set. */
    struct address amqps_listen, https_listen;     /* Likewise. */
    char tls_cert[PATH_MAX], tls_key[PATH_MAX], tls_client_ca[PATH_MAX];
    char tls_key_password[256];
    bool tls_require_client_cert;
    enum login_from tls_login_from;
    char zone[64];
    struct address_list seeds; /* No two are spelled alike. */
    char secret[1024];         /* Without one the node has no peers. */
    char user[256];
    char password[256];
    uint64_t max_message_bytes;
    uint64_t max_memory_bytes; /* 0: a share of what the machine or the cgroup has. */
    uint64_t max_connections;
    uint64_t checkpoint_bytes;
    uint64_t log_retention_bytes;
    uint64_t link_timeout_ms;
    uint64_t scrub_interval_ms;
    uint64_t min_free_disk_bytes;
    bool place_queues_remotely;
};

enum settings_outcome {
    SETTINGS_LOADED,   /* `out` is filled. */
    SETTINGS_ANSWERED, /* --help or --version has been answered on stdout. */
    SETTINGS_REFUSED,  /* `error` names the source and the cause, and never a secret. */
};

/* Call it before starting threads: it sets inih's process-wide options. */
enum settings_outcome settings_load(int argc, char *const argv[], char *const envp[],
                                    struct settings *out, char error[SETTINGS_ERROR_SIZE]);
