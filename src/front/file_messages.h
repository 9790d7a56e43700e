/* Paths and entries, between the messages of the Files service and the agent's frames. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/protocol.h"

#include <dsec/v1/files.pb-c.h>

/* Checks a path, which a failure calls `what`, and appends it to a frame's tail. */
int transfer_add_path(struct buffer *tail, const char *what, ProtobufCBinaryData path, dsec_error *err);
/* The same for the path at which a call starts, which cannot be empty. */
int transfer_add_root(struct buffer *tail, ProtobufCBinaryData path, dsec_error *err);

/* These take from the frame's tail, and point into it. */
ProtobufCBinaryData transfer_next_path(struct frame *frame);
void transfer_describe_entry(Dsec__V1__FileEntry *out, struct wire_entry wire, struct frame *frame);
