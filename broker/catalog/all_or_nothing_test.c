#include "broker/catalog/imports.h"
#include "broker/catalog/tenants.h"
#include "proto/codec_testkit.h"

#define NAME(text) pb_of_bytes(BYTES_LITERAL(text))

static void apply(struct catalog *catalog, const Pb__Command *command)
{
    struct writer packed = {};
    write_protobuf(&packed, &command->base);
    struct machine *m = catalog_machine(catalog);
    m->ops->apply_command(m, writer_bytes(&packed));
    writer_free(&packed);
}

static struct catalog *catalog_with_one_group(void)
{
    struct catalog *catalog = catalog_new();
    struct roster *roster = NEW(struct roster);
    roster->version = 1;
    arrput(roster->placements, (struct placement){.size = 1});
    Pb__SetRoster set = PB__SET_ROSTER__INIT;
    set.roster = roster_to_record(roster);
    apply(catalog, COMMAND(SET_ROSTER, set_roster, &set));
    protobuf_free(set.roster);
    roster_free(roster);
    return catalog;
}

static void declare_all(struct catalog *catalog, Pb__Definition **items, size_t count)
{
    Pb__Definitions all = PB__DEFINITIONS__INIT;
    all.items = items;
    all.n_items = count;
    apply(catalog, COMMAND(DECLARE_ALL, declare_all, &all));
}

static void test_one_refusal_undoes_all_the_rest(void **)
{
    Pb__ExchangeDefinition exchange = PB__EXCHANGE_DEFINITION__INIT;
    Pb__VhostDefinition added = PB__VHOST_DEFINITION__INIT, changed = added;
    Pb__QueueDefinition queue = PB__QUEUE_DEFINITION__INIT;
    Pb__BindingDefinition binding = PB__BINDING_DEFINITION__INIT;
    Pb__PermissionDefinition for_nobody =
        permission_for_all(BYTES_LITERAL("nobody"), BYTES_LITERAL("v"));
    exchange.name = binding.source = NAME("e");
    exchange.type = NAME("direct");
    exchange.auto_delete = true;
    queue.name = binding.destination = NAME("q");
    added.name = NAME("v");
    changed.name = NAME(DEFAULT_VHOST);
    changed.is_protected = true;
    Pb__Definition *items[] = {
        DEFINITION(EXCHANGE, exchange, &exchange), DEFINITION(VHOST, vhost, &added),
        DEFINITION(VHOST, vhost, &changed),        DEFINITION(QUEUE, queue, &queue),
        DEFINITION(BINDING, binding, &binding),    DEFINITION(PERMISSION, permission, &for_nobody)};
    struct catalog *catalog = catalog_with_one_group();
    const struct vhost *root = catalog_vhost(catalog, BYTES_LITERAL(DEFAULT_VHOST));
    declare_all(catalog, items, 1);
    uint64_t version = catalog_version(catalog);

    declare_all(catalog, items, ARRAY_LEN(items));
    assert_int_equal(catalog_version(catalog), version);
    assert_non_null(catalog_exchange(root, BYTES_LITERAL("e")));
    assert_null(catalog_vhost(catalog, BYTES_LITERAL("v")));
    assert_null(catalog_next_queue(catalog, nullptr));
    assert_false(vhost_definition(root)->is_protected);
    struct removed_queue *removed = catalog_take_removed(catalog);
    assert_int_equal(arrlenu(removed), 0);
    arrfree(removed);

    declare_all(catalog, items, ARRAY_LEN(items) - 1);
    assert_non_null(catalog_vhost(catalog, BYTES_LITERAL("v")));
    assert_false(TAILQ_EMPTY(&catalog_queue(root, BYTES_LITERAL("q"))->destination.incoming));
    assert_true(vhost_definition(root)->is_protected);
    catalog_free(catalog);
}

static Pb__QueueDefinition queue_named(const char *name, bool durable)
{
    Pb__QueueDefinition queue = PB__QUEUE_DEFINITION__INIT;
    queue.name = pb_of_bytes(bytes_of_string(name));
    queue.durable = durable;
    return queue;
}

/* Part `number` of an import of the durable queues a, b and c. */
static void stage(struct catalog *catalog, uint32_t number)
{
    Pb__QueueDefinition queue = queue_named((const char *[]){"a", "b", "c"}[number], true);
    Pb__Definitions one = PB__DEFINITIONS__INIT;
    one.items = (Pb__Definition *[]){DEFINITION(QUEUE, queue, &queue)};
    one.n_items = 1;
    struct writer packed = {};
    write_protobuf(&packed, &one.base);
    Pb__ImportPart part = PB__IMPORT_PART__INIT;
    part.number = number;
    part.definitions = pb_of_bytes(writer_bytes(&packed));
    part.is_last = number == 2;
    part.names = (uint32_t[]){import_name_hash(one.items[0])};
    part.n_names = 1;
    apply(catalog, COMMAND(STAGE_IMPORT, stage_import, &part));
    writer_free(&packed);
}

static void test_a_declare_of_one_of_an_imports_queues_leaves_all_or_nothing(void **)
{
    enum { PARTS = 3 };
    const struct {
        const char *name;
        uint32_t parts_before;
        bool agrees, is_imported;
    } cases[] = {
        {"differs before its part", 1, false, false}, {"differs after its part", 2, false, false},
        {"differs after the commit", 3, false, true}, {"agrees before its part", 1, true, true},
        {"agrees after its part", 2, true, true},     {"agrees after the commit", 3, true, true},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct catalog *catalog = catalog_with_one_group();
        Pb__QueueDefinition queue = queue_named("b", cases[i].agrees);
        for (uint32_t part = 0; part < PARTS; part++) {
            stage(catalog, part);
            if (part + 1 == cases[i].parts_before)
                apply(catalog, COMMAND(DECLARE, declare, DEFINITION(QUEUE, queue, &queue)));
        }
        while (catalog_is_importing(catalog))
            apply(catalog, COMMAND(CONTINUE_IMPORT, continue_import, true));
        const struct vhost *root = catalog_vhost(catalog, BYTES_LITERAL(DEFAULT_VHOST));
        if (root->queue_count != (cases[i].is_imported ? PARTS : 1) ||
            queue_definition(catalog_queue(root, BYTES_LITERAL("b")))->durable !=
                cases[i].is_imported)
            fail_msg("%s: %u queues", cases[i].name, root->queue_count);
        catalog_free(catalog);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_one_refusal_undoes_all_the_rest),
        cmocka_unit_test(test_a_declare_of_one_of_an_imports_queues_leaves_all_or_nothing),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
