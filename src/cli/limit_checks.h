/* Whether this machine can keep sandboxes from one another. They run even if it cannot. */
#pragma once

#include "cli/host_checks.h"

/* The directory need not exist yet. */
struct finding check_disk_limit(const char *state_dir);
/* The settings of deploy/raise-limits. */
struct finding check_shared_limits(void);
