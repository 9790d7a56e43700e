/* This node as a home of keys: it records which ids stand for each, before anything is started under them. Used on the
 * loop. */
#pragma once

#include "cluster/member.h"
#include "rpc/peers.h"

#include <dsec/internal/cluster.pb-c.h>

#define CLAIM_PATH "/dsec.internal.Cluster/Claim"
/* For a call that involves one home. A front-end's involves two. */
enum { CLAIM_PATIENCE_MS = 5000 };

struct claims;

/* Blocks. */
int claims_open(struct claims **out, uv_loop_t *loop, const char *state_dir, node_id self, dsec_error *err);
void claims_start(struct claims *claims, struct peers *peers);
/* Before the peers close. It makes no more calls. */
void claims_quiesce(struct claims *claims);
/* Once the loop has run dry. The loop must run twice more, but not yet: agents would be heard while their
 * journals close. Accepts NULL. */
void claims_close(struct claims *claims);

/* Owns the call, as a handler does. */
void claims_serve(struct claims *claims, struct rpc_call *call, const Dsec__Internal__ClaimRequest *request);
/* After any change of a member. Keys are copied to the nodes that become their homes. */
void claims_update_member(struct claims *claims, node_id node, bool is_home);
