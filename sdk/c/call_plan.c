#include "call_plan.h"

#include "arguments.h"
#include "devices.h"
#include "rpc/fragments.h"

#include <sys/param.h>

enum {
    TASKS_MAX = 10000,  /* of a request, as the API has it */
    INPUTS_MAX = 10000, /* of a task, likewise */
    /* Far below the API's limit, since each side holds a request twice over, and a front-end holds many. */
    PART_BYTES = 16 << 20,
    FRAMING_BYTES = 16, /* more than a field's tag and length take */
};

static int bytes_of(ProtobufCBinaryData *out, dsec_bytes bytes, const char *what, dsec_error *err) {
    *out = (ProtobufCBinaryData){bytes.size, (uint8_t *)bytes.data};
    if (bytes.data || bytes.size == 0) return 0;
    return error_set(err, -EINVAL, "%s is NULL, yet its size is %zu", what, bytes.size);
}

static Dsec__V1__CallLimits *limits_of(struct arena *arena, const dsec_limits *from) {
    Dsec__V1__CallLimits *limits = arena_make(arena, Dsec__V1__CallLimits);
    if (!limits) return NULL;
    dsec__v1__call_limits__init(limits);
    limits->timeout_ms = from->timeout_ms;
    limits->memory_bytes = from->memory_bytes;
    limits->millicpus = from->millicpus;
    limits->max_processes = from->max_processes;
    limits->output_bytes = from->output_bytes;
    limits->scratch_bytes = from->scratch_bytes;
    return limits;
}

static int describe_files(Dsec__V1__Task *out, struct arena *arena, const dsec_task *t, dsec_error *err) {
    if (t->file_count == 0) return 0;
    if (!t->files) return error_set(err, -EINVAL, "the files are NULL, yet their count is %zu", t->file_count);
    Dsec__V1__CallFile *files = arena_array(arena, t->file_count, sizeof *files);
    out->files = arena_array(arena, t->file_count, sizeof *out->files);
    int code = arena_check(arena, err);
    for (size_t i = 0; code == 0 && i < t->file_count; i++) {
        dsec__v1__call_file__init(out->files[out->n_files++] = &files[i]);
        files[i].path = (char *)t->files[i].path;
        files[i].executable = t->files[i].executable;
        code = text_require(files[i].path, "a file's path", err);
        if (code == 0) code = bytes_of(&files[i].content, t->files[i].content, "a file's content", err);
    }
    return code;
}

/* All but the inputs. */
static int describe(Dsec__V1__Task *out, struct arena *arena, const dsec_task *t, dsec_error *err) {
    dsec__v1__task__init(out);
    out->image = (char *)t->image;
    out->layers = (char **)t->layers;
    out->n_layers = list_length(t->layers);
    out->language = (char *)t->language;
    out->args = bytes_of_list(&out->n_args, arena, t->args);
    out->fetch = (char **)t->fetch;
    out->n_fetch = list_length(t->fetch);
    out->protected_paths = (char **)t->protected_paths;
    out->n_protected_paths = list_length(t->protected_paths);
    out->run_limits = limits_of(arena, &t->run_limits);
    out->compile_limits = limits_of(arena, &t->compile_limits);
    out->env = bytes_of_list(&out->n_env, arena, t->env);
    out->user = (char *)t->user;
    out->constraints = (char **)t->constraints;
    out->n_constraints = list_length(t->constraints);
    int code = text_require(t->image, "the image", err);
    if (code == 0) code = bytes_of(&out->code, t->code, "the code", err);
    if (code == 0) code = describe_files(out, arena, t, err);
    if (code == 0) code = devices_of_list(&out->devices, &out->n_devices, arena, t->devices, err);
    return code < 0 ? code : arena_check(arena, err);
}

static int describe_inputs(Dsec__V1__Task *out, struct arena *arena, const dsec_task *t, size_t bare_size,
                           dsec_error *err) {
    if (!t->inputs && t->input_count > 0)
        return error_set(err, -EINVAL, "the inputs are NULL, yet their count is %zu", t->input_count);
    out->n_inputs = MAX(t->input_count, 1);
    out->inputs = arena_array(arena, out->n_inputs, sizeof *out->inputs);
    int code = arena_check(arena, err);
    size_t largest = 0;
    for (size_t i = 0; code == 0 && i < t->input_count; i++) {
        code = bytes_of(&out->inputs[i], t->inputs[i], "an input", err);
        largest = MAX(largest, t->inputs[i].size);
    }
    size_t room = FRAGMENTED_BYTES_MAX - 3 * FRAMING_BYTES;
    if (code == 0 && (largest > room || bare_size > room - largest))
        return error_set(err, -E2BIG, "the code, the files and an input are more than %d MiB together",
                         FRAGMENTED_BYTES_MAX >> 20);
    return code;
}

