#include "base/text.h"
#include "cli/allocate.h"
#include "cli/job_selection.h"
#include "cli/output.h"
#include "cli/table.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { RENEWALS_PER_LEASE = 4, RETRY_MS = 200 };

static json_t *job_record(const dsec_job *job) {
    json_t *record =
        json_pack("{s:o, s:s, s:I, s:o, s:I, s:I, s:I, s:I, s:I}", "name", json_of_text(job->name), "state",
                  dsec_job_state_name(job->state), "epoch", (json_int_t)job->epoch, "claim", json_of_text(job->claim),
                  "lease_ms", (json_int_t)job->lease_ms, "grace_ms", (json_int_t)job->grace_ms, "created_unix_ms",
                  (json_int_t)job->created_unix_ms, "renewed_unix_ms", (json_int_t)job->renewed_unix_ms,
                  "lapsed_unix_ms", (json_int_t)job->lapsed_unix_ms);
    if (job->state != DSEC_JOB_ENDED) return record;
    json_object_set_new(record, "ended_unix_ms", json_integer(job->ended_unix_ms));
    json_object_set_new(record, "cause", json_string(dsec_sandbox_cause_name(job->cause)));
    return record;
}

static json_t *counted_job_record(const dsec_job *job) {
    json_t *record = job_record(job);
    json_object_set_new(record, "sandboxes", json_integer(job->sandboxes));
    json_object_set_new(record, "paused", json_integer(job->paused));
    return record;
}

static char *state_of(const dsec_job *job) {
    return job->state == DSEC_JOB_ENDED ? allocate_text("ended:%s", dsec_sandbox_cause_name(job->cause))
                                        : allocate_text("%s", dsec_job_state_name(job->state));
}

static int open_job(const struct invocation *call) {
    dsec_job_opts opts = DSEC_JOB_OPTS_INIT;
    opts.lease_ms = call->options.lease_ms;
    opts.grace_ms = call->options.grace_ms;
    AUTO_RESULT dsec_job *job = NULL;
    dsec_error err;
    if (dsec_job_open(&job, call->client, call->operands.items[0], &opts, &err) < 0) return verb_failed(call, &err);
    if (call->options.json)
        print_json(counted_job_record(job));
    else
        print_line("%s", job->claim);
    say_unreachable(job->unreachable_nodes, "it may obey an earlier trainer until it reads the lease");
    return 0;
}

/* It waits on stdin, which a trainer's death closes however that comes. */
static bool is_still_wanted(uint64_t wait_ms) {
    struct pollfd input = {STDIN_FILENO, POLLIN};
    char ignored[512];
    return poll(&input, 1, (int)wait_ms) <= 0 || read(input.fd, ignored, sizeof ignored) > 0;
}

static int renew(const struct invocation *call) {
    const char *claim = call->operands.items ? call->operands.items[0] : getenv("DSEC_JOB");
    const char *colon = claim ? strchr(claim, ':') : NULL;
    uint64_t epoch;
    if (!colon || !text_to_number(&epoch, colon + 1, INT64_MAX))
        return verb_misused(call, "job renew needs the NAME:EPOCH that `dsec job open` printed, or that in DSEC_JOB");
    AUTO_FREE char *name = job_name_of(claim);
    for (bool has_complained = false;;) {
        AUTO_RESULT dsec_job *job = NULL;
        dsec_error err;
        int code = dsec_job_renew(&job, call->client, name, epoch, &err);
        if (code < 0 && (!call->options.follow || dsec_error_blame(code) != DSEC_BLAME_PLATFORM))
            return verb_failed(call, &err);
        if (code < 0 && !has_complained) say("%s; trying again", err.message);
        has_complained = code < 0;
        if (job && call->options.json && !call->options.follow) print_json(job_record(job));
        if (!call->options.follow || !is_still_wanted(job ? job->lease_ms / RENEWALS_PER_LEASE : RETRY_MS)) return 0;
    }
}

