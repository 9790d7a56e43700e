/* A channel that follows an exec: it carries the output and the result out, and input and signals in. */
#pragma once

#include "agent/exec.h"

/* For the channel that asked for the exec. It misses nothing unless a faster reader joins. */
void reader_open_first(struct exec *exec, uint32_t channel);
int reader_attach(struct exec *exec, uint32_t channel, const struct wire_attach *request, dsec_error *err);

/* Sends each reader what it has credit for, and holds the command back while even the fastest is behind. */
void readers_update(struct exec *exec);
