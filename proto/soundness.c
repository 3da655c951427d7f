#include "proto/soundness.h"

#include "proto/batch.h"
#include "proto/catalog.pb-c.h"
#include "proto/chunk.h"
#include "proto/page.h"
#include "proto/properties.h"
#include "proto/protobuf.h"
#include "proto/seat.h"
#include "proto/shard.pb-c.h"
#include "proto/table.h"

/* A shard keeps a table as long as the highest number of a shard that has sent it a dead letter. */
enum { MAX_SHARD_NUMBER = UINT16_MAX };

bool message_is_sound(struct bytes stored)
{
    struct reader r = {.rest = stored};
    struct message message = message_read(&r);
    struct properties properties;
    struct amqp_error err;
    return !r.failed && properties_parse(message.properties, &properties, &err) == ST_OK;
}

static bool next_publish_is_sound(struct reader *r)
{
    struct publish publish;
    publish_read(r, &publish);
    return !r->failed && publish.targets.len % 8 == 0 && message_is_sound(publish.message) &&
           (!(publish.traits.flags & PUBLISH_LETTER) ||
            publish.traits.letter_shard <= MAX_SHARD_NUMBER);
}

static bool stream_request_is_sound(struct bytes packed)
{
    Pb__StreamRequest *request = protobuf_unpack_foreign(&pb__stream_request__descriptor, packed);
    bool sound = request && request->name.len <= UINT8_MAX;
    protobuf_free(request);
    return sound;
}

static bool next_op_is_sound(struct reader *r)
{
    struct op op = op_read(r);
    if (!r->failed && op.type == OP_READ)
        return stream_request_is_sound(op.targets);
    if (op.type == OP_RESTORE_POSITION)
        return !r->failed && op.targets.len <= UINT8_MAX;
    return !r->failed && op.type >= OP_SETTLE && op.type <= OP_POSITION &&
           op.targets.len % 8 == 0 && (op.type != OP_SETTLE || op.flags <= SETTLE_RETURNED);
}

bool operations_are_sound(struct bytes operations)
{
    for (struct reader r = {.rest = operations}; r.rest.len > 0;)
        if (!(r.rest.ptr[0] == OP_PUBLISH ? next_publish_is_sound(&r) : next_op_is_sound(&r)))
            return false;
    return true;
}

static bool is_name(ProtobufCBinaryData name)
{
    return name.len <= UINT8_MAX;
}

static bool is_table(ProtobufCBinaryData table)
{
    struct amqp_error err;
    return table_validate(bytes_of_pb(table), &err) == ST_OK;
}

static bool binding_is_sound(const Pb__BindingDefinition *binding)
{
    return is_name(binding->key) && is_table(binding->arguments);
}

static bool is_given_name(ProtobufCBinaryData name)
{
    return name.len > 0 && is_name(name);
}

static bool permission_is_sound(const Pb__PermissionDefinition *permission)
{
    return is_given_name(permission->user) && is_given_name(permission->vhost) &&
           is_name(permission->exchange);
}

static bool password_is_sound(const Pb__PasswordHash *hash)
{
    return !hash ||
           ((unsigned)hash->algorithm <= PB__PASSWORD_HASH__ALGORITHM__MD5 && is_name(hash->salt) &&
            is_name(hash->digest) && hash->iterations <= MAX_HASH_ITERATIONS);
}

static bool definition_is_sound(const Pb__Definition *definition, uint32_t sender)
{
    switch (definition->kind_case) {
    case PB__DEFINITION__KIND_EXCHANGE:
        return is_name(definition->exchange->name) && is_table(definition->exchange->arguments);
    case PB__DEFINITION__KIND_QUEUE:
        return is_name(definition->queue->name) && is_table(definition->queue->arguments) &&
               definition->queue->owner_node == (definition->queue->owner_connection ? sender : 0);
    case PB__DEFINITION__KIND_BINDING:
        return binding_is_sound(definition->binding);
    case PB__DEFINITION__KIND_VHOST:
        return is_given_name(definition->vhost->name);
    case PB__DEFINITION__KIND_USER:
        return is_given_name(definition->user->name) &&
               password_is_sound(definition->user->password);
    case PB__DEFINITION__KIND_PERMISSION:
        return permission_is_sound(definition->permission);
    case PB__DEFINITION__KIND_TOPIC_PERMISSION:
        return permission_is_sound(definition->topic_permission);
    case PB__DEFINITION__KIND_LIMIT:
        return (definition->limit->user.len == 0) != (definition->limit->vhost.len == 0);
    case PB__DEFINITION__KIND_POLICY:
    case PB__DEFINITION__KIND_OPERATOR_POLICY:
        return is_given_name(definition->policy->vhost) &&
               is_given_name(definition->policy->name) && is_table(definition->policy->definition);
    case PB__DEFINITION__KIND_PARAMETER:
        return is_given_name(definition->parameter->name);
    default:
        return false;
    }
}

