/* broker/login.h: who may log in, over any protocol. Slow hashes are checked on a thread.
 * Ownership: the caller keeps a pointer to its login, which starts as nullptr, and ends with
 * login_free. */
#pragma once
#include "broker/cluster/cluster.h"

struct logins;
struct login;

/* Writes to the eventfd `wake_fd` when there is something to collect. */
struct logins *logins_new(struct context *ctx, struct cluster *cluster, int wake_fd);
/* After every login_free. */
void logins_free(struct logins *logins);
void logins_collect(struct logins *logins);
/* Once a turn, after cluster_apply. */
void logins_advance(struct logins *logins);
/* Whether the catalog has the user of this node's settings, as far as it ever will. */
bool logins_are_seeded(const struct logins *logins);

struct credentials {
    struct bytes user, password;
    struct bytes source; /* The client's address, without its port. */
    bool loopback;
    bool is_certified; /* A certificate has proved the name, so there is no password. */
};

struct login_refusal {
    const char *reason; /* A sentence. */
    bool is_temporary;  /* The password was not looked at. */
};

/* On ST_AGAIN, call it again in a later turn, with the same credentials. */
enum status login_check(struct logins *logins, struct login **login, const struct credentials *c,
                        struct login_refusal *refusal);
/* Takes nullptr too. */
void login_free(struct login *login);
/* The tags of a user who has logged in; none if the user has been deleted since. */
unsigned login_tags(const struct logins *logins, struct bytes name);
