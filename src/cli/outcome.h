/* How a command's ending reaches the user. */
#pragma once

#include "cli/relay.h"

/* Prints the JSON if that was asked for, says on stderr what the status alone does not, and returns the status. */
int outcome_report(const struct invocation *call, const dsec_exec *exec);
/* The same for a relay that followed a command, however it ended. Frees its event. */
int outcome_of_relay(const struct invocation *call, struct relay *r);
