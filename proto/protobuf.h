/* proto/protobuf.h: joins protobuf-c's types to ours. */
#pragma once
#include "proto/bytes.h"

#include <protobuf-c/protobuf-c.h>

static inline struct bytes bytes_of_pb(ProtobufCBinaryData field)
{
    return (struct bytes){field.data, field.len};
}

static inline ProtobufCBinaryData pb_of_bytes(struct bytes b)
{
    return (ProtobufCBinaryData){b.len, (uint8_t *)b.ptr};
}

static inline void write_protobuf(struct writer *w, const ProtobufCMessage *message)
{
    protobuf_c_message_pack(message, writer_extend(w, protobuf_c_message_get_packed_size(message)));
}

/* For bytes that we wrote and a checksum has vouched for. Free with protobuf_free. */
static inline void *protobuf_unpack(const ProtobufCMessageDescriptor *type, struct bytes packed)
{
    void *message = protobuf_c_message_unpack(type, nullptr, packed.len, packed.ptr);
    INVARIANT(message != nullptr);
    return message;
}

static inline void protobuf_free(void *message)
{
    protobuf_c_message_free_unpacked(message, nullptr);
}

static inline void *protobuf_clone(const ProtobufCMessage *message)
{
    struct writer packed = {};
    write_protobuf(&packed, message);
    void *clone = protobuf_unpack(message->descriptor, writer_bytes(&packed));
    writer_free(&packed);
    return clone;
}

/* For what a peer sent. Returns null if it is malformed, or could not be read again once cloned or
 * stored. */
void *protobuf_unpack_foreign(const ProtobufCMessageDescriptor *type, struct bytes packed);

/* Points a repeated field at an stb_ds array. */
#define PB_SET_ARRAY(message, field, array)                                                        \
    ((message).field = (array), (message).n_##field = arrlenu(array))
