/* sim_members SEED NODES LOSS SECONDS: measures the production membership core on a simulated network.
 * docs/gossip.md gives the method. Exits with 1 if a target is missed, and 2 for bad arguments. */
#include "base/memory.h"
#include "base/text.h"
#include "sim/members_net.h"

#include <string.h>
#include <sys/param.h>

enum {
    STEP_MS = 50,
    JOIN_GAP_MS = 50,
    WARM_UP_MAX_MS = 300000,
    DEATH_GAP_MS = 60000,
    SHORT_DEATH_MS = 30000,
    LONG_DEATH_MS = 330000, /* long enough to be fenced */
    LONG_DEATH_EVERY = 10,
    SUMMARY_OWNERS = 32,
    SUMMARY_GAP_MS = 10000,
    AGE_SAMPLES_PER_STEP = 20,
    AGE_BUCKET_MS = 50,
    AGE_BUCKETS = 2000,
    WINDOW_MS = 60000,
};

enum { DEATH_KNOWN_MAX_MS = 10000, TRAFFIC_MAX = 50000 };

struct fate {
    bool is_excused; /* from its death until everyone has it as alive again, and it has them */
    bool is_known_dead;
    uint64_t died_ms, returns_ms;
    uint64_t window_start_bytes;
};

struct run {
    struct net *net;
    struct rng rng;
    struct fate *fates;
    uint64_t false_deaths, deaths, deaths_known, known_total_ms, known_worst_ms, returns, return_worst_ms;
    uint64_t busiest_window_rate;
    uint64_t ages[AGE_BUCKETS], age_count;
};

static void on_member(struct net_node *observer, const struct member *member) {
    if (member_answers(member)) return;
    struct run *run = observer->net->context;
    uint32_t index = 0;
    while (run->net->nodes[index].id != member->id) index++;
    /* A node that restarts has every other as silent until it hears of it. */
    bool is_starting = run->fates[observer->index].is_excused && net_view(observer, observer) != MEMBER_ALIVE;
    run->false_deaths += !run->fates[index].is_excused && !is_starting;
}

static bool is_answered_by_all(const struct run *run, const struct net_node *node) {
    for (uint32_t i = 0; i < run->net->count; i++) {
        const struct net_node *other = &run->net->nodes[i];
        if (!other->core || (other != node && run->fates[i].is_excused)) continue;
        const struct member *there = members_find(other->core, node->id), *here = members_find(node->core, other->id);
        if (!there || !here || !member_answers(there) || !member_answers(here)) return false;
    }
    return true;
}

static bool is_dead_to_all(const struct net_node *node) {
    for (const struct net_node *each = node->net->nodes; each < node->net->nodes + node->net->count; each++)
        if (each->core && net_view(each, node) < MEMBER_SILENT) return false;
    return true;
}

static bool form_cluster(struct run *run) {
    struct net *net = run->net;
    for (uint32_t i = 0; i < net->count; i++) {
        net_start(&net->nodes[i]);
        net_run(net, JOIN_GAP_MS - 1 + rng_below(&run->rng, 3));
    }
    for (uint32_t i = 0; i < net->count; i++)
        for (; !is_answered_by_all(run, &net->nodes[i]); net_run(net, 500))
            if (net->now_ms > (uint64_t)net->count * JOIN_GAP_MS + WARM_UP_MAX_MS) return false;
    return true;
}

static void kill_one(struct run *run) {
    struct net *net = run->net;
    uint32_t index = rng_below(&run->rng, net->count);
    if (run->fates[index].is_excused) return;
    struct fate *fate = &run->fates[index];
    fate->is_excused = true;
    fate->is_known_dead = false;
    fate->died_ms = net->now_ms;
    fate->returns_ms = net->now_ms + (++run->deaths % LONG_DEATH_EVERY == 2 ? LONG_DEATH_MS : SHORT_DEATH_MS);
    net_save(&net->nodes[index]);
    net_kill(&net->nodes[index]);
}

static void follow_fate(struct run *run, struct net_node *node, struct fate *fate) {
    uint64_t now_ms = run->net->now_ms;
    if (!node->core && !fate->is_known_dead && is_dead_to_all(node)) {
        fate->is_known_dead = true;
        run->deaths_known++;
        run->known_total_ms += now_ms - fate->died_ms;
        run->known_worst_ms = MAX(run->known_worst_ms, now_ms - fate->died_ms);
    } else if (!node->core && now_ms >= fate->returns_ms) {
        net_start(node);
    } else if (node->core && is_answered_by_all(run, node)) {
        fate->is_excused = false;
        run->returns++;
        run->return_worst_ms = MAX(run->return_worst_ms, now_ms - fate->returns_ms);
    }
}

/* Summaries of the greatest size, changed faster than they can be fetched. */
static void change_summaries(struct run *run) {
    for (uint32_t i = 0; i < SUMMARY_OWNERS && i < run->net->count; i++) {
        if (!run->net->nodes[i].core) continue;
        struct summary *summary = must_calloc(1, sizeof *summary + SUMMARY_BYTES_MAX);
        summary->size = SUMMARY_BYTES_MAX;
        memcpy(summary->bits, &run->net->now_ms, sizeof run->net->now_ms);
        members_set_summary(run->net->nodes[i].core, summary);
    }
}

static void sample_ages(struct run *run) {
    struct net *net = run->net;
    for (int i = 0; i < AGE_SAMPLES_PER_STEP; i++) {
        uint32_t a = rng_below(&run->rng, net->count), b = rng_below(&run->rng, net->count);
        if (a == b || run->fates[a].is_excused || run->fates[b].is_excused) continue;
        uint64_t stamp_ms = members_find(net->nodes[a].core, net->nodes[b].id)->load.stamp_ms;
        uint64_t bucket = (net->nodes[b].clock_ms + net->now_ms - stamp_ms) / AGE_BUCKET_MS;
        run->ages[bucket < AGE_BUCKETS ? bucket : AGE_BUCKETS - 1]++;
        run->age_count++;
    }
}

