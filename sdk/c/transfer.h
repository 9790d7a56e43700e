/* The two calls that carry files, whether those are in memory or on disk. */
#pragma once

#include "op.h"

#include <dsec/v1/files.pb-c.h>

/* The two functions that start a call treat their first three arguments as op_start does. */
int upload_start(dsec_op **out, dsec_op *take_op, int code, Dsec__V1__UploadStart *start, dsec_error *err);
void upload_send_entry(dsec_op *op, Dsec__V1__FileEntry *entry);
void upload_send_data(dsec_op *op, ProtobufCBinaryData data);
void upload_send_finish(dsec_op *op);

int download_start(dsec_op **out, dsec_op *take_op, int code, const char *sandbox_id, const char *path, bool follow,
                   dsec_error *err);
