/* What the Execs service's two files share. */
#pragma once

#include "base/error.h"
#include "node/node.h"

#include <dsec/v1/exec.pb-c.h>

/* A result with room for its text. */
struct exec_result {
    Dsec__V1__ExecResult message;
    dsec_error detail;
};

/* Takes the detail off the frame's tail; `frame` may be NULL for an exec that the sandbox's end cut off. */
void exec_result_fill(struct exec_result *out, struct wire_result result, struct frame *frame,
                      const struct sandbox *sandbox);

int signal_check(uint32_t signal, dsec_error *err);
/* Gives the default for an empty name. */
int shell_name_check(const char **name, dsec_error *err);
