#include "cli/load.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/random.h"
#include "cli/allocate.h"
#include "cli/signals.h"

#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* Few images are used by more sandboxes of one job than this. */
enum { SHARERS = 3 };
enum { FIRST_AT_ONCE = 64, HEAVY_AT_ONCE = 100, STEP_TIMEOUT_MS = 60000, HEAVY_TIMEOUT_MS = 600000 };
#define FIRST_GUESS_NS (10 * NS_PER_MS)

struct rollout {
    char *id; /* NULL if it was not made */
    uint64_t asked_ns;
    bool is_busy, took_turn;
};

struct load {
    dsec_client *client;
    const struct load_plan *plan;
    struct load_result *result;
    dsec_queue *queue;
    struct rollout *rollouts;
    enum load_phase phase;
    size_t under_way;
    double step_ns; /* the CPU time of a step, lately */
    unsigned short seed[3];
};

static void add_sample(struct load *load, const struct rollout *rollout) {
    struct load_figures *f = &load->result->phases[load->phase];
    if (f->count == f->room) f->samples_ms = reallocate(f->samples_ms, (f->room += f->room + 256) * sizeof(double));
    f->samples_ms[f->count++] = (double)(clock_monotonic_ns() - rollout->asked_ns) / NS_PER_MS;
}

static void add_fault(struct load *load, const char *text, const char *detail) {
    load->result->phases[load->phase].faults++;
    if (!load->result->first_fault.code)
        error_describe(&load->result->first_fault, -EIO, "%s%s%s", text, *detail ? ": " : "", detail);
}

static void on_result(struct load *load, struct rollout *rollout, const dsec_exec *exec) {
    struct load_figures *f = &load->result->phases[load->phase];
    add_sample(load, rollout);
    f->cpu_ns += exec->cpu_ns;
    if (exec->blame != DSEC_BLAME_WORKLOAD)
        add_fault(load, dsec_exec_cause_name(exec->cause), exec->detail);
    else
        f->failed += exec->exit_code != 0;
    if (load->phase != PHASE_STEP) return;
    load->step_ns += ((double)exec->cpu_ns - load->step_ns) / (double)MIN(f->count, 256);
    load->result->took_turns += !rollout->took_turn;
    rollout->took_turn = true;
}

static void on_event(struct load *load, const dsec_event *event) {
    struct rollout *rollout = event->context;
    if (event->error) add_fault(load, event->error->message, "");
    if (event->type == DSEC_EVENT_CREATED && event->sandbox) {
        rollout[event->index].id = allocate_text("%s", event->sandbox->id);
        add_sample(load, rollout);
    }
    if (event->type != DSEC_EVENT_DONE) return;
    load->under_way--;
    rollout->is_busy = false;
    if (event->exec) on_result(load, rollout, event->exec);
}

/* Takes in what has come, waiting for something until then at most. */
static int attend(struct load *load, uint64_t until_ns, dsec_error *err) {
    enum { SIGNAL_CHECK_MS = 100 };
    uint64_t now_ns = clock_monotonic_ns();
    int wait_ms = (int)MIN((until_ns - MIN(now_ns, until_ns) + NS_PER_MS - 1) / NS_PER_MS, SIGNAL_CHECK_MS), code;
    for (dsec_event *event; (code = dsec_queue_next(&event, load->queue, wait_ms, err)) > 0; wait_ms = 0) {
        on_event(load, event);
        dsec_free(event);
    }
    signals_poll(NULL, 0, 0);
    int signal = signals_take();
    if (signal && signal != SIGWINCH) load->result->signal = signal;
    return load->result->signal ? error_set(err, -EINTR, "it was interrupted") : code;
}

static int await_fewer(struct load *load, size_t than, dsec_error *err) {
    int code = 0;
    while (code >= 0 && load->under_way >= than) code = attend(load, UINT64_MAX - NS_PER_S, err);
    return code;
}

static int create_all(struct load *load, dsec_error *err) {
    const struct load_plan *plan = load->plan;
    int code = 0;
    for (uint32_t made = 0, asked = 0, count; code >= 0 && made < plan->count; made += count, asked++) {
        uint32_t left = MIN(plan->count - made, plan->burst - made % plan->burst);
        count = plan->images.count > 1 ? MIN(left, SHARERS) : left;
        load->rollouts[made].asked_ns = clock_monotonic_ns();
        code = dsec_sandbox_create_async(NULL, load->queue, &load->rollouts[made],
                                         plan->images.items[asked % plan->images.count], count, &plan->create, err);
        load->under_way++;
        if (code >= 0 && count == left) code = await_fewer(load, 1, err);
    }
    return code;
}

