/* Makes a journal's calls again. Each starts once all that had ended before it have ended again, so calls that
 * overlapped overlap again. */
#include "replay.h"

#include "arguments.h"
#include "base/clock.h"
#include "base/memory.h"
#include "convert.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <utlist.h>

/* A call that came while the one before was running waits as long as it did then, up to this. */
enum { DELAY_MAX_MS = 10000 };
/* A command that has outrun its record by this much differs, since it may never end. */
enum { PATIENCE_MS = 60000, PATIENCE_FACTOR = 10 };
enum { SHOWN_BYTES = 64 * 1024 };

struct step {
    const dsec_entry *entry;
    dsec_op *op;
    uint64_t exec_id, began_ns;
    struct growing output[2]; /* the last of it */
    dsec_event *done;
    struct step *prev, *next;
};

struct replay {
    dsec_client *client;
    dsec_queue *queue;
    const dsec_journal *journal;
    bool ignores_output;
    struct step *steps; /* one for each entry */
    struct step *open;  /* those that have begun, and have not been judged */
    struct arena *arena;
    dsec_replay result;
};

static bool is_command(const dsec_entry *entry) {
    return entry->kind == DSEC_ENTRY_EXEC || entry->kind == DSEC_ENTRY_SHELL;
}

static dsec_bytes recorded_output(const dsec_entry *entry, int stream) {
    return !entry->result ? (dsec_bytes){0} : stream ? entry->result->err : entry->result->out;
}

static int keep_output(struct step *step, const dsec_event *event, dsec_error *err) {
    int stream = event->stream == DSEC_STDERR;
    struct growing *output = &step->output[stream];
    size_t wanted = MAX(recorded_output(step->entry, stream).size, SHOWN_BYTES);
    if (event->missed > 0) output->size = 0;
    if (output->size > 2 * wanted) {
        memmove(output->data, output->data + output->size - wanted, wanted);
        output->size = wanted;
    }
    return growing_append(output, event->data.data, event->data.size, err);
}

/* Takes in one event, of any step. Returns 0 if none came in time. */
static int pump(struct replay *r, uint64_t until_ns, dsec_error *err) {
    uint64_t now_ns = clock_monotonic_ns();
    if (now_ns >= until_ns) return 0;
    dsec_event *event;
    int code = dsec_queue_next(&event, r->queue, (int)MIN((until_ns - now_ns) / NS_PER_MS + 1, INT32_MAX), err);
    if (code <= 0) return code;
    struct step *step = event->context;
    if (event->type == DSEC_EVENT_DONE) {
        step->done = event;
        return 1;
    }
    if (event->type == DSEC_EVENT_STARTED) step->exec_id = event->exec->id;
    code = event->type == DSEC_EVENT_DATA ? keep_output(step, event, err) : 0;
    dsec_free(event);
    return code < 0 ? code : 1;
}

/* The two end at their totals, and either may lack its start. */
static bool find_difference(uint64_t *offset, dsec_bytes was, uint64_t was_total, dsec_bytes is, uint64_t is_total) {
    uint64_t was_from = was_total - was.size, is_from = is_total - is.size, end = MIN(was_total, is_total);
    uint64_t at = MIN(MAX(was_from, is_from), end);
    while (at < end && was.data[at - was_from] == is.data[at - is_from]) at++;
    *offset = at;
    return at < end || was_total != is_total;
}

static dsec_bytes new_output(const struct step *step, int stream) {
    return (dsec_bytes){step->output[stream].data, step->output[stream].size};
}

static dsec_difference compare_results(struct replay *r, const struct step *step, const dsec_exec *is) {
    const dsec_exec *was = step->entry->result;
    if (was->cause != is->cause || was->exit_code != is->exit_code || was->signal != is->signal)
        return DSEC_DIFFERS_IN_ENDING;
    /* How far a command got before it was stopped is a matter of chance. */
    if (r->ignores_output || was->cause == DSEC_EXEC_TIMEOUT || was->cause == DSEC_EXEC_OUT_OF_MEMORY) return DSEC_SAME;
    if (find_difference(&r->result.offset, was->out, was->out_total, new_output(step, 0), is->out_total))
        return DSEC_DIFFERS_IN_STDOUT;
    if (find_difference(&r->result.offset, was->err, was->err_total, new_output(step, 1), is->err_total))
        return DSEC_DIFFERS_IN_STDERR;
    r->result.offset = 0;
    return DSEC_SAME;
}