static int inspect(const struct invocation *call) {
    AUTO_FREE char *name = job_name_of(call->operands.items[0]);
    dsec_job_opts opts = DSEC_JOB_OPTS_INIT;
    opts.flags = DSEC_JOB_PARTIAL;
    AUTO_RESULT dsec_job *job = NULL;
    dsec_error err;
    if (dsec_job_inspect(&job, call->client, name, &opts, &err) < 0) return verb_failed(call, &err);
    if (call->options.json) {
        print_json(counted_job_record(job));
    } else {
        AUTO_FREE char *state = state_of(job);
        struct table table = {0};
        TABLE_ROW(&table, "name", job->name);
        TABLE_ROW(&table, "state", state);
        TABLE_ROW(&table, "sandboxes", format_count(job->sandboxes).text);
        TABLE_ROW(&table, "paused", format_count(job->paused).text);
        if (job->epoch) {
            TABLE_ROW(&table, "claim", job->claim);
            TABLE_ROW(&table, "lease", format_duration(job->lease_ms).text);
            TABLE_ROW(&table, "grace", format_duration(job->grace_ms).text);
            TABLE_ROW(&table, "created", format_time(job->created_unix_ms).text);
            TABLE_ROW(&table, "renewed", format_time(job->renewed_unix_ms).text);
        }
        if (job->lapsed_unix_ms) TABLE_ROW(&table, "lapsed", format_time(job->lapsed_unix_ms).text);
        if (job->ended_unix_ms) TABLE_ROW(&table, "ended", format_time(job->ended_unix_ms).text);
        table_print(&table);
    }
    say_unreachable(job->unreachable_nodes, "its sandboxes are not counted");
    return job->unreachable_nodes.count > 0 ? STATUS_FAILED : 0;
}

static int list(const struct invocation *call) {
    dsec_job_opts opts = DSEC_JOB_OPTS_INIT;
    opts.flags = call->options.all ? DSEC_JOB_INCLUDE_ENDED : 0;
    AUTO_RESULT dsec_jobs *jobs = NULL;
    dsec_error err;
    if (dsec_job_list(&jobs, call->client, &opts, &err) < 0) return verb_failed(call, &err);
    if (call->options.json) {
        PRINT_RECORDS(jobs, job_record);
        return 0;
    }
    struct table table = {0};
    TABLE_ROW(&table, "NAME", "STATE", "LEASE", "GRACE", "CREATED", "RENEWED");
    for (size_t i = 0; i < jobs->count; i++) {
        const dsec_job *job = jobs->items[i];
        AUTO_FREE char *state = state_of(job);
        TABLE_ROW(&table, job->name, state, format_duration(job->lease_ms).text, format_duration(job->grace_ms).text,
                  format_time(job->created_unix_ms).text, format_time(job->renewed_unix_ms).text);
    }
    table_print(&table);
    return 0;
}

static const struct flag open_flags[] = {
    {"lease", 0, FLAG_QUANTITY, OPTION(lease_ms), "TIME",
     "Pause the job after this long without a renewal (default 1m)", parse_duration, INT64_MAX},
    {"grace", 0, FLAG_QUANTITY, OPTION(grace_ms), "TIME", "End it after this much longer (default 1h)", parse_duration,
     INT64_MAX},
    {0},
};

const struct verb job_open_verb = {
    .name = "job open",
    .operands = "NAME",
    .summary = "Give a job a lease, or take it over, and print NAME:EPOCH",
    .details =
        "With that in DSEC_JOB, new sandboxes join the job, and once somebody else has opened it you can only read.\n"
        "`dsec pause`, `resume` and `kill` take --job.\n"
        "\n  export DSEC_JOB=$(dsec job open run-7)",
    .operands_min = 1,
    .operands_max = 1,
    .flags = {open_flags},
    .run = open_job,
};

static const struct flag renew_flags[] = {
    {"keep", 0, FLAG_SWITCH, OPTION(follow), NULL,
     "Go on renewing until stdin is closed, or the job is no longer yours"},
    {0},
};

const struct verb job_renew_verb = {
    .name = "job renew",
    .operands = "[NAME:EPOCH]",
    .summary = "Renew a job's lease; by default, that in DSEC_JOB",
    .details = "To keep it for as long as a script lives:\n\n  exec 3> >(dsec job renew --keep)",
    .operands_max = 1,
    .flags = {renew_flags},
    .run = renew,
};

const struct verb job_inspect_verb = {
    .name = "job inspect",
    .operands = "NAME",
    .summary = "Describe a job, and count its sandboxes",
    .operands_min = 1,
    .operands_max = 1,
    .run = inspect,
};

static const struct flag list_flags[] = {
    {"all", 'a', FLAG_SWITCH, OPTION(all), NULL, "Include those that ended within the last day"},
    {0},
};

const struct verb job_ls_verb = {
    .name = "job ls",
    .operands = "",
    .summary = "List the project's jobs that have been opened",
    .flags = {list_flags},
    .run = list,
};
