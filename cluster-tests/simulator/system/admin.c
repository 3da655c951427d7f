#include "cluster-tests/simulator/system/admin.h"

#include "broker/admin/admin.h"
#include "broker/catalog/catalog.h"

struct admin {
    struct cluster *cluster;
    struct step *step; /* nullptr unless one is waiting. */
    enum step_result *result;
};

struct admin *admin_new(struct loop *, struct context *, struct cluster *cluster, struct server *,
                        int)
{
    struct admin *admin = process_self()->admin = NEW(struct admin);
    admin->cluster = cluster;
    return admin;
}

/* Its memory stays, as whoever asked still looks at it. */
void admin_free(struct admin *)
{
    process_self()->admin = nullptr;
}

void admin_advance(struct admin *admin)
{
    if (admin->step && (*admin->result = step_advance(admin->cluster, admin->step)) != STEP_WAITING)
        admin->step = nullptr;
}

void admin_tick(struct admin *admin)
{
    struct host *host = process_self()->host;
    if (host->may_close_clients &&
        (!cluster_takes_clients(admin->cluster) || cluster_fate(admin->cluster) != FATE_RUN))
        host->closed_clients_us = now_us();
}

static struct admin *admin_on(const struct host *host)
{
    return host->process ? host->process->admin : nullptr;
}

enum step_result admin_ask(struct host *host, struct step *step, uint64_t timeout_us)
{
    enum step_result result = STEP_WAITING;
    struct admin *admin = admin_on(host);
    if (!admin)
        return result;
    while (admin->step)
        fiber_sleep(10 * MS);
    admin->step = step;
    admin->result = &result;
    for (uint64_t end_us = now_us() + timeout_us;
         result == STEP_WAITING && admin_on(host) == admin && now_us() < end_us;)
        fiber_sleep(10 * MS);
    if (admin->step == step)
        admin->step = nullptr;
    return result;
}

bool admin_submit(struct host *host, const Pb__Command *command)
{
    const struct admin *admin = admin_on(host);
    if (!admin || !cluster_can_route(admin->cluster))
        return false;
    struct link *link = cluster_link(admin->cluster, CATALOG_GROUP);
    link_send_command(link, &command->base);
    uint64_t mark = link_mark(link);
    while (admin_on(host) == admin && !link_has_applied(link, mark))
        fiber_sleep(10 * MS);
    return admin_on(host) == admin;
}

const struct cluster *admin_view(const struct host *host)
{
    return admin_on(host) ? admin_on(host)->cluster : nullptr;
}
