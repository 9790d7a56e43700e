/* An exec that is a process of its own. */
#pragma once

#include "agent/exec.h"

/* `words` holds argv. Every outcome, failure included, becomes the exec's result. */
void command_start(struct exec *exec, const struct settings *settings, struct wire_size size, struct frame words);
