/* Clients that change what others rest on: a vhost that goes with a backlog in it, and the policy
 * of a busy queue. */
#include "broker/catalog/tenants.h"
#include "cluster-tests/simulator/census.h"
#include "cluster-tests/simulator/clients/workload.h"
#include "cluster-tests/simulator/report.h"
#include "cluster-tests/simulator/system/admin.h"
#include "proto/table.h"

enum { DURABLE = 2, MAX_BACKLOG = 200, MAX_BODY_BYTES = 8 * KIB };

/* Repeats the command until a node shows that what it declares or removes is there or gone. */
static void see_through(const Pb__Command *command, const Pb__Definition *definition)
{
    bool declares = command->action_case == PB__COMMAND__ACTION_DECLARE;
    for (;;) {
        struct host *host = hosts_pick(census.admitted & ~census.strays);
        fiber_sleep(10 * MS);
        if (!host || !admin_submit(host, command))
            continue;
        const struct cluster *c = admin_view(host);
        if (c && cluster_can_route(c) && !tenant_find(cluster_catalog(c), definition) != declares)
            return;
    }
}

static void declare(Pb__Definition *definition)
{
    see_through(COMMAND(DECLARE, declare, definition), definition);
}

static void withdraw(Pb__Definition *definition)
{
    see_through(COMMAND(REMOVE, remove, definition), definition);
}

static void leave_backlog(struct client *c)
{
    static const uint8_t ZEROS[MAX_BODY_BYTES];
    client_send(c, QUEUE_DECLARE, "2s1t", 0, "backlog", DURABLE, NO_TABLE);
    client_expect(c, QUEUE_DECLARE_OK);
    for (uint64_t count = random_scale(1, MAX_BACKLOG); count > 0; count--) {
        client_send(c, BASIC_PUBLISH, "2ss1", 0, "", "backlog", 0);
        client_send_content(c, &(struct properties){},
                            (struct bytes){ZEROS, random_scale(1, sizeof ZEROS)});
    }
    client_idle(c, random_scale(100, 3 * SECOND));
}

/* That the backlog goes too is seen at the end, when no node may have a message left. */
void tenant_run(void *)
{
    for (uint32_t round = 0; workload.phase == PHASE_BUSY; round++) {
        char name[32];
        snprintf(name, sizeof name, "tenant-%u", round);
        Pb__VhostDefinition vhost = PB__VHOST_DEFINITION__INIT;
        vhost.name = pb_of_bytes(bytes_of_string(name));
        Pb__PermissionDefinition permission =
            permission_for_all(BYTES_LITERAL(CLIENT_USER), bytes_of_string(name));
        declare(DEFINITION(VHOST, vhost, &vhost));
        declare(DEFINITION(PERMISSION, permission, &permission));

        struct client c = {"a tenant", .vhost = name, .tolerated_code = AMQP_NOT_ALLOWED};
        client_connect(&c, nullptr);
        leave_backlog(&c);
        c.is_doomed = true;
        withdraw(DEFINITION(VHOST, vhost, &vhost));
        while (!c.lost)
            client_poll(&c, FOREVER);
        tally(TALLY_VHOSTS);
    }
}

/* The queue has to hand on whatever each policy makes it shed. */
void policymaker_run(void *queue)
{
    const struct model_queue *q = queue;
    char pattern[sizeof q->name + 2];
    snprintf(pattern, sizeof pattern, "^%s$", q->name);
    Pb__PolicyDefinition policy = PB__POLICY_DEFINITION__INIT;
    policy.vhost = pb_of_bytes(BYTES_LITERAL(DEFAULT_VHOST));
    policy.name = pb_of_bytes(bytes_of_string(q->name));
    policy.pattern = pb_of_bytes(bytes_of_string(pattern));
    policy.apply_to = pb_of_bytes(BYTES_LITERAL("queues"));
    static const char *const KEYS[] = {"max-length", "max-length-bytes", "message-ttl",
                                       "delivery-limit"};
    for (; workload.phase == PHASE_BUSY; fiber_sleep(random_scale(10 * MS, 2 * SECOND))) {
        struct writer table = {};
        for (size_t i = 0; i < ARRAY_LEN(KEYS); i++)
            if (one_in(2))
                table_write_int64(&table, KEYS[i], (int64_t)random_scale(1, 1000));
        policy.definition = pb_of_bytes(writer_bytes(&table));
        (table.len > 0 ? declare : withdraw)(DEFINITION(POLICY, policy, &policy));
        writer_free(&table);
        tally(TALLY_POLICIES);
    }
}
