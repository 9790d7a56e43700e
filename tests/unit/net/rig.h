/* A node for each case: a new network namespace with no way out, and a new state directory. */
#pragma once

#include "net/net.h"
#include "unit/base/support.h"

#include <netinet/in.h>

#define ADDRESS(a, b, c, d) ((uint32_t)(a) << 24 | (b) << 16 | (c) << 8 | (d))
/* One public and one private. All else that the node is sent vanishes. */
#define NODE_ADDRESS ADDRESS(198, 51, 100, 2)
#define NODE_PRIVATE_ADDRESS ADDRESS(10, 99, 0, 2)

enum { PATIENCE_MS = 20000 };

extern struct net_host rig_host;

#define rig_test(function) cmocka_unit_test_setup_teardown(function, rig_enter, rig_leave)
int rig_enter(void **state);
int rig_leave(void **state);

/* From lines such as "allow internet". */
struct policy *policy_of(const char *text);
int new_namespace(void);
int socket_in(int namespace_fd, int type, int protocol);
struct sockaddr_in socket_address(uint32_t address, uint16_t port);
