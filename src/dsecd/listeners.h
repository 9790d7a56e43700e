/* The addresses that the daemon serves, and what guards each. */
#pragma once

#include "dsecd/options.h"
#include "gateway/gateway.h"
#include "node/state_dir.h"
#include "rpc/server.h"

#define SOCKET_NAME "dsecd.sock"

/* The Unix socket comes last, so that once it answers, everything does. */
int listeners_start(struct rpc_server *server, struct gateway *gateway, const struct options *options,
                    const struct state_dir *state, dsec_error *err);

/* Does nothing without a path. The caller frees the text, even after a failure. */
int listeners_load_pem(char **out, const char *path, dsec_error *err);
int listeners_parse_owner(uid_t *uid, gid_t *gid, const char *text, dsec_error *err);
