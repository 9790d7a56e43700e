#include "calls/builds.h"

#include "base/memory.h"
#include "base/text.h"
#include "rpc/server.h"

#include <assert.h>
#include <stdio.h>
#include <uthash.h>
#include <utlist.h>

enum { REASON_MAX = 300 };

struct build {
    struct builds *builds;
    struct digest key;
    bool is_probe, is_compiling, is_running;
    bool is_looking; /* `outcome` is from the cache, and holds if the image turns out to be the same */
    /* Copies, since whoever asked first may leave. */
    char *project;
    Dsec__V1__Task *task;
    struct recipe recipe;
    struct order *order;
    struct outcome *outcome;
    struct build_wait *waits;
    UT_hash_handle hh;
};

bool step_succeeded(const Dsec__V1__StepResult *step) {
    return step->result->cause == DSEC__V1__EXEC_CAUSE__EXEC_CAUSE_EXITED && step->result->exit_code == 0;
}

bool step_failed_by_itself(const Dsec__V1__StepResult *step) {
    Dsec__V1__ExecCause cause = step->result->cause;
    return !step_succeeded(step) && step->result->blame != DSEC__V1__BLAME__BLAME_PLATFORM &&
           (cause == DSEC__V1__EXEC_CAUSE__EXEC_CAUSE_EXITED || cause == DSEC__V1__EXEC_CAUSE__EXEC_CAUSE_SIGNALED ||
            cause == DSEC__V1__EXEC_CAUSE__EXEC_CAUSE_NOT_STARTED);
}

/* Whether another try would come to the same. */
static bool is_repeatable(const Dsec__V1__ExecResult *result) {
    return result->cause == DSEC__V1__EXEC_CAUSE__EXEC_CAUSE_EXITED &&
           result->blame != DSEC__V1__BLAME__BLAME_PLATFORM && !result->oom_kills && !result->truncated;
}

/* All of a task that can matter to its compiler. */
static Dsec__V1__Task compiled_part(const struct recipe *recipe) {
    const Dsec__V1__Task *task = recipe->task;
    Dsec__V1__Task part = DSEC__V1__TASK__INIT;
    part.image = task->image;
    part.layers = task->layers;
    part.n_layers = task->n_layers;
    part.language = recipe->language->name; /* which stands for its definition, since the table never changes */
    part.code = task->code;
    part.files = task->files;
    part.n_files = task->n_files;
    part.env = task->env;
    part.n_env = task->n_env;
    part.user = task->user;
    part.compile_limits = (Dsec__V1__CallLimits *)&recipe->compile_limits;
    return part;
}

struct hashing_buffer {
    ProtobufCBuffer base;
    struct hasher *hasher;
};

static void hash_piece(ProtobufCBuffer *buffer, size_t size, const uint8_t *data) {
    if (size > 0) hasher_add(CONTAINER_OF(buffer, struct hashing_buffer, base)->hasher, data, size);
}

/* The stack is not always known beforehand, so it is no part of the key. It is compared with the outcome's instead. */
static void make_key(struct digest *out, bool is_probe, const struct recipe *recipe, const Dsec__V1__Task *task) {
    struct hashing_buffer buffer = {{hash_piece}, hasher_new()};
    hasher_add(buffer.hasher, &is_probe, sizeof is_probe);
    hasher_add(buffer.hasher, recipe->project, strlen(recipe->project) + 1);
    hasher_add(buffer.hasher, &recipe->terms.serial, sizeof recipe->terms.serial);
    dsec__v1__task__pack_to_buffer(task, &buffer.base);
    hasher_finish(out, buffer.hasher);
}

static struct outcome_cache *cache_of(struct builds *builds, bool is_probe) {
    return is_probe ? &builds->probes : &builds->programs;
}

static void build_free(struct build *build) {
    HASH_DEL(build->builds->under_way, build);
    if (build->order) order_cancel(build->order);
    recipe_fini(&build->recipe);
    outcome_unref(build->outcome);
    dsec__v1__task__free_unpacked(build->task, NULL);
    free(build->project);
    free(build);
}

