/* Public results from the API's messages. Unless it is a copy, each points into its message, which the same arena must
 * keep. */
#pragma once

#include "arena.h"

#include <dsec/calls.h>
#include <dsec/v1/calls.pb-c.h>
#include <dsec/v1/exec.pb-c.h>
#include <dsec/v1/sandboxes.pb-c.h>

/* A dsec_sandbox from a Dsec__V1__Sandbox, or NULL. */
const void *convert_sandbox(struct arena *arena, const void *message);

/* A dsec_image from a Dsec__V1__Image, or NULL. */
const void *convert_image(struct arena *arena, const void *message);

/* Copies, or NULL without memory. The second also gives NULL if `from` is. */
const dsec_error *error_new(struct arena *arena, int code, const char *message);
const dsec_error *convert_error(struct arena *arena, const Dsec__V1__Error *from);

/* A command that has not ended, or NULL. */
dsec_exec *exec_new(struct arena *arena, uint64_t id, uint32_t pid);
void exec_set_result(dsec_exec *exec, const Dsec__V1__ExecResult *result);

/* A copy. The message must have a result. NULL without memory. */
const dsec_step *convert_step(struct arena *arena, const Dsec__V1__StepResult *from);