static bool definitions_are_sound(const Pb__Definitions *all, uint32_t sender)
{
    for (size_t i = 0; i < all->n_items; i++)
        if (!definition_is_sound(all->items[i], sender))
            return false;
    return true;
}

static bool import_part_is_sound(const Pb__ImportPart *part)
{
    Pb__Definitions *all =
        protobuf_unpack_foreign(&pb__definitions__descriptor, bytes_of_pb(part->definitions));
    bool sound = all && definitions_are_sound(all, 0);
    protobuf_free(all);
    return sound;
}

static bool placement_is_sound(const Pb__Roster *roster, size_t group)
{
    const Pb__Roster__Placement *p = roster->placements[group];
    bool sound = p->n_seats <= 2 * (size_t)MAX_NODES && p->home <= MAX_NODES &&
                 (!p->successor || (p->successor > group && p->successor < roster->n_placements));
    for (size_t i = 0; i < p->n_seats; i++)
        sound &= p->seats[i]->id != 0;
    return sound;
}

static bool roster_is_sound(const Pb__Roster *roster, uint64_t based_on)
{
    bool sound = roster && roster->version > based_on && roster->n_placements <= MAX_SHARD_NUMBER;
    for (size_t i = 0; sound && i < roster->n_members; i++)
        sound = roster->members[i]->id != 0;
    for (size_t group = 0; sound && group < roster->n_placements; group++)
        sound = placement_is_sound(roster, group);
    return sound;
}

static bool command_is_sound(const Pb__Command *command, uint32_t sender)
{
    if (command->action_case == PB__COMMAND__ACTION_SET_ROSTER)
        return roster_is_sound(command->set_roster->roster, command->set_roster->based_on);
    if (command->action_case == PB__COMMAND__ACTION_STAGE_IMPORT)
        return import_part_is_sound(command->stage_import);
    if (command->action_case == PB__COMMAND__ACTION_SEED)
        return is_given_name(command->seed->user) && command->seed->password &&
               password_is_sound(command->seed->password);
    if (command->action_case == PB__COMMAND__ACTION_DECLARE_ALL)
        return definitions_are_sound(command->declare_all, sender);
    if (command->action_case == PB__COMMAND__ACTION_REMOVE)
        return command->remove->kind_case >= PB__DEFINITION__KIND_VHOST &&
               definition_is_sound(command->remove, sender);
    if (command->action_case == PB__COMMAND__ACTION_DECLARE)
        return definition_is_sound(command->declare, sender);
    if (command->action_case == PB__COMMAND__ACTION_UNBIND)
        return binding_is_sound(command->unbind);
    return command->action_case != PB__COMMAND__ACTION__NOT_SET;
}

bool catalog_commands_are_sound(struct bytes commands, uint32_t sender)
{
    bool sound = true;
    for (struct reader r = {.rest = commands}; sound && r.rest.len > 0;) {
        struct bytes packed = read_long_string(&r);
        Pb__Command *command = protobuf_unpack_foreign(&pb__command__descriptor, packed);
        sound = !r.failed && command && command_is_sound(command, sender);
        protobuf_free(command);
    }
    return sound;
}

bool deliveries_are_sound(struct bytes deliveries)
{
    for (struct reader r = {.rest = deliveries}; r.rest.len > 0;)
        if (!message_is_sound(delivery_read(&r).message))
            return false;
    return true;
}

bool page_is_sound(struct bytes page, uint64_t last)
{
    uint64_t lowest = last - last % BLOCK_SLOTS;
    struct reader r = {.rest = page};
    struct page_item item;
    do {
        if (!page_next(&r, &item) || item.offset < lowest || item.offset > last ||
            last == UINT64_MAX || !message_is_sound(item.message))
            return false;
        lowest = item.offset + 1;
    } while (r.rest.len > 0);
    return true;
}

static bool item_is_sound(struct chunk_item item)
{
    if (item.kind == CHUNK_RECORD)
        return item.key.len == RECORD_KEY_SIZE;
    return item.key.len == LANE_KEY_SIZE &&
           (item.kind == CHUNK_BLOCK ||
            (item.kind == CHUNK_PAGE && page_is_sound(item.value, load_be64(item.key.ptr + 8))));
}

bool chunk_is_sound(struct bytes chunk)
{
    for (struct reader r = {.rest = chunk}; r.rest.len > 0;)
        if (!item_is_sound(chunk_read(&r)) || r.failed)
            return false;
    return true;
}
