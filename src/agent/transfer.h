/* The work of helper processes, which see the sandbox's files just as its root does. Each is a tunnel's `serve`. */
#pragma once

#include "base/protocol.h"

int transfer_upload(struct frame *request, dsec_error *err);
int transfer_download(struct frame *request, dsec_error *err);
/* Checks the sandbox's default user and makes its working directory. */
int transfer_prepare_defaults(struct frame *request, dsec_error *err);