static int add_task(struct plan *plan, const dsec_task *given, bool borrow, dsec_error *err) {
    dsec_task t;
    AUTO_ARENA struct arena *temporary = borrow ? NULL : arena_new();
    struct arena *parts = borrow ? plan->arena : temporary;
    Dsec__V1__Task *message = arena_make(parts, Dsec__V1__Task);
    int code = message ? OPTIONS_LOAD(&t, dsec_task, given, 0, err) : error_set(err, -ENOMEM, "out of memory");
    if (code == 0) code = describe(message, parts, &t, err);
    if (code < 0) return code;
    size_t bare_size = dsec__v1__task__get_packed_size(message);
    code = describe_inputs(message, parts, &t, bare_size, err);
    if (code < 0) return code;
    const Dsec__V1__Task *kept = borrow ? message : arena_copy_message(plan->arena, message);
    if (!kept) return error_set(err, -ENOMEM, "out of memory");
    plan->tasks[plan->task_count++] = (struct planned_task){kept, bare_size, plan->input_count};
    plan->input_count += kept->n_inputs;
    return 0;
}

int plan_init(struct plan *out, const dsec_task *tasks, size_t count, bool borrow, dsec_error *err) {
    if (!tasks || count == 0) return error_set(err, -EINVAL, "there is no task");
    *out = (struct plan){.arena = arena_new()};
    out->tasks = arena_array(out->arena, count, sizeof *out->tasks);
    int code = arena_check(out->arena, err);
    /* The caller's dsec_task may be of another version than ours, so its size is the step. */
    for (size_t i = 0; code == 0 && i < count; i++) {
        const dsec_task *task = (const dsec_task *)((const char *)tasks + i * tasks->size);
        code = task->size == tasks->size
                   ? add_task(out, task, borrow, err)
                   : error_set(err, -EINVAL, "dsec_task has a size of %u; start from its _INIT macro", task->size);
        if (code < 0 && count > 1 && err) error_prefix(err, "task %zu", i);
    }
    if (code < 0) return code;
    out->answered = arena_array(out->arena, out->input_count, sizeof *out->answered);
    out->unanswered = out->input_count;
    return arena_check(out->arena, err);
}

void plan_fini(struct plan *plan) {
    arena_free(plan->arena);
    *plan = (struct plan){0};
}

/* Adds the task's first unanswered inputs, if it has any. Returns whether the part has room for more. */
static bool add_slice(struct part *part, size_t *size, const struct plan *plan, size_t index) {
    const struct planned_task *task = &plan->tasks[index];
    const bool *answered = plan->answered + task->first;
    size_t input = 0, total = task->message->n_inputs;
    while (input < total && answered[input]) input++;
    if (input == total) return true;

    struct slice *slice = &part->slices[part->request.n_tasks];
    size_t most = MIN(total - input, INPUTS_MAX), count = 0;
    *slice = (struct slice){*task->message, index, arena_array(part->arena, most, sizeof *slice->inputs)};
    slice->message.inputs = arena_array(part->arena, most, sizeof *slice->message.inputs);
    if (arena_check(part->arena, NULL) < 0) return false;
    /* Large files must not be sent again for each input. */
    size_t limit = part->request.n_tasks ? PART_BYTES : MIN(task->bare_size + PART_BYTES, FRAGMENTED_BYTES_MAX);
    *size += task->bare_size + 2 * (size_t)FRAMING_BYTES;
    for (; input < total && count < most; input++) {
        if (answered[input]) continue;
        *size += task->message->inputs[input].len + FRAMING_BYTES;
        if (*size > limit && count + part->request.n_tasks > 0) break;
        slice->inputs[count] = input;
        slice->message.inputs[count++] = task->message->inputs[input];
    }
    slice->message.n_inputs = count;
    if (count > 0) part->request.tasks[part->request.n_tasks++] = &slice->message;
    return *size <= PART_BYTES;
}

int part_init(struct part *out, struct plan *plan, dsec_error *err) {
    size_t most = MIN(plan->task_count - plan->first_unfinished, TASKS_MAX), size = 0;
    *out = (struct part){.arena = arena_new(), .request = DSEC__V1__CALL_REQUEST__INIT};
    out->slices = arena_array(out->arena, most, sizeof *out->slices);
    out->request.tasks = arena_array(out->arena, most, sizeof *out->request.tasks);
    if (!out->slices || !out->request.tasks) return error_set(err, -ENOMEM, "out of memory");
    bool has_room = true;
    for (size_t i = plan->first_unfinished; has_room && i < plan->task_count && out->request.n_tasks < most; i++)
        has_room = add_slice(out, &size, plan, i);
    if (out->request.n_tasks > 0) plan->first_unfinished = out->slices[0].task;
    return arena_check(out->arena, err);
}

void part_fini(struct part *part) {
    for (size_t i = 0; i < part->request.n_tasks; i++) arena_free(part->slices[i].compile_arena);
    arena_free(part->arena);
    *part = (struct part){0};
}
