#include "cli/status.h"

int exec_status(const dsec_exec *exec) {
    bool is_result = exec->blame == DSEC_BLAME_WORKLOAD || exec->blame == DSEC_BLAME_CALLER;
    return is_result && exec->exit_code >= 0 && exec->exit_code <= UINT8_MAX ? exec->exit_code : STATUS_PLATFORM;
}
