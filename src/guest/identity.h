/* What makes one clone of a saved machine differ from another. */
#pragma once

#include "base/error.h"
#include "guest/control.h"

/* Reseeds the kernel's generator and sets the clock. `random_fd` is /dev/urandom. */
int identity_freshen(int random_fd, const struct control_request *request, dsec_error *err);

/* Brings up the loopback interface and eth0. */
int identity_prepare_network(dsec_error *err);
/* The hostname and addresses. In etc/hostname and etc/hosts under `root`, the last hostname is replaced wherever it
 * still stands; those files are the workload's, so a failure to do that is none. `filter_key` is 0 where there is
 * no seccomp filter. */
int identity_assume(const struct guest_identity *identity, const char *root, uint64_t filter_key, dsec_error *err);
/* The default route, which goes whenever the address changes. */
int identity_add_routes(dsec_error *err);