static void note_difference(struct replay *r, struct step *step, dsec_difference difference, const dsec_error *error) {
    r->result.difference = difference;
    r->result.number = step->entry->number;
    r->result.error = error ? error_new(r->arena, error->code, error->message) : NULL;
    dsec_exec *exec = !error && is_command(step->entry) ? exec_new(r->arena, step->exec_id, 0) : NULL;
    if (!exec) return;
    if (step->done && step->done->exec) *exec = *step->done->exec;
    exec->command = exec->shell = "";
    exec->detail = arena_text(r->arena, exec->detail);
    exec->out = growing_move(&step->output[0], r->arena);
    exec->err = growing_move(&step->output[1], r->arena);
    exec->truncated = exec->out.size < exec->out_total || exec->err.size < exec->err_total;
    r->result.result = exec;
}

/* Whether the record is the workload's doing or the request's, and so should come again. */
static bool is_checkable(const dsec_entry *entry) {
    if (entry->error)
        return dsec_error_blame(entry->error->code) == DSEC_BLAME_CALLER && entry->error->code != -ECANCELED;
    if (!entry->result) return entry->ended_after > 0;
    return entry->result->blame != DSEC_BLAME_PLATFORM && entry->result->cause != DSEC_EXEC_CANCELLED &&
           entry->result->cause != DSEC_EXEC_SANDBOX_ENDED;
}

/* `error` is this time's, or NULL. */
static int judge(struct replay *r, struct step *step, const dsec_error *error, dsec_error *err) {
    const dsec_entry *entry = step->entry;
    const dsec_exec *exec = step->done ? step->done->exec : NULL;
    if (error && dsec_error_blame(error->code) == DSEC_BLAME_PLATFORM)
        return error_set(err, error->code, "replay entry %" PRIu64 ": %s", entry->number, error->message);
    if (exec && exec->blame == DSEC_BLAME_PLATFORM)
        return error_set(err, -EIO, "replay entry %" PRIu64 ": the platform disturbed it: %s", entry->number,
                         exec->detail);
    if (!is_checkable(entry)) {
        r->result.unchecked++;
        return 0;
    }
    dsec_difference difference = DSEC_SAME;
    if ((error ? error->code : 0) != (entry->error ? entry->error->code : 0))
        difference = DSEC_DIFFERS_IN_ERROR;
    else if (entry->result)
        difference = exec ? compare_results(r, step, exec) : DSEC_DIFFERS_IN_ENDING;
    if (difference)
        note_difference(r, step, difference, error);
    else
        r->result.matched++;
    return 0;
}

static void step_close(struct replay *r, struct step *step) {
    DL_DELETE(r->open, step);
    dsec_op_free(step->op);
    dsec_free(step->done);
    for (int i = 0; i < 2; i++) growing_fini(&step->output[i]);
    *step = (struct step){step->entry, .exec_id = step->exec_id};
}

/* One that was cut off is given as long as it had. */
static int await_end(struct replay *r, struct step *step, dsec_error *err) {
    const dsec_entry *entry = step->entry;
    uint64_t took_ms = (uint64_t)MAX(entry->ended_unix_ms - entry->at_unix_ms, 0);
    if (entry->result && entry->result->wall_ns) took_ms = entry->result->wall_ns / NS_PER_MS;
    uint64_t wait_ms = is_checkable(entry) ? took_ms * PATIENCE_FACTOR + PATIENCE_MS : took_ms;
    uint64_t until_ns = is_command(entry) ? step->began_ns + wait_ms * NS_PER_MS : UINT64_MAX;
    int code = 1;
    while (!step->done && code > 0) code = pump(r, until_ns, err);
    if (code >= 0 && !step->done && entry->result && entry->result->cause == DSEC_EXEC_CANCELLED)
        code = dsec_exec_signal(r->client, r->result.sandbox_id, step->exec_id, SIGKILL, err);
    while (code >= 0 && !step->done && entry->result && entry->result->cause == DSEC_EXEC_CANCELLED)
        code = pump(r, UINT64_MAX, err);
    if (code >= 0) code = judge(r, step, step->done ? step->done->error : NULL, err);
    step_close(r, step);
    return code;
}

