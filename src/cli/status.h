/* Exit statuses. */
#pragma once

#include <dsec/dsec.h>

/* A verb that runs a command exits with that command's status, so all its own failures are STATUS_PLATFORM. */
enum { STATUS_FAILED = 1, STATUS_USAGE = 2, STATUS_PLATFORM = 125 };

/* As a shell would report it, but STATUS_PLATFORM whenever the ending is not the workload's or the caller's doing. */
int exec_status(const dsec_exec *exec);