static double age_s(const struct run *run, double share) {
    size_t bucket = 0;
    for (uint64_t seen = run->ages[0]; (double)seen < share * (double)run->age_count;) seen += run->ages[++bucket];
    return (double)(bucket + 1) * AGE_BUCKET_MS / 1000;
}

static void close_window(struct run *run) {
    for (uint32_t i = 0; i < run->net->count; i++) {
        uint64_t bytes = run->net->nodes[i].sent_bytes + run->net->nodes[i].received_bytes;
        run->busiest_window_rate =
            MAX(run->busiest_window_rate, (bytes - run->fates[i].window_start_bytes) * 1000 / WINDOW_MS);
        run->fates[i].window_start_bytes = bytes;
    }
}

static void measure(struct run *run, uint64_t duration_ms) {
    struct net *net = run->net;
    for (uint32_t i = 0; i < net->count; i++) net->nodes[i].sent_bytes = net->nodes[i].received_bytes = 0;
    for (uint64_t ms = 0; ms < duration_ms; ms += STEP_MS) {
        if (ms % SUMMARY_GAP_MS == 0) change_summaries(run);
        if (ms % DEATH_GAP_MS == SUMMARY_GAP_MS && ms + SHORT_DEATH_MS < duration_ms) kill_one(run);
        net_run(net, STEP_MS);
        for (uint32_t i = 0; i < net->count; i++)
            if (run->fates[i].is_excused) follow_fate(run, &net->nodes[i], &run->fates[i]);
        sample_ages(run);
        if ((ms + STEP_MS) % WINDOW_MS == 0) close_window(run);
    }
}

static bool judge(bool is_met, const char *target) {
    printf("%s: %s\n", is_met ? "met" : "MISSED", target);
    return is_met;
}

static bool report(const struct run *run, uint64_t seconds) {
    const struct net *net = run->net;
    uint64_t total = 0, most = 0, fences = 0;
    for (uint32_t i = 0; i < net->count; i++) {
        uint64_t bytes = net->nodes[i].sent_bytes + net->nodes[i].received_bytes;
        total += bytes;
        most = MAX(most, bytes);
        fences += net->nodes[i].fenced_count;
    }
    printf("simulated deaths: %" PRIu64 ", of which %" PRIu64
           " known everywhere, in %.2f s on average and %.2f s at worst\n",
           run->deaths, run->deaths_known, (double)run->known_total_ms / 1000 / (double)MAX(run->deaths_known, 1),
           (double)run->known_worst_ms / 1000);
    printf("simulated returns: %" PRIu64 " (%" PRIu64 " from a fence), alive everywhere in %.2f s at worst\n",
           run->returns, fences, (double)run->return_worst_ms / 1000);
    printf("simulated false deaths: %" PRIu64 "\n", run->false_deaths);
    printf("simulated traffic, sent plus received: %.1f KB/s a node on average, %.1f for the busiest node, %.1f in the "
           "busiest minute of any\n",
           (double)total / net->count / (double)seconds / 1000, (double)most / (double)seconds / 1000,
           (double)run->busiest_window_rate / 1000);
    printf("simulated age of a load: median %.2f s, 99th percentile %.2f s\n", age_s(run, 0.5), age_s(run, 0.99));
    bool is_met =
        judge(run->deaths > 0 && run->deaths_known == run->deaths && run->known_worst_ms <= DEATH_KNOWN_MAX_MS,
              "a dead node is known everywhere in 10 s");
    is_met &= judge(run->false_deaths == 0, "no false death");
    is_met &= judge(MAX(most / seconds, run->busiest_window_rate) < TRAFFIC_MAX, "under 50 KB/s a node");
    return judge(net->malformed == 0, "no datagram is malformed") && is_met;
}

int main(int argc, char **argv) {
    uint64_t seed, count, seconds;
    char *end = NULL;
    double loss = argc == 5 ? strtod(argv[3], &end) : -1;
    if (!(loss >= 0 && loss < 1) || end == argv[3] || *end || !text_to_number(&seed, argv[1], UINT64_MAX) ||
        !text_to_number(&count, argv[2], MEMBERS_MAX) || count < 3 || !text_to_number(&seconds, argv[4], 1000000) ||
        seconds < 60) {
        fprintf(stderr, "usage: sim_members SEED NODES LOSS SECONDS\n"
                        "with 3 to 4096 nodes, a loss such as 0.05, and 60 to 1000000 seconds\n");
        return 2;
    }
    struct run run = {.net = net_new(seed, (uint32_t)count), .rng = {~seed}};
    run.fates = must_calloc(count, sizeof *run.fates);
    run.net->loss = loss;
    run.net->has_disks = false;
    run.net->context = &run;
    printf("simulated cluster: %" PRIu64 " nodes, %g%% loss, %" PRIu64 " s, seed %" PRIu64 "\n", count, 100 * loss,
           seconds, seed);
    bool is_met = judge(form_cluster(&run), "the cluster forms");
    if (is_met) {
        printf("simulated start: whole after %.1f s, with a node starting every %d ms\n",
               (double)run.net->now_ms / 1000, JOIN_GAP_MS);
        fflush(stdout);
        run.net->on_member = on_member;
        measure(&run, seconds * 1000);
        is_met = report(&run, seconds);
    }
    net_free(run.net);
    free(run.fates);
    return !is_met;
}
