#include "node/reading.h"

#include "base/memory.h"
#include "node/fault.h"

#include <sched.h>

int reading_check(const struct sandbox *s, bool needs_note, dsec_error *err) {
    const struct machine_ops *machine = sandbox_machine_ops(s);
    if (sandbox_require_running(s, err) < 0) return error_code(err);
    if (machine ? machine->needs_no_agent : !s->backend->ops->changes)
        return error_set(err, -ENOTSUP, "sandbox %s has the backend \"%s\", whose changes the node cannot read", s->id,
                         s->spec->backend);
    if (node_check_not_stopping(s->node, err) < 0) return error_code(err);
    if (s->stack && (s->stack->note || (!needs_note && s->stack->layer_paths))) return 0;
    return error_set(err, -ENOTSUP, "sandbox %s was started by an older version, or on an image of format 1", s->id);
}

static int read_still(struct lane_job *job, dsec_error *err) {
    struct container_reading *reading = CONTAINER_OF(job, struct container_reading, job);
    int code =
        unshare(CLONE_FS) < 0 ? error_errno(err, "give the thread a working directory") : reading->read(reading, err);
    if (code == 0 || code == -E2BIG || code == -EDQUOT || code == -ECANCELED) return code;
    error_prefix(err, "read the sandbox's changes");
    return fault_of_node(err);
}

/* An ending comes before the thaw and the teardown, so without one nothing has disturbed the reading. */
static void conclude(struct container_reading *reading, const dsec_error *failure) {
    dsec_error ended;
    if (sandbox_require_running(reading->hold.sandbox, &ended) < 0) failure = &ended;
    stillness_release(&reading->hold);
    reading->done(reading, failure);
}

static void on_read(struct lane_job *job, const dsec_error *failure) {
    conclude(CONTAINER_OF(job, struct container_reading, job), failure);
}

static void on_still(struct stillness *hold, const dsec_error *failure) {
    struct container_reading *reading = hold->owner;
    reading->job = (struct lane_job){read_still, on_read};
    if (failure)
        conclude(reading, failure);
    else
        lane_submit(hold->sandbox->node->lanes, LANE_OF_READINGS, &reading->job);
}

int container_read(struct container_reading *reading, struct sandbox *s, dsec_error *err) {
    return stillness_hold(&reading->hold, s, on_still, reading, err);
}
