#include "proto/protobuf.h"

static bool has_field_zero(const ProtobufCMessage *message);

static bool field_has_field_zero(const ProtobufCMessage *message,
                                 const ProtobufCFieldDescriptor *field)
{
    const char *base = (const char *)message;
    const void *quantifier = base + field->quantifier_offset;
    ProtobufCMessage *const *parts = (ProtobufCMessage *const *)(base + field->offset);
    size_t count = 1;
    if (field->label == PROTOBUF_C_LABEL_REPEATED) {
        count = *(const size_t *)quantifier;
        parts = *(ProtobufCMessage * *const *)parts;
    } else if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) {
        count = *(const uint32_t *)quantifier == field->id;
    }
    for (size_t i = 0; i < count; i++)
        if (parts[i] && has_field_zero(parts[i]))
            return true;
    return false;
}

static bool has_field_zero(const ProtobufCMessage *message)
{
    for (unsigned i = 0; i < message->n_unknown_fields; i++)
        if (message->unknown_fields[i].tag == 0)
            return true;
    const ProtobufCMessageDescriptor *type = message->descriptor;
    for (unsigned i = 0; i < type->n_fields; i++)
        if (type->fields[i].type == PROTOBUF_C_TYPE_MESSAGE &&
            field_has_field_zero(message, &type->fields[i]))
            return true;
    return false;
}

/* protobuf-c reads a field numbered 0 if its tag is written at length, and then writes it in a way
 * that it refuses. */
void *protobuf_unpack_foreign(const ProtobufCMessageDescriptor *type, struct bytes packed)
{
    ProtobufCMessage *message = protobuf_c_message_unpack(type, nullptr, packed.len, packed.ptr);
    if (message && has_field_zero(message)) {
        protobuf_free(message);
        return nullptr;
    }
    return message;
}
