#include "gateway/metrics.h"

#include "base/enum_word.h"
#include "base/file.h"
#include "base/memory.h"
#include "calls/pools.h"
#include "front/calls.h"
#include "gateway/gateway.h"
#include "gossip/gossip.h"
#include "node/activity.h"

#include <fcntl.h>
#include <stdarg.h>
#include <sys/resource.h>
#include <unistd.h>

/* No value of a label comes from a caller, so none needs escaping and their number is bounded. */
struct page {
    struct buffer text;
    const char *family;
};

static void begin(struct page *page, const char *family, const char *help) {
    const char *ending = strrchr(family, '_');
    const char *type = strcmp(ending, "_total") == 0                         ? "counter"
                       : strcmp(family, "dsec_create_duration_seconds") == 0 ? "histogram"
                                                                             : "gauge";
    buffer_printf(&page->text, "# HELP %s %s\n# TYPE %s %s\n", family, help, family, type);
    page->family = family;
}

/* The format gives what follows the family's name. */
__attribute__((format(printf, 3, 4))) static void sample(struct page *page, double value, const char *format, ...) {
    char labels[256];
    va_list args;
    va_start(args, format);
    vsnprintf(labels, sizeof labels, format, args);
    va_end(args);
    buffer_printf(&page->text, "%s%s %.15g\n", page->family, labels, value);
}

#define single(page, family, value, help) (begin(page, family, help), sample(page, (double)(value), "%s", ""))

static void one_of(struct page *page, const char *label, const ProtobufCEnumDescriptor *type, int current) {
    for (const ProtobufCEnumValue *v = type->values; v < type->values + type->n_values; v++)
        sample(page, v->value == current, "{%s=\"%s\"}", label, enum_word(type, v->value).text);
}

static const Dsec__V1__CreateTotals *creates_of(const Dsec__V1__Activity *activity, const char *backend) {
    static Dsec__V1__StartTimes no_times = DSEC__V1__START_TIMES__INIT;
    static const Dsec__V1__CreateTotals none = {.times = &no_times};
    for (size_t i = 0; i < activity->n_creates; i++)
        if (strcmp(activity->creates[i]->backend, backend) == 0) return activity->creates[i];
    return &none;
}

static void add_outcomes(struct page *page, const char *backend, const Dsec__V1__Activity *activity) {
    const Dsec__V1__CreateTotals *c = creates_of(activity, backend);
    sample(page, (double)c->ready, "{backend=\"%s\",outcome=\"ready\"}", backend);
    sample(page, (double)c->faults, "{backend=\"%s\",outcome=\"fault\"}", backend);
    sample(page, (double)c->rejected, "{backend=\"%s\",outcome=\"rejected\"}", backend);
}

static void add_phases(struct page *page, const char *backend, const Dsec__V1__Activity *activity) {
    const Dsec__V1__StartTimes *t = creates_of(activity, backend)->times;
    for (enum start_phase phase = 0; phase < START_PHASE_COUNT; phase++)
        sample(page, (double)start_phase_us(t, phase) / 1e6, "{backend=\"%s\",phase=\"%s\"}", backend,
               start_phase_name(phase));
}

static void add_durations(struct page *page, const char *backend, const Dsec__V1__Activity *activity) {
    const Dsec__V1__CreateTotals *c = creates_of(activity, backend);
    for (size_t i = 0; i < activity->n_bucket_bounds_us; i++)
        sample(page, c->buckets ? (double)c->buckets[i] : 0, "_bucket{backend=\"%s\",le=\"%g\"}", backend,
               (double)activity->bucket_bounds_us[i] / 1e6);
    sample(page, (double)c->ready, "_bucket{backend=\"%s\",le=\"+Inf\"}", backend);
    sample(page, (double)start_total_us(c->times) / 1e6, "_sum{backend=\"%s\"}", backend);
    sample(page, (double)c->ready, "_count{backend=\"%s\"}", backend);
}