/* In the order in which they had ended. */
static int await_ended_before(struct replay *r, uint64_t number, dsec_error *err) {
    for (;;) {
        struct step *first = NULL, *step;
        DL_FOREACH (r->open, step) {
            const dsec_entry *entry = step->entry;
            if (entry->ended_after && entry->ended_after < number &&
                (!first || entry->ended_unix_ms < first->entry->ended_unix_ms))
                first = step;
        }
        if (!first || r->result.difference) return 0;
        int code = await_end(r, first, err);
        if (code < 0) return code;
    }
}

static int start_command(struct replay *r, struct step *step, dsec_error *err) {
    const dsec_entry *entry = step->entry;
    bool stays_open = entry->flags & DSEC_EXEC_STDIN && !entry->closes_input;
    dsec_exec_opts opts = {sizeof opts,
                           DSEC_EXEC_STREAM | DSEC_EXEC_OUTLIVE | (stays_open ? DSEC_EXEC_STDIN : 0) |
                               (entry->flags & (DSEC_EXEC_MERGE | DSEC_EXEC_TERMINAL | DSEC_EXEC_ENTRYPOINT)),
                           entry->env,
                           entry->cwd,
                           entry->user,
                           entry->timeout_ms,
                           entry->output_limit,
                           entry->flags & DSEC_EXEC_STDIN ? entry->input.data : NULL,
                           entry->input.size,
                           entry->rows,
                           entry->columns};
    const char *id = r->result.sandbox_id;
    int code = entry->kind == DSEC_ENTRY_SHELL
                   ? dsec_shell_run_async(&step->op, r->queue, step, id, entry->shell, entry->text, &opts, err)
                   : dsec_exec_run_async(&step->op, r->queue, step, id, entry->argv, &opts, err);
    while (code >= 0 && !step->exec_id && !step->done) code = pump(r, UINT64_MAX, err);
    return code;
}

/* The step that stands for a recorded command. An open entry does not say its id, but a sandbox gives the same again.
 */
static const struct step *find_command(const struct replay *r, const struct step *before, uint64_t recorded_id) {
    for (const struct step *step = r->steps; step < before; step++)
        if (step->entry->result && step->entry->result->id == recorded_id) return step;
    for (const struct step *step = r->steps; step < before; step++)
        if (!step->entry->result && step->exec_id == recorded_id) return step;
    return NULL;
}

static int send_input(struct replay *r, const struct step *step, dsec_error *err) {
    const struct step *target = find_command(r, step, step->entry->exec_id);
    if (!target || !target->op) return 0;
    dsec_bytes rest = step->entry->input;
    while (rest.size > 0) {
        size_t size = MIN(rest.size, DSEC_WRITE_MAX);
        int code = dsec_op_write(target->op, rest.data, size, err);
        if (code == -EPIPE) return 0;
        if (code == 0) rest = (dsec_bytes){rest.data + size, rest.size - size};
        if (code == -EAGAIN) code = pump(r, UINT64_MAX, err);
        if (code < 0) return code;
    }
    return step->entry->closes_input ? dsec_op_close_input(target->op, err) : 0;
}

static int send_control(const struct replay *r, const struct step *step, dsec_error *err) {
    const dsec_entry *entry = step->entry;
    const char *id = r->result.sandbox_id;
    if (entry->kind == DSEC_ENTRY_CLOSE_SHELL) return dsec_shell_close(r->client, id, entry->shell, err);
    if (!entry->exec_id) return dsec_shell_signal(r->client, id, entry->shell, entry->signal, err);
    const struct step *target = find_command(r, step, entry->exec_id);
    return dsec_exec_signal(r->client, id, target ? target->exec_id : entry->exec_id, entry->signal, err);
}

static int keep_pace(struct replay *r, const struct step *step, dsec_error *err) {
    if (step == r->steps || !step[-1].op) return 0;
    int64_t delay_ms = MIN(step->entry->at_unix_ms - step[-1].entry->at_unix_ms, DELAY_MAX_MS);
    int code = 1;
    while (code > 0) code = pump(r, step[-1].began_ns + (uint64_t)MAX(delay_ms, 0) * NS_PER_MS, err);
    return code;
}

