/* The gRPC services. They authorise calls and take them to the right node, and keep no state per sandbox. */
#pragma once

#include "base/node_id.h"
#include "rpc/server.h"

#include <dsec/v1/nodes.pb-c.h>

struct creation;

/* The context of every method. */
struct front {
    uv_loop_t *loop;
    node_id self;
    struct iam *iam;
    struct jobs *jobs;
    struct quotas *quotas;
    struct calls *calls;
    struct workflows *workflows;
    /* NULL in a daemon that runs no sandboxes. */
    struct node *node;
    struct images *images;
    struct journal *journal;
    /* NULL outside a cluster. */
    struct gossip *gossip;
    struct peers *peers;
    struct creates *creates;
    struct claims *claims;
    /* These belong to gate.c and errand.c, and start as zero. */
    size_t doubt_count;
    struct pauses *pauses;
};

/* For rpc_server_new. */
extern const struct rpc_method *const front_methods[];
extern const struct rpc_gate front_gate;

/* Calls back once: before it returns, unless this node's copy of the records must catch up first. */
void front_identify(struct front *front, const struct rpc_credentials *credentials, caller_callback done, void *owner);

/* Calls back before it returns, with this daemon's own entry of Nodes.List. */
void front_describe_self(const struct front *front,
                         void (*use)(void *owner, const struct front *front, const Dsec__V1__Node *node), void *owner);

extern const struct rpc_method front_create_methods[], front_start_methods[], front_claim_methods[],
    front_sandbox_methods[], front_exec_stream_methods[], front_exec_control_methods[], front_transfer_methods[],
    front_port_methods[], front_image_methods[], front_node_methods[], front_project_methods[], front_token_methods[],
    front_call_methods[], front_machine_methods[], front_network_methods[], front_change_methods[],
    front_move_methods[], front_grading_methods[], front_job_methods[], front_journal_methods[],
    front_browsing_methods[], front_build_methods[];

/* Sandboxes.Create outside a cluster. */
void front_create_locally(struct rpc_call *call, const void *request, const struct front *front);
/* In place of creation_report. From here on the creation looks after the call. */
void front_answer_creation(struct rpc_call *call, struct creation *creation);
