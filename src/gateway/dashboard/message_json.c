#include "base/enum_word.h"
#include "gateway/dashboard/private.h"
#include "gateway/json_write.h"

#include <inttypes.h>

void json_write_cut(struct buffer *out, const void *data, size_t size, size_t text_max) {
    if (size <= text_max) {
        json_write_bytes(out, data, size);
        return;
    }
    AUTO_BUFFER struct buffer cut = {0};
    buffer_append(&cut, data, text_max);
    buffer_printf(&cut, "… (%zu more bytes)", size - text_max);
    json_write_bytes(out, buffer_data(&cut), buffer_size(&cut));
}

/* Returns the size of the value. The types that dsec.v1 does not use are null. */
static size_t write_value(struct buffer *out, const ProtobufCFieldDescriptor *field, const void *value,
                          struct json_bounds bounds) {
    const ProtobufCBinaryData *bytes = value;
    switch (field->type) {
    case PROTOBUF_C_TYPE_BOOL:
        return buffer_append_text(out, *(const protobuf_c_boolean *)value ? "true" : "false"),
               sizeof(protobuf_c_boolean);
    case PROTOBUF_C_TYPE_INT32:
        return buffer_printf(out, "%" PRId32, *(const int32_t *)value), sizeof(int32_t);
    case PROTOBUF_C_TYPE_UINT32:
        return buffer_printf(out, "%" PRIu32, *(const uint32_t *)value), sizeof(uint32_t);
    case PROTOBUF_C_TYPE_INT64:
        return buffer_printf(out, "%" PRId64, *(const int64_t *)value), sizeof(int64_t);
    case PROTOBUF_C_TYPE_UINT64:
        return buffer_printf(out, "%" PRIu64, *(const uint64_t *)value), sizeof(uint64_t);
    case PROTOBUF_C_TYPE_ENUM:
        return json_write_text(out, enum_word(field->descriptor, *(const int *)value).text), sizeof(int);
    case PROTOBUF_C_TYPE_STRING:
        return json_write_cut(out, *(char *const *)value, strlen(*(char *const *)value), bounds.text_max),
               sizeof(char *);
    case PROTOBUF_C_TYPE_BYTES:
        return json_write_cut(out, bytes->data, bytes->len, bounds.text_max), sizeof *bytes;
    case PROTOBUF_C_TYPE_MESSAGE:
        return json_write_message(out, *(void *const *)value, bounds), sizeof(void *);
    default:
        return buffer_append_text(out, "null"), 0;
    }
}

static void write_list(struct buffer *out, const ProtobufCFieldDescriptor *field, const char *items, size_t count,
                       struct json_bounds bounds) {
    buffer_append_text(out, "[");
    for (size_t i = 0; i < count && i < bounds.items_max; i++) {
        if (i > 0) buffer_append_text(out, ",");
        items += write_value(out, field, items, bounds);
    }
    if (count > bounds.items_max) buffer_printf(out, ",\"… (%zu more)\"", count - bounds.items_max);
    buffer_append_text(out, "]");
}

void json_write_message(struct buffer *out, const void *message, struct json_bounds bounds) {
    if (!message) {
        buffer_append_text(out, "null");
        return;
    }
    const ProtobufCMessageDescriptor *type = ((const ProtobufCMessage *)message)->descriptor;
    const char *separator = "";
    buffer_append_text(out, "{");
    for (const ProtobufCFieldDescriptor *field = type->fields; field < type->fields + type->n_fields; field++) {
        const void *value = (const char *)message + field->offset;
        const void *quantifier = (const char *)message + field->quantifier_offset;
        if ((field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) && *(const uint32_t *)quantifier != field->id) continue;
        buffer_printf(out, "%s\"%s\":", separator, field->name);
        separator = ",";
        if (field->label == PROTOBUF_C_LABEL_REPEATED)
            write_list(out, field, *(char *const *)value, *(const size_t *)quantifier, bounds);
        else
            write_value(out, field, value, bounds);
    }
    buffer_append_text(out, "}");
}