static void finish(struct build *build, bool is_kept) {
    if (is_kept) outcome_cache_put(cache_of(build->builds, build->is_probe), &build->key, build->outcome);
    for (struct build_wait *wait = build->waits; wait; wait = wait->next) {
        wait->build = NULL;
        wait->outcome = outcome_ref(build->outcome);
        wait->is_reused = build->is_looking || wait != build->waits;
        wait->on_change(wait);
    }
    build_free(build);
}

static void set_running(void *owner, bool is_running) {
    struct build *build = owner;
    build->is_running = is_running;
    for (struct build_wait *wait = build->waits; wait; wait = wait->next) wait->on_change(wait);
}

static void on_end(void *owner, Dsec__V1__StepResult *step, const struct digest *stack, const dsec_error *failure);

static void order_step(struct build *build, bool is_compiling) {
    struct order_request request = is_compiling ? recipe_compile(&build->recipe) : recipe_run(&build->recipe, 0);
    request.on_running = set_running;
    request.on_end = on_end;
    request.owner = build;
    build->is_compiling = is_compiling;
    build->order = pools_order(build->builds->pools, &request);
}

/* How it ended and the start of what it said, on one line. */
static void describe_failure(char out[REASON_MAX], const Dsec__V1__StepResult *step) {
    ProtobufCBinaryData said = step->stderr.len ? step->stderr : step->stdout;
    if (!said.len) said = (ProtobufCBinaryData){strlen(step->result->detail), (uint8_t *)step->result->detail};
    char *end = out + snprintf(out, REASON_MAX, "even a trivial program ends with status %d%s", step->result->exit_code,
                               said.len ? ": " : "");
    for (size_t i = 0; i < said.len && end < out + REASON_MAX - 1; i++)
        if (said.data[i] > ' ')
            *end++ = (char)said.data[i];
        else if (end[-1] != ' ')
            *end++ = ' ';
    end[end[-1] == ' ' ? -1 : 0] = '\0';
    text_scrub(out);
}

/* A probe that reaches a limit has shown nothing against the image. */
static void finish_probe(struct build *build, const Dsec__V1__StepResult *step) {
    struct outcome *outcome = build->outcome;
    char reason[REASON_MAX];
    if (step_failed_by_itself(step)) {
        describe_failure(reason, step);
        recipe_blame_image(&build->recipe, build->is_compiling, reason, &outcome->failure);
    } else if (!step_succeeded(step) && step->result->blame == DSEC__V1__BLAME__BLAME_PLATFORM) {
        error_describe(&outcome->failure, -EIO, "the node could not check that the image's toolchain works: %s",
                       step->result->detail);
    }
    if (outcome->step) dsec__v1__step_result__free_unpacked(outcome->step, NULL);
    outcome->step = NULL;
    finish(build, is_repeatable(step->result));
}

static void on_end(void *owner, Dsec__V1__StepResult *step, const struct digest *stack, const dsec_error *failure) {
    struct build *build = owner;
    struct outcome *outcome = build->outcome;
    build->order = NULL;
    if (!step) recipe_explain(&build->recipe, build->is_compiling, failure, &outcome->failure);
    if (!step || recipe_check_started(&build->recipe, build->is_compiling, step, &outcome->failure) < 0) {
        finish(build, false);
        return;
    }
    bool has_moved = outcome->step && !digest_equal(&outcome->stack, stack);
    /* A probe that compiled on one image and ran on another has shown nothing about either. */
    outcome->stack = has_moved ? (struct digest){0} : *stack;
    if (has_moved) {
        finish(build, false);
    } else if (!build->is_probe) {
        outcome->step = rpc_copy_message(step);
        finish(build, is_repeatable(step->result));
    } else if (build->is_compiling && step_succeeded(step)) {
        outcome->step = rpc_copy_message(step);
        recipe_set_artifacts(&build->recipe, outcome->step);
        set_running(build, false);
        order_step(build, false);
    } else {
        finish_probe(build, step);
    }
}

static void begin_afresh(struct build *build) {
    outcome_unref(build->outcome);
    build->outcome = outcome_new();
    build->is_looking = false;
    order_step(build, build->recipe.language->compile.count > 0);
}

/* If the image cannot be had, compiling says so again. */
static void on_looked(void *owner, Dsec__V1__StepResult *step, const struct digest *stack, const dsec_error *failure) {
    (void)step;
    struct build *build = owner;
    build->order = NULL;
    if (!failure && digest_equal(stack, &build->outcome->stack))
        finish(build, false);
    else
        begin_afresh(build);
}