/* A call that failed for a reason of its moment, or whose input went with it, is not made. */
static bool is_left_out(const dsec_entry *entry) {
    return entry->error && (entry->input_cut || (!is_checkable(entry) && entry->error->code != -ENODATA));
}

static int take_step(struct replay *r, struct step *step, dsec_error *err) {
    const dsec_entry *entry = step->entry;
    if (entry->kind == DSEC_ENTRY_GAP || is_left_out(entry) ||
        (entry->kind == DSEC_ENTRY_UPLOAD && !entry->ended_after)) {
        ++*(entry->kind == DSEC_ENTRY_GAP ? &r->result.gaps : &r->result.unchecked);
        return 0;
    }
    int code = keep_pace(r, step, err);
    if (code < 0) return code;
    step->began_ns = clock_monotonic_ns();
    if (entry->kind == DSEC_ENTRY_INPUT) {
        r->result.unchecked++;
        return send_input(r, step, err);
    }
    if (entry->kind == DSEC_ENTRY_SIGNAL || entry->kind == DSEC_ENTRY_CLOSE_SHELL) {
        dsec_error failure;
        return judge(r, step, send_control(r, step, &failure) < 0 ? &failure : NULL, err);
    }
    DL_APPEND(r->open, step);
    return is_command(entry) ? start_command(r, step, err)
                             : replay_upload_async(&step->op, r->queue, step, r->result.sandbox_id, entry, err);
}

static int take_steps(struct replay *r, uint64_t last, dsec_error *err) {
    r->steps = arena_array(r->arena, last + 1, sizeof *r->steps);
    if (!r->steps) return error_set(err, -ENOMEM, "out of memory");
    int code = dsec_queue_new(&r->queue, r->client, err);
    for (uint64_t i = 0; code >= 0 && !r->result.difference && i < last; i++) {
        r->steps[i].entry = r->journal->items[i];
        code = take_step(r, &r->steps[i], err);
        if (code >= 0) code = await_ended_before(r, i + 2, err);
    }
    while (r->open) {
        r->result.unchecked++;
        step_close(r, r->open);
    }
    dsec_queue_free(r->queue);
    return code;
}

int dsec_journal_replay(dsec_replay **out, dsec_client *client, const dsec_journal *journal,
                        const dsec_replay_opts *opts, dsec_error *err) {
    dsec_replay_opts o;
    int code = OPTIONS_LOAD(&o, dsec_replay_opts, opts, DSEC_REPLAY_KEEP | DSEC_REPLAY_IGNORE_OUTPUT, err);
    if (code < 0) return code;
    if (!journal) return error_set(err, -EINVAL, "a replay needs a journal");
    bool is_new = !o.into || !*o.into;
    if (!is_new && o.image && *o.image)
        return error_set(err, -EINVAL, "a replay takes an image or a sandbox, not both");
    uint64_t last = o.until ? MIN(o.until, journal->total) : journal->total;
    dsec_sandbox *sandbox = NULL;
    code = replay_check(journal, last, err);
    if (code >= 0)
        code = is_new ? replay_create(&sandbox, client, journal->sandbox, o.image, err)
                      : dsec_sandbox_inspect(&sandbox, client, o.into, err);
    if (code < 0) return code;

    AUTO_ARENA struct arena *arena = arena_new();
    struct replay r = {client,         NULL,
                       journal,        (o.flags & DSEC_REPLAY_IGNORE_OUTPUT) != 0,
                       .arena = arena, .result.sandbox_id = arena_text(arena, sandbox->id)};
    dsec_replay *result = arena_make(arena, dsec_replay);
    code = take_steps(&r, last, err);
    if (code >= 0) code = arena_check(arena, err);
    if (is_new && (code < 0 || !(o.flags & DSEC_REPLAY_KEEP))) {
        int killed = dsec_sandbox_kill(client, sandbox->id, code < 0 ? NULL : err);
        if (code >= 0) code = killed;
    }
    dsec_free(sandbox);
    if (code < 0) return code;
    if (result) *result = r.result;
    return arena_deliver(out, &arena, result, err);
}
