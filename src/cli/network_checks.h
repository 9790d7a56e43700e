/* Whether this machine's kernel can give sandboxes a network. Without one they have loopback. */
#pragma once

#include "cli/host_checks.h"

struct finding check_nftables(void);
struct finding check_veth(void);