static void look_at_image(struct build *build, struct outcome *cached) {
    struct order_request request = recipe_compile(&build->recipe);
    request.only_looks = build->is_looking = true;
    request.on_end = on_looked;
    request.owner = build;
    build->outcome = outcome_ref(cached);
    build->order = pools_order(build->builds->pools, &request);
}

static struct build *build_new(struct builds *builds, const struct digest *key, bool is_probe,
                               const struct recipe *recipe, const Dsec__V1__Task *task) {
    struct build *build = must_new(struct build);
    *build =
        (struct build){builds, *key, is_probe, .project = must_strdup(recipe->project), .task = rpc_copy_message(task)};
    HASH_ADD(hh, builds->under_way, key, sizeof build->key, build);
    /* The asker's own recipe has passed the same checks. */
    recipe_init(&build->recipe, build->project, recipe->terms, build->task, recipe->language, &(dsec_error){0});
    return build;
}

static void join(struct builds *builds, struct build_wait *wait, bool is_probe, const struct recipe *recipe,
                 const Dsec__V1__Task *task, const struct digest *stack) {
    struct digest key;
    make_key(&key, is_probe, recipe, task);
    struct outcome *cached = outcome_cache_get(cache_of(builds, is_probe), &key);
    if (cached && stack && digest_equal(&cached->stack, stack)) {
        wait->outcome = outcome_ref(cached);
        wait->is_reused = true;
        return;
    }
    HASH_FIND(hh, builds->under_way, &key, sizeof key, wait->build);
    if (!wait->build) {
        wait->build = build_new(builds, &key, is_probe, recipe, task);
        if (cached && !stack)
            look_at_image(wait->build, cached);
        else
            begin_afresh(wait->build);
    }
    DL_APPEND(wait->build->waits, wait);
}

void builds_compile(struct builds *builds, struct build_wait *wait, const struct recipe *recipe) {
    if (wait->build || wait->outcome) return;
    struct digest stack;
    bool is_known = pools_peek_stack(&stack, builds->pools, recipe->project, recipe->task);
    Dsec__V1__Task part = compiled_part(recipe);
    join(builds, wait, false, recipe, &part, is_known ? &stack : NULL);
}

/* A probe gets as much memory and processor as the task, which its quota is known to allow. Its time, output and
 * scratch space are the defaults, so that a tight limit does not hide what it would show. */
static Dsec__V1__CallLimits probe_limits(const Dsec__V1__CallLimits *of_task) {
    Dsec__V1__CallLimits limits = DSEC__V1__CALL_LIMITS__INIT;
    limits.memory_bytes = of_task->memory_bytes;
    limits.millicpus = of_task->millicpus;
    return limits;
}

void builds_probe(struct builds *builds, struct build_wait *wait, const struct recipe *recipe,
                  const struct digest *stack) {
    if (wait->build || wait->outcome) return;
    AUTO_FREE char *code = word_list_join(recipe->language->probe, "\n");
    size_t size = strlen(code);
    code[size] = '\n';
    Dsec__V1__CallLimits compile_limits = probe_limits(&recipe->compile_limits);
    Dsec__V1__CallLimits run_limits = probe_limits(&recipe->run_limits);
    Dsec__V1__Task probe = compiled_part(recipe);
    probe.code = (ProtobufCBinaryData){size + 1, (uint8_t *)code};
    probe.n_files = 0;
    probe.compile_limits = &compile_limits;
    probe.run_limits = &run_limits;
    join(builds, wait, true, recipe, &probe, stack);
}

bool build_wait_is_running(const struct build_wait *wait) {
    return wait->build && wait->build->is_running;
}

void build_wait_end(struct build_wait *wait) {
    if (wait->build) {
        DL_DELETE(wait->build->waits, wait);
        if (!wait->build->waits) build_free(wait->build);
    }
    outcome_unref(wait->outcome);
    *wait = (struct build_wait){wait->on_change};
}

void builds_fini(struct builds *builds) {
    assert(!builds->under_way);
    outcome_cache_fini(&builds->programs);
    outcome_cache_fini(&builds->probes);
}