static int ask(struct load *load, struct rollout *rollout, const char *text, uint64_t due_ns, dsec_error *err) {
    dsec_exec_opts opts = DSEC_EXEC_OPTS_INIT;
    opts.timeout_ms = load->phase == PHASE_HEAVY ? HEAVY_TIMEOUT_MS : STEP_TIMEOUT_MS;
    rollout->asked_ns = due_ns;
    rollout->is_busy = true;
    load->under_way++;
    return dsec_shell_run_async(NULL, load->queue, rollout, rollout->id, NULL, text, &opts, err);
}

static int ask_each(struct load *load, const char *text, size_t at_once, dsec_error *err) {
    int code = 0;
    for (struct rollout *r = load->rollouts; code >= 0 && r < load->rollouts + load->plan->count; r++)
        if (r->id && (code = await_fewer(load, at_once, err)) >= 0)
            code = ask(load, r, text, clock_monotonic_ns(), err);
    return code;
}

static struct rollout *next_free(struct load *load, uint32_t *turn) {
    for (uint32_t tried = 0; tried < load->plan->count; tried++) {
        struct rollout *rollout = &load->rollouts[ *turn = (*turn + 1) % load->plan->count];
        if (rollout->id && !rollout->is_busy) return rollout;
    }
    return NULL;
}

/* Steps fall due at random, whether or not earlier ones have been answered, and each is timed from when it was due. So
 * a node that stalls cannot hide that by slowing the load. With too few sandboxes for the load, they run back to back.
 */
static int take_turns(struct load *load, dsec_error *err) {
    const struct load_plan *plan = load->plan;
    uint64_t due_ns = clock_monotonic_ns(), end_ns = due_ns + plan->duration_ms * NS_PER_MS;
    int code = 0;
    for (uint32_t turn = 0; code >= 0 && due_ns < end_ns;) {
        if (clock_monotonic_ns() < due_ns) {
            code = attend(load, due_ns, err);
            continue;
        }
        struct rollout *rollout = next_free(load, &turn);
        if (!rollout) {
            code = await_fewer(load, load->under_way, err);
            due_ns = clock_monotonic_ns();
            continue;
        }
        code = ask(load, rollout, plan->steps.items[(size_t)nrand48(load->seed) % plan->steps.count], due_ns, err);
        due_ns += (uint64_t)(-log1p(-erand48(load->seed)) * MAX(load->step_ns, 1e5) * 1000 / plan->millicpus);
    }
    return code;
}

static int compare_samples(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return a < b ? -1 : a > b;
}

static int run_phase(struct load *load, dsec_error *err) {
    struct load_figures *f = &load->result->phases[load->phase];
    const char *heavy = load->plan->heavy;
    uint64_t began_ns = clock_monotonic_ns();
    int code = load->phase == PHASE_CREATE  ? create_all(load, err)
               : load->phase == PHASE_FIRST ? ask_each(load, "pwd", FIRST_AT_ONCE, err)
               : load->phase == PHASE_STEP  ? take_turns(load, err)
               : *heavy                     ? ask_each(load, heavy, HEAVY_AT_ONCE, err)
                                            : 0;
    if (code >= 0) code = await_fewer(load, 1, err);
    f->seconds = (double)(clock_monotonic_ns() - began_ns) / NS_PER_S;
    if (f->count > 0) qsort(f->samples_ms, f->count, sizeof(double), compare_samples);
    if (code >= 0 && load->phase == PHASE_CREATE && f->count == 0)
        return error_set(err, -EIO, "no sandbox could be made: %.400s", load->result->first_fault.message);
    return code;
}

int load_run(struct load_result *out, dsec_client *client, const struct load_plan *given, dsec_error *err) {
    char label[32] = "dsec-bench=";
    random_hex(label + strlen(label), 16);
    size_t label_count = 0;
    while (given->create.labels && given->create.labels[label_count]) label_count++;
    AUTO_FREE const char **labels = allocate((label_count + 2) * sizeof *labels);
    for (size_t i = 0; i < label_count; i++) labels[i] = given->create.labels[i];
    labels[label_count] = label;
    labels[label_count + 1] = NULL;
    struct load_plan plan = *given;
    plan.create.labels = labels;

    *out = (struct load_result){0};
    AUTO_FREE struct rollout *rollouts = allocate_zeroed(plan.count * sizeof *rollouts);
    struct load load = {client, &plan, out, .rollouts = rollouts, .step_ns = FIRST_GUESS_NS, .seed = {1}};
    int code = dsec_queue_new(&load.queue, client, err);
    for (; code >= 0 && load.phase < PHASE_COUNT; load.phase++) code = run_phase(&load, err);
    dsec_queue_free(load.queue);
    for (uint32_t i = 0; i < plan.count; i++) free(rollouts[i].id);
    int killed = dsec_sandbox_kill_many(
        NULL, client, &(dsec_selection){sizeof(dsec_selection), .labels = labels + label_count}, code < 0 ? NULL : err);
    return code < 0 ? code : killed;
}

void load_result_fini(struct load_result *result) {
    for (size_t i = 0; i < PHASE_COUNT; i++) free(result->phases[i].samples_ms);
}
