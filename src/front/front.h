/* The gRPC services. They translate between calls and the node, and keep no state per sandbox. */
#pragma once

#include "rpc/server.h"

/* The context of every method. */
struct front {
    uv_loop_t *loop;
    struct node *node;
    struct images *images;
};

/* For rpc_server_new. */
extern const struct rpc_method *const front_methods[];

extern const struct rpc_method front_sandbox_methods[], front_exec_stream_methods[], front_exec_control_methods[],
    front_transfer_methods[], front_image_methods[];
