#include "base/text.h"
#include "sim/cluster/world.h"

#define FIELD(name) offsetof(struct settings, name)

/* The costs of a node are from docs/performance.md; docs/placement.md says how. */
static const struct option {
    const char *name;
    size_t offset;
    uint64_t least, most, for_burst, for_faults;
    const char *meaning;
} options[] = {
    {"--seed", FIELD(seed), 0, UINT32_MAX, 1, 1, "the first seed"},
    {"--seeds", FIELD(seeds), 1, 1000000, 1, 100, "how many to run"},
    {"--nodes", FIELD(nodes), 2, 2000, 160, 12, "nodes that run sandboxes"},
    {"--cloud-nodes", FIELD(cloud_nodes), 0, 1000, 0, 2, "those of them that are in the cloud"},
    {"--fronts", FIELD(fronts), 1, 100, 8, 3, "front-ends"},
    {"--max-sandboxes", FIELD(max_sandboxes), 3, 100000, 4096, 24, "on each node"},
    {"--fence-after", FIELD(fence_after_s), 1, 3600, 300, 15, "seconds"},
    {"--live", FIELD(live), 0, 100000000, 380000, 0, "sandboxes before the burst"},
    {"--burst", FIELD(burst), 1, 1000000, 32000, 1, "sandboxes asked for at once"},
    {"--per-image", FIELD(per_image), 1, ORDER_COUNT_MAX, 3, 3, "sandboxes of each image"},
    {"--quota", FIELD(quota), 0, 100000000, 0, 90, "in sandboxes; 0 for none"},
    {"--starts-per-s", FIELD(starts_per_s), 1, 1000000, 389, 389, "on one node"},
    {"--teardown-us", FIELD(teardown_us), 0, 10000000, 2665, 2665, "for one sandbox"},
    {"--fetch-ms", FIELD(fetch_ms), 0, 100000, 100, 100, "until a sandbox of a cold image can start"},
    {"--fetches-at-once", FIELD(fetches_at_once), 1, 1024, 64, 64, "on one node"},
    {"--calls-per-s", FIELD(calls_per_s), 1, 1000000000, 15000, 15000, "that one front-end takes in"},
    {"--creates-per-s", FIELD(creates_per_s), 1, 1000000000, 50000, 50000, "the same for sandboxes in large calls"},
    {"--delay-us", FIELD(delay_us), 1, 100000, 200, 2000, "a packet takes between this and twice this"},
    {"--loss", FIELD(loss_percent), 0, 50, 0, 20, "percent of packets; in faults, for half of the seeds"},
    {"--commit-us", FIELD(commit_us), 0, 1000000, 2000, 2000, "for etcd to make a change durable"},
    {"--failed-starts", FIELD(fault_percent), 0, 100, 0, 2, "percent"},
};

static uint64_t *field_of(struct settings *settings, const struct option *option) {
    return (uint64_t *)((char *)settings + option->offset);
}

static int show_usage(void) {
    fputs("usage: sim_cluster burst|faults|speed [OPTION NUMBER]...\n\n                      burst  faults\n", stderr);
    for (const struct option *o = options; o < options + COUNT_OF(options); o++)
        fprintf(stderr, "  %-18s %6" PRIu64 "  %6" PRIu64 "  %s\n", o->name, o->for_burst, o->for_faults, o->meaning);
    return 2;
}

static bool take_option(struct settings *settings, const char *name, const char *value) {
    for (const struct option *o = options; o < options + COUNT_OF(options); o++) {
        if (strcmp(name, o->name) != 0) continue;
        uint64_t *field = field_of(settings, o);
        if (value && text_to_number(field, value, o->most) && *field >= o->least) return true;
        fprintf(stderr, "sim_cluster: %s takes a number from %" PRIu64 " to %" PRIu64 "\n", name, o->least, o->most);
        return false;
    }
    fprintf(stderr, "sim_cluster: there is no option %s\n", name);
    return false;
}

static const char *find_conflict(const struct settings *s, bool is_burst) {
    if (s->cloud_nodes >= s->nodes) return "--cloud-nodes must be less than --nodes";
    if (is_burst && s->live + s->burst > s->nodes * s->max_sandboxes) return "the nodes have no room for the burst";
    if (!is_burst && s->nodes * s->max_sandboxes > ORDER_COUNT_MAX) return "one create must be able to fill the nodes";
    return NULL;
}

int main(int argc, char **argv) {
    const char *name = argc > 1 ? argv[1] : "";
    bool (*run)(const struct settings *) = strcmp(name, "burst") == 0    ? run_bursts
                                           : strcmp(name, "faults") == 0 ? run_faults
                                           : strcmp(name, "speed") == 0  ? run_speed
                                                                         : NULL;
    if (!run) return show_usage();
    bool is_burst = run != run_faults;
    struct settings settings;
    for (const struct option *o = options; o < options + COUNT_OF(options); o++)
        *field_of(&settings, o) = is_burst ? o->for_burst : o->for_faults;
    for (int i = 2; i < argc; i += 2)
        if (!take_option(&settings, argv[i], argv[i + 1])) return show_usage();
    const char *conflict = find_conflict(&settings, is_burst);
    if (conflict) {
        fprintf(stderr, "sim_cluster: %s\n", conflict);
        return 2;
    }
    return run(&settings) ? 0 : 1;
}
