#include "net/program.h"

#include "base/memory.h"

#include <string.h>
#include <sys/param.h>

enum { PORTS = 1 << 16, VERDICTS = VERDICT_TO_NODE + 1, EMPTY_ROW = 0 };

struct compiler {
    const struct policy *policy;
    struct program program;
    struct address_range *prefixes; /* each before those inside it */
    size_t prefix_count;
    /* Row n has the port entries from row_ends[n - 1] up to row_ends[n]. */
    size_t row_ends[ROWS_MAX], row_count;

    /* The row being made: the ports from one edge up to the next have one verdict. */
    uint32_t edges[2 * RULES_MAX + 2];
    enum verdict verdicts[2 * RULES_MAX + 2];
    size_t edge_count;
    struct buffer entries;
};

void program_fini(struct program *program) {
    buffer_fini(&program->addresses);
    buffer_fini(&program->ports);
}

static int compare_prefixes(const void *left, const void *right) {
    const struct address_range *a = left, *b = right;
    return a->address != b->address ? (a->address < b->address ? -1 : 1) : a->prefix_length - b->prefix_length;
}

static int compare_edges(const void *left, const void *right) {
    return (int)*(const uint32_t *)left - (int)*(const uint32_t *)right;
}

static size_t sort_uniquely(void *items, size_t count, size_t size, int (*compare)(const void *, const void *)) {
    qsort(items, count, size, compare);
    char *bytes = items;
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (kept == 0 || compare(bytes + (kept - 1) * size, bytes + i * size) != 0)
            memmove(bytes + kept++ * size, bytes + i * size, size);
    return kept;
}

/* All addresses that have the same longest prefix among these are alike to the policy. */
static void gather_prefixes(struct compiler *c) {
    size_t rule_count, reserved_count, open_count, count = 1;
    const struct rule *rules = policy_rules(c->policy, &rule_count);
    const struct address_range *reserved = reserved_ranges(&reserved_count);
    const struct address_range *open = policy_open_ranges(c->policy, &open_count);
    c->prefixes = must_calloc(1 + rule_count + reserved_count + open_count, sizeof *c->prefixes);
    for (size_t i = 0; i < reserved_count; i++) c->prefixes[count++] = reserved[i];
    for (size_t i = 0; i < open_count; i++) c->prefixes[count++] = open[i];
    for (size_t i = 0; i < rule_count; i++)
        if (rules[i].target == RULE_CIDR)
            c->prefixes[count++] = (struct address_range){rules[i].address, rules[i].prefix_length};
    c->prefix_count = sort_uniquely(c->prefixes, count, sizeof *c->prefixes, compare_prefixes);
}

static uint64_t end_of(struct address_range range) {
    return range.address + (UINT64_C(1) << (32 - range.prefix_length));
}

/* An address of that prefix and of no longer one, if there is any. */
static bool find_example(uint32_t *out, const struct compiler *c, size_t index) {
    uint64_t candidate = c->prefixes[index].address;
    for (size_t i = index + 1; i < c->prefix_count && c->prefixes[i].address <= candidate; i++)
        candidate = MAX(candidate, end_of(c->prefixes[i]));
    *out = (uint32_t)candidate;
    return candidate < end_of(c->prefixes[index]);
}

static void gather_edges(struct compiler *c, uint32_t address) {
    size_t rule_count, count = 1;
    const struct rule *rules = policy_rules(c->policy, &rule_count);
    c->edges[0] = 0;
    for (const struct rule *r = rules; r < rules + rule_count; r++) {
        if (r->target == RULE_CIDR && !range_contains((struct address_range){r->address, r->prefix_length}, address))
            continue;
        c->edges[count++] = r->first_port;
        c->edges[count++] = (r->last_port + 1U) % PORTS;
    }
    c->edge_count = sort_uniquely(c->edges, count, sizeof *c->edges, compare_edges);
    c->edges[c->edge_count] = PORTS;
}

static enum verdict judge(const struct compiler *c, const struct destination *to) {
    enum policy_route route = policy_route(c->policy, to);
    if (route == ROUTE_DIRECT) return to->is_node ? VERDICT_TO_NODE : VERDICT_DIRECT;
    return route == ROUTE_BY_NAME && to->protocol != IPPROTO_ICMP ? VERDICT_BY_NAME : VERDICT_REFUSED;
}

static void add_port_entry(struct compiler *c, uint8_t protocol, uint32_t port, uint32_t length, enum verdict verdict) {
    buffer_append(&c->entries, &(struct port_entry){length, protocol, port, verdict}, sizeof(struct port_entry));
}

/* Gives a prefix of ports the verdict that most of them have, and leaves the rest to its halves. `edge` is at or before
 * its start. */
