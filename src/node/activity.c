#include "node/activity.h"

#include "base/clock.h"
#include "base/enum_word.h"
#include "base/log.h"
#include "base/memory.h"
#include "node/node_private.h"

static const uint64_t bucket_bounds_us[] = {500,    1000,   2500,    5000,    10000,   25000,    50000,    100000,
                                            250000, 500000, 1000000, 2500000, 5000000, 10000000, 30000000, 120000000};

#define PHASE(name) \
    { #name, #name "_us", offsetof(Dsec__V1__StartTimes, name##_us) }

static const struct {
    const char *name, *field;
    size_t offset;
} phases[START_PHASE_COUNT] = {PHASE(admission), PHASE(images), PHASE(queue),
                               PHASE(instance),  PHASE(agent),  PHASE(record)};

struct backend_creates {
    Dsec__V1__CreateTotals message;
    Dsec__V1__StartTimes times;
    uint64_t buckets[COUNT_OF(bucket_bounds_us)];
};

struct activity {
    Dsec__V1__Activity message;
    uint64_t since_ns;
    struct backend_creates creates[BACKENDS_MAX];
    Dsec__V1__CreateTotals *create_list[BACKENDS_MAX];
};

struct activity *activity_new(void) {
    struct activity *a = must_new(struct activity);
    dsec__v1__activity__init(&a->message);
    a->since_ns = clock_monotonic_ns();
    a->message.creates = a->create_list;
    a->message.bucket_bounds_us = (uint64_t *)bucket_bounds_us;
    a->message.n_bucket_bounds_us = COUNT_OF(bucket_bounds_us);
    return a;
}

static void free_counts(Dsec__V1__ResultCount **counts, size_t length) {
    for (size_t i = 0; i < length; i++) free(counts[i]);
    free(counts);
}

void activity_free(struct activity *a) {
    for (size_t i = 0; i < a->message.n_endings; i++) free(a->message.endings[i]);
    free(a->message.endings);
    free_counts(a->message.execs, a->message.n_execs);
    free_counts(a->message.steps, a->message.n_steps);
    free(a);
}

Dsec__V1__Activity *activity_describe(struct activity *a) {
    a->message.uptime_ms = (clock_monotonic_ns() - a->since_ns) / NS_PER_MS;
    return &a->message;
}

const char *start_phase_name(enum start_phase phase) {
    return phases[phase].name;
}

static uint64_t *time_of(const Dsec__V1__StartTimes *t, enum start_phase phase) {
    return (void *)((char *)t + phases[phase].offset);
}

uint64_t start_phase_us(const Dsec__V1__StartTimes *t, enum start_phase phase) {
    return *time_of(t, phase);
}

uint64_t start_total_us(const Dsec__V1__StartTimes *t) {
    uint64_t total_us = 0;
    for (enum start_phase phase = 0; phase < START_PHASE_COUNT; phase++) total_us += start_phase_us(t, phase);
    return total_us;
}

void activity_end_phase(struct sandbox *s, enum start_phase phase) {
    uint64_t spent_us = (clock_monotonic_ns() - s->phase_since_ns) / NS_PER_US;
    *time_of(&s->start_times, phase) += spent_us;
    s->phase_since_ns += spent_us * NS_PER_US;
}

static struct backend_creates *creates_of(const struct sandbox *s) {
    struct activity *a = s->node->activity;
    const char *name = s->backend->ops->name;
    struct backend_creates *c = a->creates;
    while (c->message.backend && c->message.backend != name) c++;
    if (c->message.backend) return c;
    *c = (struct backend_creates){DSEC__V1__CREATE_TOTALS__INIT, DSEC__V1__START_TIMES__INIT};
    c->message.backend = (char *)name;
    c->message.times = &c->times;
    c->message.buckets = c->buckets;
    c->message.n_buckets = COUNT_OF(c->buckets);
    a->create_list[a->message.n_creates++] = &c->message;
    return c;
}

#define FIELDS_OF(s)                                   \
    {"sandbox", (s)->id}, {"project", (s)->project}, { \
        "job", (s)->spec->job                          \
    }

static void log_start(const struct sandbox *s) {
    enum { NAMING_FIELDS = 5 };
    struct log_field fields[NAMING_FIELDS + START_PHASE_COUNT + 1] = {
        FIELDS_OF(s), {"backend", s->spec->backend}, {"image", s->spec->image}};
    for (enum start_phase phase = 0; phase < START_PHASE_COUNT; phase++)
        fields[NAMING_FIELDS + (size_t)phase] =
            (struct log_field){phases[phase].field, NULL, start_phase_us(&s->start_times, phase)};
    log_event(LOG_LEVEL_DEBUG, fields, "sandbox started");
}

void activity_on_ready(struct sandbox *s) {
    if (s->kind != KIND_SANDBOX) return;
    activity_end_phase(s, START_RECORD);
    struct backend_creates *c = creates_of(s);
    for (enum start_phase phase = 0; phase < START_PHASE_COUNT; phase++)
        *time_of(&c->times, phase) += start_phase_us(&s->start_times, phase);
    c->message.ready++;
    uint64_t total_us = start_total_us(&s->start_times);
    for (size_t i = 0; i < COUNT_OF(c->buckets); i++) c->buckets[i] += total_us <= bucket_bounds_us[i];
    log_start(s);
}

static Dsec__V1__EndingCount *find_ending(const Dsec__V1__Activity *m, unsigned cause, unsigned blame) {
    for (size_t i = 0; i < m->n_endings; i++)
        if (m->endings[i]->cause == cause && m->endings[i]->blame == blame) return m->endings[i];
    return NULL;
}

uint64_t activity_endings(const Dsec__V1__Activity *activity, unsigned cause, unsigned blame) {
    const Dsec__V1__EndingCount *found = find_ending(activity, cause, blame);
    return found ? found->count : 0;
}

static void count_ending(Dsec__V1__Activity *m, const Dsec__V1__Ending *ending) {
    Dsec__V1__EndingCount *found = find_ending(m, ending->cause, ending->blame);
    if (!found) {
        Dsec__V1__EndingCount first = {PROTOBUF_C_MESSAGE_INIT(&dsec__v1__ending_count__descriptor), ending->cause,
                                       ending->blame};
        m->endings = must_realloc(m->endings, (m->n_endings + 1) * sizeof *m->endings);
        found = m->endings[m->n_endings++] = must_copy(&first, sizeof first);
    }
    found->count++;
}

static void on_create_failed(const struct sandbox *s) {
    int code = s->start_failure->code;
    bool is_fault = code == -EIO || code == -ENOSPC || code == -ENOMEM;
    if (is_fault)
        creates_of(s)->message.faults++;
    else
        creates_of(s)->message.rejected++;
    log_event(is_fault ? LOG_LEVEL_INFO : LOG_LEVEL_DEBUG,
              (struct log_field[]){FIELDS_OF(s),
                                   {"image", s->spec->image},
                                   {"error", error_name(code)},
                                   {"detail", s->start_failure->message},
                                   {0}},
              "create failed");
}

void activity_on_ended(const struct sandbox *s) {
    if (s->kind != KIND_SANDBOX) return;
    if (s->start_failure) {
        on_create_failed(s);
        return;
    }
    count_ending(&s->node->activity->message, &s->ending);
    enum log_level level = s->ending.blame == DSEC__V1__BLAME__BLAME_PLATFORM ? LOG_LEVEL_INFO : LOG_LEVEL_DEBUG;
    if (!log_wants(level)) return;
    struct enum_word cause = enum_word(&dsec__v1__sandbox_cause__descriptor, (int)s->ending.cause);
    struct enum_word blame = enum_word(&dsec__v1__blame__descriptor, (int)s->ending.blame);
    log_event(level,
              (struct log_field[]){
                  FIELDS_OF(s), {"cause", cause.text}, {"blame", blame.text}, {"detail", s->ending.detail}, {0}},
              "sandbox ended");
}

void activity_on_refused(struct activity *a, uint32_t count) {
    a->message.refused_creates += count;
}

static Dsec__V1__ResultCount *find_result(Dsec__V1__ResultCount *const *counts, size_t length, unsigned cause,
                                          unsigned blame) {
    for (size_t i = 0; i < length; i++)
        if (counts[i]->cause == cause && counts[i]->blame == blame) return counts[i];
    return NULL;
}

uint64_t activity_execs(const Dsec__V1__Activity *activity, unsigned cause, unsigned blame) {
    const Dsec__V1__ResultCount *found = find_result(activity->execs, activity->n_execs, cause, blame);
    return found ? found->count : 0;
}

uint64_t activity_steps(const Dsec__V1__Activity *activity, unsigned cause, unsigned blame) {
    const Dsec__V1__ResultCount *found = find_result(activity->steps, activity->n_steps, cause, blame);
    return found ? found->count : 0;
}

static void count_result(Dsec__V1__ResultCount ***counts, size_t *length, const Dsec__V1__ExecResult *result) {
    Dsec__V1__ResultCount *found = find_result(*counts, *length, result->cause, result->blame);
    if (!found) {
        Dsec__V1__ResultCount first = {PROTOBUF_C_MESSAGE_INIT(&dsec__v1__result_count__descriptor), result->cause,
                                       result->blame};
        *counts = must_realloc(*counts, (*length + 1) * sizeof **counts);
        found = (*counts)[(*length)++] = must_copy(&first, sizeof first);
    }
    found->count++;
}

void sandbox_count_exec(const struct sandbox *s, const Dsec__V1__ExecResult *result) {
    Dsec__V1__Activity *m = &s->node->activity->message;
    count_result(&m->execs, &m->n_execs, result);
}

void node_count_step(struct node *node, const Dsec__V1__ExecResult *result) {
    Dsec__V1__Activity *m = &node->activity->message;
    count_result(&m->steps, &m->n_steps, result);
}
