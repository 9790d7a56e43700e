#include "cli/allocate.h"
#include "cli/common_flags.h"
#include "cli/load.h"
#include "cli/output.h"
#include "cli/signals.h"
#include "cli/table.h"

#include <string.h>

enum { COUNT = 100, COUNT_MAX = 100000, BURST = 1000, MILLICPUS = 1000, DURATION_MS = 30000, DAY_MS = 86400000 };

/* They need only what busybox has. */
static const char *default_steps[] = {
    "ls -la /etc /usr/bin | wc -l",
    "grep -rIs root /etc | sort | head -n 20",
    "find /usr -type f | head -n 3000 | sort | tail -n 5",
    "seq 20000 > /tmp/notes; sed -i 's/7/seven/' /tmp/notes; tail -n 3 /tmp/notes",
    "cd /etc; cat passwd group | awk -F: '{ print $1 }' | sort -u; cd",
};
static const char default_heavy[] = "seq 100000 | sort -r | gzip | md5sum";

static const char *const phase_names[PHASE_COUNT] = {"create", "first", "step", "heavy"};

static double percentile(const struct load_figures *f, double fraction) {
    return f->count ? f->samples_ms[(size_t)((double)(f->count - 1) * fraction)] : 0;
}

static double per_second(const struct load_figures *f, double amount) {
    return f->count ? amount / f->seconds : 0;
}

static void print_record(const struct load_result *result) {
    json_t *record = json_pack("{s:I}", "took_turns", (json_int_t)result->took_turns);
    for (size_t i = 0; i < PHASE_COUNT; i++) {
        const struct load_figures *f = &result->phases[i];
        json_object_set_new(record, phase_names[i],
                            json_pack("{s:I, s:I, s:I, s:f, s:f, s:f, s:f, s:f, s:f}", "count", (json_int_t)f->count,
                                      "failed", (json_int_t)f->failed, "faults", (json_int_t)f->faults, "seconds",
                                      f->seconds, "per_second", per_second(f, (double)f->count), "cores",
                                      per_second(f, (double)f->cpu_ns / 1e9), "p50_ms", percentile(f, 0.5), "p99_ms",
                                      percentile(f, 0.99), "max_ms", percentile(f, 1)));
    }
    print_json(record);
}

static void print_table(const struct load_result *result) {
    struct table table = {0};
    TABLE_ROW(&table, "PHASE", "COUNT", "A SECOND", "CORES", "P50 MS", "P99 MS", "MAX MS", "FAILED", "FAULTS");
    for (size_t i = 0; i < PHASE_COUNT; i++) {
        const struct load_figures *f = &result->phases[i];
        AUTO_FREE char *rate = allocate_text("%.0f", per_second(f, (double)f->count)),
                       *cores = allocate_text("%.2f", per_second(f, (double)f->cpu_ns / 1e9)),
                       *median = allocate_text("%.1f", percentile(f, 0.5)),
                       *tail = allocate_text("%.1f", percentile(f, 0.99)),
                       *worst = allocate_text("%.1f", percentile(f, 1));
        TABLE_ROW(&table, phase_names[i], format_count(f->count).text, rate, cores, median, tail, worst,
                  format_count(f->failed).text, format_count(f->faults).text);
    }
    table_print(&table);
}

static int run(const struct invocation *call) {
    const struct options *o = &call->options;
    struct load_plan plan = {call->operands,
                             o->steps.count ? o->steps : (struct string_list){default_steps, COUNT_OF(default_steps)},
                             !o->heavy                       ? default_heavy
                             : strcmp(o->heavy, "none") == 0 ? ""
                                                             : o->heavy,
                             create_opts_of(o),
                             o->count ? (uint32_t)o->count : COUNT,
                             o->burst ? (uint32_t)o->burst : BURST,
                             o->load_millicpus ? (uint32_t)o->load_millicpus : MILLICPUS,
                             o->duration_ms ? o->duration_ms : DURATION_MS};
    if (!plan.create.ttl_ms) plan.create.ttl_ms = plan.duration_ms + DAY_MS / 24;
    __attribute__((cleanup(load_result_fini))) struct load_result result;
    dsec_error err;
    int code = load_run(&result, call->client, &plan, &err);
    if (result.signal) signals_die(result.signal);
    if (code < 0) return verb_failed(call, &err);
    (o->json ? print_record : print_table)(&result);
    if (result.first_fault.code) say("the first fault: %s", result.first_fault.message);
    return result.first_fault.code ? STATUS_FAILED : 0;
}

static const struct flag flags[] = {
    {"count", 'n', FLAG_QUANTITY, OPTION(count), "N", "How many sandboxes (default 100)", parse_count, COUNT_MAX},
    {"burst", 0, FLAG_QUANTITY, OPTION(burst), "N", "How many are asked for at once (default 1000)", parse_count,
     COUNT_MAX},
    {"load", 0, FLAG_QUANTITY, OPTION(load_millicpus), "CORES", "What their steps use together (default 1)", parse_cpus,
     UINT32_MAX},
    {"duration", 0, FLAG_QUANTITY, OPTION(duration_ms), "TIME", "How long they take turns (default 30s)",
     parse_duration, DAY_MS},
    {"step", 0, FLAG_LIST, OPTION(steps), "TEXT", "A command for their shells, in place of the usual; repeats"},
    {"heavy", 0, FLAG_TEXT, OPTION(heavy), "TEXT", "The test that each runs at the end, 100 at once; or none"},
    {0},
};

const struct verb bench_verb = {
    .name = "bench",
    .operands = "IMAGE...",
    .summary = "Put a load like training's on the nodes, and report how they bore it",
    .details = "With several images, three sandboxes in a row share each. The status is 1 if there was any fault.\n"
               "\n  dsec bench --count 3200 --load 1 base",
    .operands_min = 1,
    .operands_max = ANY_NUMBER,
    .flags = {flags, resource_flags, sandbox_flags, rule_flags},
    .catches_signals = true,
    .run = run,
};