static void add_creates(struct page *page, const Dsec__V1__Node *node) {
    static const struct {
        const char *family, *help;
        void (*add)(struct page *page, const char *backend, const Dsec__V1__Activity *activity);
    } families[] = {
        {"dsec_creates_total", "Creates that the node took on, by how they came out.", add_outcomes},
        {"dsec_create_phase_seconds_total", "Where the creates that got ready spent their time.", add_phases},
        {"dsec_create_duration_seconds", "From a create's arrival at the node until it was ready.", add_durations}};
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        begin(page, families[i].family, families[i].help);
        for (size_t b = 0; b < node->n_backends; b++)
            if (strcmp(node->backends[b], "fncall") != 0) families[i].add(page, node->backends[b], node->activity);
    }
    single(page, "dsec_creates_refused_total", node->activity->refused_creates, "Creates that the node turned away.");
}

typedef uint64_t count_finder(const Dsec__V1__Activity *activity, unsigned cause, unsigned blame);

/* Zeros too: Prometheus sees no increase in a series that first appears as 1. */
static void add_causes(struct page *page, const ProtobufCEnumDescriptor *causes, count_finder *count,
                       const Dsec__V1__Activity *activity) {
    const ProtobufCEnumDescriptor *blames = &dsec__v1__blame__descriptor;
    for (const ProtobufCEnumValue *cause = causes->values + 1; cause < causes->values + causes->n_values; cause++)
        for (const ProtobufCEnumValue *blame = blames->values + 1; blame < blames->values + blames->n_values; blame++)
            sample(page, (double)count(activity, (unsigned)cause->value, (unsigned)blame->value),
                   "{cause=\"%s\",blame=\"%s\"}", enum_word(causes, cause->value).text,
                   enum_word(blames, blame->value).text);
}

static void add_sandboxes(struct page *page, const Dsec__V1__Node *node) {
    begin(page, "dsec_admission", "1 for whether the node takes new sandboxes, or why not.");
    one_of(page, "state", &dsec__v1__admission__descriptor, (int)node->admission);
    single(page, "dsec_sandboxes", node->sandboxes, "Sandboxes that have not ended.");
    single(page, "dsec_sandboxes_limit", node->max_sandboxes, "The most that the node takes.");
    single(page, "dsec_sandboxes_starting", node->starting, "Sandboxes that are queued or starting.");
    single(page, "dsec_sandboxes_tearing_down", node->tearing_down, "Ended sandboxes still being taken apart.");
    single(page, "dsec_spares", node->spares, "Containers that are prepared for creates.");
    begin(page, "dsec_sandbox_endings_total", "Sandboxes that have ended.");
    add_causes(page, &dsec__v1__sandbox_cause__descriptor, activity_endings, node->activity);
    begin(page, "dsec_exec_results_total", "Results that readers of commands were given.");
    add_causes(page, &dsec__v1__exec_cause__descriptor, activity_execs, node->activity);
    begin(page, "dsec_call_results_total", "Results of function calls, one for each input.");
    add_causes(page, &dsec__v1__exec_cause__descriptor, activity_steps, node->activity);
}

static void add_resources(struct page *page, const Dsec__V1__Node *node) {
    const Dsec__V1__NodeUsage *u = node->usage;
    single(page, "dsec_memory_budget_bytes", u->memory_budget_bytes, "Memory for all sandboxes together.");
    single(page, "dsec_memory_room_bytes", u->memory_room_bytes, "What they can still take.");
    single(page, "dsec_memory_used_bytes", u->memory_bytes, "What they hold that only swap could free.");
    single(page, "dsec_memory_cache_bytes", u->cache_bytes, "Their page cache.");
    single(page, "dsec_memory_pressure_ratio", node->memory_pressure / 100.0,
           "Time in which some task awaited memory.");
    single(page, "dsec_cpu_pressure_ratio", node->cpu_pressure / 100.0, "Time in which some task awaited a processor.");
    single(page, "dsec_cpu_used_cores", u->millicpus / 1000.0, "What sandboxes used in the last second.");
    single(page, "dsec_sandboxes_held", u->held, "Sandboxes that are kept still for lack of memory.");
    begin(page, "dsec_governor_actions_total", "What the node has done about memory.");
    sample(page, (double)u->reclaims, "{action=\"reclaim\"}");
    sample(page, (double)u->freezes, "{action=\"freeze\"}");
    sample(page, (double)u->machine_pauses, "{action=\"pause\"}");
    sample(page, (double)u->evictions, "{action=\"evict\"}");
    single(page, "dsec_disk_size_bytes", node->disk_bytes, "The state directory's disk.");
    single(page, "dsec_disk_free_bytes", node->disk_free_bytes, "What is free of it.");
    single(page, "dsec_disk_reserve_bytes", node->disk_reserve_bytes, "With less free, creates are refused.");
}