static void cover_ports(struct compiler *c, uint8_t protocol, uint32_t start, uint32_t length, size_t edge,
                        enum verdict inherited) {
    uint32_t size = PORTS >> length, end = start + size, votes[VERDICTS] = {0};
    while (c->edges[edge + 1] <= start) edge++;
    for (size_t i = edge; c->edges[i] < end; i++)
        votes[c->verdicts[i]] += MIN(c->edges[i + 1], end) - MAX(c->edges[i], start);
    enum verdict winner = inherited;
    for (int verdict = 0; verdict < VERDICTS; verdict++)
        if (votes[verdict] > votes[winner]) winner = verdict;
    if (winner != inherited) add_port_entry(c, protocol, start, length, winner);
    if (votes[winner] == size) return;
    cover_ports(c, protocol, start, length + 1, edge, winner);
    cover_ports(c, protocol, start + size / 2, length + 1, edge, winner);
}

static bool is_same_row(const struct compiler *c, size_t row) {
    size_t count = buffer_size(&c->entries) / sizeof(struct port_entry);
    if (c->row_ends[row] - c->row_ends[row - 1] != count) return false;
    const struct port_entry *ours = (const struct port_entry *)buffer_data(&c->entries);
    const struct port_entry *theirs = (const struct port_entry *)buffer_data(&c->program.ports) + c->row_ends[row - 1];
    for (size_t i = 0; i < count; i++) {
        struct port_entry entry = ours[i];
        entry.mark |= (uint32_t)row << MARK_ROW_SHIFT;
        if (memcmp(&entry, &theirs[i], sizeof entry) != 0) return false;
    }
    return true;
}

static size_t keep_row(struct compiler *c) {
    size_t count = buffer_size(&c->entries) / sizeof(struct port_entry);
    if (count == 0) return EMPTY_ROW;
    for (size_t row = 1; row < c->row_count; row++)
        if (is_same_row(c, row)) return row;
    size_t row = c->row_count++;
    struct port_entry *entries = (struct port_entry *)buffer_data(&c->entries);
    for (size_t i = 0; i < count; i++) entries[i].mark |= (uint32_t)row << MARK_ROW_SHIFT;
    buffer_append(&c->program.ports, entries, buffer_size(&c->entries));
    c->row_ends[row] = c->row_ends[row - 1] + count;
    return row;
}

static size_t make_row(struct compiler *c, uint32_t address, bool is_node) {
    static const uint8_t protocols[] = {IPPROTO_TCP, IPPROTO_UDP};
    buffer_consume(&c->entries, buffer_size(&c->entries));
    gather_edges(c, address);
    for (size_t p = 0; p < COUNT_OF(protocols); p++) {
        for (size_t i = 0; i < c->edge_count; i++)
            c->verdicts[i] = judge(c, &(struct destination){address, is_node, protocols[p], (uint16_t)c->edges[i]});
        cover_ports(c, protocols[p], 0, 0, 0, VERDICT_REFUSED);
    }
    enum verdict ping = judge(c, &(struct destination){address, is_node, IPPROTO_ICMP});
    if (ping != VERDICT_REFUSED) add_port_entry(c, IPPROTO_ICMP, 0, 0, ping);
    return keep_row(c);
}

static bool is_too_large(const struct compiler *c) {
    return c->row_count == ROWS_MAX ||
           c->row_ends[c->row_count - 1] + buffer_size(&c->program.addresses) / sizeof(struct address_entry) >
               PROGRAM_ENTRIES_MAX;
}

/* A prefix needs an entry only if its row differs from that of the prefix around it. */
static void cover_addresses(struct compiler *c, bool is_node) {
    struct {
        uint64_t end;
        size_t row;
    } around[34] = {{UINT64_MAX, EMPTY_ROW}};
    size_t depth = 0;
    for (size_t i = 0; i < c->prefix_count && !is_too_large(c); i++) {
        struct address_range prefix = c->prefixes[i];
        uint32_t example;
        if (!find_example(&example, c, i)) continue;
        while (depth > 0 && around[depth].end <= prefix.address) depth--;
        size_t row = make_row(c, example, is_node);
        if (row == around[depth].row) continue;
        struct address_entry entry = {(is_node ? MARK_IS_NODE : 0U) | prefix.prefix_length, prefix.address,
                                      (uint32_t)row << MARK_ROW_SHIFT};
        buffer_append(&c->program.addresses, &entry, sizeof entry);
        around[++depth].end = end_of(prefix);
        around[depth].row = row;
    }
}

int program_compile(struct program *out, const struct policy *policy, dsec_error *err) {
    AUTO_FREE struct compiler *c = must_new(struct compiler);
    c->policy = policy;
    c->row_count = 1;
    gather_prefixes(c);
    cover_addresses(c, false);
    cover_addresses(c, true);
    free(c->prefixes);
    buffer_fini(&c->entries);
    if (!is_too_large(c)) {
        *out = c->program;
        return 0;
    }
    program_fini(&c->program);
    return error_set(err, -E2BIG,
                     "the network rules combine too many ranges of ports with too many ranges of addresses: they need "
                     "over %d entries in the filter",
                     PROGRAM_ENTRIES_MAX);
}
