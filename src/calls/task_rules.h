/* What a task may ask for, and what it gets if it does not say. */
#pragma once

#include "base/error.h"
#include "quota/amount.h"

#include <dsec/v1/calls.pb-c.h>
#include <stdbool.h>

enum { LANGUAGE_NAME_MAX = 32 };

/* What its workers are made from: its image, layers, env and user. It borrows from the task. */
static inline Dsec__V1__SandboxSpec task_as_spec(const Dsec__V1__Task *task) {
    Dsec__V1__SandboxSpec spec = DSEC__V1__SANDBOX_SPEC__INIT;
    spec.image = task->image;
    spec.layers = task->layers;
    spec.n_layers = task->n_layers;
    spec.env = task->env;
    spec.n_env = task->n_env;
    spec.user = task->user;
    return spec;
}

/* What holds on any node: every size and limit, the paths and the names. */
int task_check(const Dsec__V1__Task *task, dsec_error *err);

/* With the defaults filled in, and fitted to the project's quota. */
Dsec__V1__CallLimits task_run_limits(const Dsec__V1__Task *task, struct amount quota);
Dsec__V1__CallLimits task_compile_limits(const Dsec__V1__Task *task, struct amount quota);

int task_path_check(const char *path, bool may_be_directory, dsec_error *err);
/* Whether two paths that passed that check are the same, or one is inside the other. */
bool task_paths_clash(const char *left, const char *right);
