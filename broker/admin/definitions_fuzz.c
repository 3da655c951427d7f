/* A definitions file, from its text to the settings of its queues. What a rehearsal passes, a peer
 * must find sound and a catalog must take. */
#include "broker/admin/definitions.h"
#include "broker/catalog/imports.h"
#include "broker/catalog/policy.h"
#include "proto/fuzz_testkit.h"
#include "proto/soundness.h"

static void check_soundness(Pb__Definition *d)
{
    struct writer w = {};
    const Pb__Command *command = COMMAND(DECLARE, declare, d);
    write_u32(&w, (uint32_t)pb__command__get_packed_size(command));
    write_protobuf(&w, &command->base);
    INVARIANT(catalog_commands_are_sound(writer_bytes(&w), 1));
    writer_free(&w);
}

static void rehearse(struct catalog *rehearsal, const struct catalog *live, Pb__Definition *d)
{
    struct amqp_error err;
    if (rehearsal_check(rehearsal, live, d, &err) != ST_AGAIN)
        return;
    check_soundness(d);
    if (d->kind_case == PB__DEFINITION__KIND_QUEUE)
        queue_wishes_for(catalog_vhost(rehearsal, vhost_named(d->queue->vhost)), d->queue,
                         &(struct queue_wishes){}, &err);
    rehearsal_add(rehearsal, d);
}

static void fuzz(struct bytes input)
{
    static const char SLOW[] = "password\"";
    if (input.len > 0 && memmem(input.ptr, input.len, SLOW, strlen(SLOW)))
        return;
    struct definitions all = {};
    struct catalog *live = catalog_new(), *rehearsal = rehearsal_new();
    definitions_read(&all, input, nullptr, (struct bytes){});
    for (enum stage stage = 0; stage < STAGES; stage++)
        ARRAY_FOREACH (item, all.stages[stage])
            rehearse(rehearsal, live, item->definition);
    for (struct queue_info *q = nullptr; (q = catalog_next_queue(rehearsal, q));)
        queue_follow_policies(q);
    for (const struct vhost *vhost = catalog_vhosts(rehearsal); vhost; vhost = vhost->hh.next)
        for (struct exchange *e = vhost->exchanges; e; e = e->hh.next)
            exchange_follow_policies(e);
    while (rehearsal_shrink(rehearsal))
        continue;
    catalog_free(rehearsal);
    catalog_free(live);
    definitions_free(&all);
}

static void make_seeds(struct seeds *seeds)
{
    const char *const files[] = {
        "{'rabbit_version':'3.8','vhosts':[{'name':'v','metadata':{'tags':['a']},'limits':[]}],"
        "'users':[{'name':'u','password_hash':'','tags':'a,b','limits':{'max-channels':1}}],"
        "'permissions':[{'user':'u','vhost':'v','configure':'a','write':'b','read':'c'}],"
        "'global_parameters':[{'name':'cluster_name','value':'c'}]}",
        "{'queues':[{'vhost':'/','name':'q','type':'quorum','arguments':{'x-max-length':5}}],"
        "'policies':[{'vhost':'/','name':'p','pattern':'q|e','definition':{'max-length':3,"
        "'dead-letter-routing-key':'k','alternate-exchange':'a','overflow':'drop-head'}}],"
        "'parameters':[{'vhost':'/','name':'o','component':'operator_policy','value':{"
        "'pattern':'','definition':{'delivery-limit':-1}}}]}",
        "{'exchanges':[{'vhost':'/','name':'e','type':'x-delayed-message','auto_delete':true,"
        "'arguments':{'x-delayed-type':'headers'}}],'bindings':[{'vhost':'/','source':'e',"
        "'destination':'amq.topic','destination_type':'exchange','arguments':{'a':[1.5,{}]}}]}",
    };
    for (size_t i = 0; i < ARRAY_LEN(files); i++) {
        struct writer w = {};
        for (const char *c = files[i]; *c; c++)
            write_u8(&w, *c == '\'' ? '"' : (uint8_t)*c);
        seeds_add(seeds, &w);
    }
}
