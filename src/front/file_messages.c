#include "front/file_messages.h"

#include "node/command_rules.h"

#include <limits.h>
#include <string.h>

int transfer_add_path(struct buffer *tail, const char *what, ProtobufCBinaryData path, dsec_error *err) {
    if (bytes_check(what, path, PATH_MAX - 1, err) < 0) return error_code(err);
    frame_add_string(tail, path.data, path.len);
    return 0;
}

int transfer_add_root(struct buffer *tail, ProtobufCBinaryData path, dsec_error *err) {
    if (path.len == 0) return error_set(err, -EINVAL, "the path is empty");
    return transfer_add_path(tail, "the path", path, err);
}

ProtobufCBinaryData transfer_next_path(struct frame *frame) {
    const char *text = frame_next_string(frame);
    return (ProtobufCBinaryData){text ? strlen(text) : 0, (uint8_t *)text};
}

void transfer_describe_entry(Dsec__V1__FileEntry *out, struct wire_entry wire, struct frame *frame) {
    Dsec__V1__FileEntry entry = DSEC__V1__FILE_ENTRY__INIT;
    entry.path = transfer_next_path(frame);
    entry.target = transfer_next_path(frame);
    entry.type = (Dsec__V1__FileType)wire.type;
    entry.mode = wire.mode;
    entry.uid = wire.uid;
    entry.gid = wire.gid;
    entry.size = wire.size;
    entry.mtime_unix_ns = wire.mtime_ns;
    *out = entry;
}