static void add_images(struct page *page, const Dsec__V1__ImageTraffic *t) {
    begin(page, "dsec_image_chunk_reads_total", "Chunks that reads asked the pager for.");
    sample(page, (double)t->cache_hits, "{cache=\"hit\"}");
    sample(page, (double)t->cache_misses, "{cache=\"miss\"}");
    single(page, "dsec_image_fetched_bytes_total", t->fetched_bytes, "File data that came from the store.");
    single(page, "dsec_image_cache_bytes", t->cache_bytes, "The disk cache.");
    single(page, "dsec_image_mounted_layers", t->mounted_layers, "Layers that are mounted.");
    single(page, "dsec_store_wait_seconds_total", (double)t->waited_ms / 1e3, "While any read awaited the store.");
    single(page, "dsec_store_failing_seconds_total", (double)t->failing_ms / 1e3,
           "While any read awaited a fetch that had failed or was very slow.");
}

static void add_pools(struct page *page, struct pools_load load) {
    single(page, "dsec_call_workers", load.workers, "Warm workers for function calls.");
    single(page, "dsec_calls_running", load.running, "Steps of function calls that have a worker.");
    single(page, "dsec_calls_waiting", load.waiting, "Steps that wait for one.");
}

static void add_cluster(struct page *page, const struct gossip *gossip, const Dsec__V1__GossipTraffic *t) {
    size_t count;
    const struct member *const *members = gossip_members(gossip, &count);
    const ProtobufCEnumDescriptor *states = &dsec__v1__node_state__descriptor;
    begin(page, "dsec_cluster_nodes", "The members, as this one sees them.");
    for (const ProtobufCEnumValue *state = states->values; state < states->values + states->n_values; state++) {
        unsigned found = 0;
        for (size_t i = 0; i < count; i++) found += (int)members[i]->state == state->value;
        sample(page, found, "{state=\"%s\"}", enum_word(states, state->value).text);
    }
    begin(page, "dsec_gossip_datagrams_total", "Those sent, those received, and those dropped for each reason.");
    sample(page, (double)t->sent, "{fate=\"sent\"}");
    sample(page, (double)t->received, "{fate=\"received\"}");
    sample(page, (double)t->unauthenticated, "{fate=\"unauthenticated\"}");
    sample(page, (double)t->replayed, "{fate=\"replayed\"}");
    sample(page, (double)t->malformed, "{fate=\"malformed\"}");
}

static void add_process(struct page *page) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    double cpu_s = (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
                   (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
    single(page, "process_cpu_seconds_total", cpu_s, "Processor time of the daemon itself.");
    char sizes[256];
    const char *resident =
        file_read(sizes, sizeof sizes, AT_FDCWD, "/proc/self/statm", NULL) > 0 ? strchr(sizes, ' ') : NULL;
    if (resident)
        single(page, "process_resident_memory_bytes", strtoll(resident, NULL, 10) * sysconf(_SC_PAGESIZE),
               "Memory of the daemon itself.");
}

static void reply(void *request, const struct front *front, const Dsec__V1__Node *node) {
    struct page page = {0};
    begin(&page, "dsec_info", "Always 1.");
    sample(&page, 1, "{node=\"%s\",version=\"" DSEC_VERSION "\"}", node->id);
    if (front->node) {
        single(&page, "dsec_uptime_seconds", (double)node->activity->uptime_ms / 1e3, "Since the daemon started.");
        add_creates(&page, node);
        add_sandboxes(&page, node);
        add_resources(&page, node);
        add_images(&page, node->images);
        add_pools(&page, calls_read_load(front->calls));
    }
    if (front->gossip) add_cluster(&page, front->gossip, node->gossip);
    add_process(&page);
    http_reply(request, 200, "text/plain; version=0.0.4; charset=utf-8", &page.text);
}

void metrics_handle(struct http_request *request, void *gateway) {
    front_describe_self(((struct gateway *)gateway)->front, reply, request);
}
