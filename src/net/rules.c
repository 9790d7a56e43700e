#include "net/rules.h"

#include "base/memory.h"
#include "base/text.h"
#include "net/rule_text.h"
#include "net/url_path.h"

#include <netinet/in.h>
#include <stdatomic.h>
#include <string.h>
#include <strings.h>

#define ADDRESS(a, b, c, d) ((uint32_t)(a) << 24 | (b) << 16 | (c) << 8 | (d))

struct policy {
    atomic_size_t references;
    char *text;
    bool is_confined;
    struct address_range open[OPEN_RANGES_MAX];
    size_t open_count;
    size_t count;
    struct rule rules[];
};

/* The three ranges for documentation are left public: they lead nowhere, and so can stand for the internet in tests.
 * 168.63.129.16 is a public address by which Azure's hosts serve their own guests. */
static const struct address_range RESERVED[] = {
    {ADDRESS(0, 0, 0, 0), 8},     {ADDRESS(10, 0, 0, 0), 8},       {ADDRESS(100, 64, 0, 0), 10},
    {ADDRESS(127, 0, 0, 0), 8},   {ADDRESS(168, 63, 129, 16), 32}, {ADDRESS(169, 254, 0, 0), 16},
    {ADDRESS(172, 16, 0, 0), 12}, {ADDRESS(192, 0, 0, 0), 24},     {ADDRESS(192, 168, 0, 0), 16},
    {ADDRESS(198, 18, 0, 0), 15}, {ADDRESS(224, 0, 0, 0), 3},
};

const struct address_range *reserved_ranges(size_t *count) {
    *count = COUNT_OF(RESERVED);
    return RESERVED;
}

static const struct address_range *range_of(uint32_t address, const struct address_range *ranges, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (range_contains(ranges[i], address)) return &ranges[i];
    return NULL;
}

static const struct address_range *reserved_range_of(uint32_t address) {
    return range_of(address, RESERVED, COUNT_OF(RESERVED));
}

bool address_is_public(uint32_t address) {
    return !reserved_range_of(address);
}

static int compare_lines(const void *one, const void *other) {
    return strcmp(*(char *const *)one, *(char *const *)other);
}

static char *format_policy(const struct policy *policy) {
    char *lines[RULES_MAX];
    for (size_t i = 0; i < policy->count; i++) {
        AUTO_BUFFER struct buffer line = {0};
        buffer_append_text(&line, policy->rules[i].denies ? "deny " : "allow ");
        rule_format(&line, &policy->rules[i]);
        buffer_append_text(&line, "\n");
        lines[i] = must_copy(buffer_data(&line), buffer_size(&line));
    }
    qsort(lines, policy->count, sizeof *lines, compare_lines);
    AUTO_BUFFER struct buffer text = {0};
    for (size_t i = 0; i < policy->count; i++)
        if (i == 0 || strcmp(lines[i], lines[i - 1]) != 0) buffer_append_text(&text, lines[i]);
    for (size_t i = 0; i < policy->count; i++) free(lines[i]);
    buffer_append(&text, "", 1);
    return must_strdup((const char *)buffer_data(&text));
}

int policy_parse(struct policy **out, char *const *allow, size_t allow_count, char *const *deny, size_t deny_count,
                 dsec_error *err) {
    size_t count = allow_count + deny_count;
    if (count > RULES_MAX)
        return error_set(err, -EINVAL, "%zu network rules are more than the limit of %d", count, RULES_MAX);
    struct policy *policy = must_calloc(1, sizeof *policy + count * sizeof *policy->rules);
    atomic_init(&policy->references, 1);
    for (size_t i = 0; i < count; i++) {
        bool denies = i >= allow_count;
        if (rule_parse(&policy->rules[i], denies ? deny[i - allow_count] : allow[i], denies, err) < 0) {
            policy_unref(policy);
            return -EINVAL;
        }
        policy->count++;
    }
    policy->text = format_policy(policy);
    *out = policy;
    return 0;
}

/* For a policy that is not yet shared. Adds a last line: "confine", and the ranges. */
static void confine(struct policy *policy, const struct address_range *open, size_t count) {
    AUTO_BUFFER struct buffer text = {0};
    buffer_append_text(&text, policy->text);
    buffer_append_text(&text, "confine");
    for (size_t i = 0; i < count; i++) {
        struct rule range = {.target = RULE_CIDR, .address = open[i].address, .prefix_length = open[i].prefix_length};
        policy->open[i] = open[i];
        buffer_append_text(&text, " ");
        rule_format(&text, &range);
    }
    buffer_append_text(&text, "\n");
    free(policy->text);
    policy->text = must_copy(buffer_data(&text), buffer_size(&text));
    policy->is_confined = true;
    policy->open_count = count;
}

int policy_confine(struct policy **out, const struct policy *policy, const struct address_range *open, size_t count,
                   dsec_error *err) {
    if (count > OPEN_RANGES_MAX) return error_set(err, -EINVAL, "more than %d open ranges", OPEN_RANGES_MAX);
    char *texts[RULES_MAX];
    size_t allowing = 0;
    for (size_t i = 0; i < policy->count; i++) {
        texts[i] = (char *)policy->rules[i].text;
        allowing += !policy->rules[i].denies;
    }
    if (policy_parse(out, texts, allowing, texts + allowing, policy->count - allowing, err) < 0) return -EINVAL;
    confine(*out, open, count);
    return 0;
}

static int parse_ranges(struct address_range out[OPEN_RANGES_MAX], char *words, dsec_error *err) {
    int count = 0;
    for (char *rest = NULL, *word = strtok_r(words, " ", &rest); word; word = strtok_r(NULL, " ", &rest)) {
        if (count == OPEN_RANGES_MAX) return error_set(err, -EINVAL, "more than %d open ranges", OPEN_RANGES_MAX);
        if (address_range_parse(&out[count++], word, err) < 0) return -EINVAL;
    }
    return count;
}

int policy_from_text(struct policy **out, const char *text, dsec_error *err) {
    AUTO_FREE char *copy = must_strdup(text);
    char *allow[RULES_MAX], *deny[RULES_MAX], *ranges = NULL, *rest = NULL;
    size_t allow_count = 0, deny_count = 0;
    for (char *line = strtok_r(copy, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        if (text_starts_with(line, "confine"))
            ranges = line + strlen("confine");
        else if (allow_count + deny_count == RULES_MAX)
            return error_set(err, -EINVAL, "more than %d network rules", RULES_MAX);
        else if (text_starts_with(line, "allow "))
            allow[allow_count++] = line + strlen("allow ");
        else if (text_starts_with(line, "deny "))
            deny[deny_count++] = line + strlen("deny ");
        else
            return error_set(err, -EINVAL, "a line of network rules starts with an unknown word");
    }
    struct address_range open[OPEN_RANGES_MAX];
    int open_count = ranges ? parse_ranges(open, ranges, err) : 0;
    if (open_count < 0 || policy_parse(out, allow, allow_count, deny, deny_count, err) < 0) return -EINVAL;
    if (ranges) confine(*out, open, (size_t)open_count);
    return 0;
}

struct policy *policy_ref(struct policy *policy) {
    if (policy) atomic_fetch_add(&policy->references, 1);
    return policy;
}

void policy_unref(struct policy *policy) {
    if (!policy || atomic_fetch_sub(&policy->references, 1) > 1) return;
    for (size_t i = 0; i < policy->count; i++) rule_fini(&policy->rules[i]);
    free(policy->text);
    free(policy);
}

const struct rule *policy_rules(const struct policy *policy, size_t *count) {
    *count = policy->count;
    return policy->rules;
}

bool policy_is_confined(const struct policy *policy) {
    return policy->is_confined;
}

const struct address_range *policy_open_ranges(const struct policy *policy, size_t *count) {
    *count = policy->open_count;
    return policy->open;
}

const char *policy_text(const struct policy *policy) {
    return policy->text;
}

static bool is_by_name(const struct rule *rule) {
    return rule->target == RULE_HOST || rule->target == RULE_DOMAIN;
}

static bool is_everywhere(const struct rule *rule) {
    return rule->target == RULE_INTERNET || (rule->target == RULE_CIDR && rule->prefix_length == 0);
}

static bool covers_port(const struct rule *rule, uint8_t protocol, unsigned port) {
    return (!rule->protocol || rule->protocol == protocol) && rule->first_port <= port && port <= rule->last_port;
}

bool rule_covers_name(const struct rule *rule, const char *name) {
    if (!is_by_name(rule)) return false;
    size_t length = strlen(name), wanted = strlen(rule->name);
    if (length > 0 && name[length - 1] == '.') length--;
    if (length < wanted || strncasecmp(name + length - wanted, rule->name, wanted) != 0) return false;
    return rule->target == RULE_HOST ? length == wanted : length > wanted + 1 && name[length - wanted - 1] == '.';
}

/* For a rule by name: whether it would, under its name. */
static bool covers_address(const struct rule *rule, const struct destination *to) {
    const struct address_range *range = reserved_range_of(to->address);
    bool is_public = !range && !to->is_node;
    switch (rule->target) {
    case RULE_INTERNET:
        return is_public;
    case RULE_CIDR:
        if (!range_contains((struct address_range){rule->address, rule->prefix_length}, to->address)) return false;
        return rule->denies || is_public || rule->prefix_length >= (range ? range->prefix_length : 32);
    case RULE_DOMAIN:
        return rule->denies || is_public;
    default:
        return rule->target == RULE_HOST;
    }
}

static bool is_beyond_any_rule(const struct policy *policy, const struct destination *to) {
    uint32_t first_byte = to->address >> 24;
    if (first_byte == 0 || first_byte == IN_LOOPBACKNET || first_byte >= 224) return true;
    bool is_private = to->is_node || !address_is_public(to->address);
    return policy->is_confined && is_private && !range_of(to->address, policy->open, policy->open_count);
}

enum policy_route policy_route(const struct policy *policy, const struct destination *to) {
    if (is_beyond_any_rule(policy, to)) return ROUTE_REFUSED;
    bool is_allowed = false, name_may_allow = false, name_may_deny = false;
    for (const struct rule *rule = policy->rules; rule < policy->rules + policy->count; rule++) {
        if (!covers_port(rule, to->protocol, to->port) || !covers_address(rule, to)) continue;
        if (is_by_name(rule) && !to->name) {
            *(rule->denies ? &name_may_deny : &name_may_allow) = true;
        } else if (!is_by_name(rule) || rule_covers_name(rule, to->name)) {
            if (rule->denies) return ROUTE_REFUSED;
            is_allowed = true;
        }
    }
    if (is_allowed && !name_may_deny) return ROUTE_DIRECT;
    return is_allowed || name_may_allow ? ROUTE_BY_NAME : ROUTE_REFUSED;
}

/* Whether the denials leave any of the ports that `allow` gives. A HOST may be private, and so not on the internet. */
static bool leaves_port(const struct rule *allow, const struct rule *const *denials, size_t count, uint8_t protocol) {
    unsigned port = allow->first_port ? allow->first_port : 1;
    for (size_t i = 0; i < count;) {
        const struct rule *deny = denials[i++];
        if (!covers_port(deny, protocol, port) || (deny->target == RULE_INTERNET && allow->target == RULE_HOST))
            continue;
        port = deny->last_port + 1U;
        i = 0;
    }
    return covers_port(allow, protocol, port);
}

bool policy_allows_lookup(const struct policy *policy, const char *name) {
    const struct rule *denials[RULES_MAX], *end = policy->rules + policy->count;
    size_t count = 0;
    for (const struct rule *rule = policy->rules; rule < end; rule++)
        if (rule->denies && (is_everywhere(rule) || rule_covers_name(rule, name))) denials[count++] = rule;
    for (const struct rule *rule = policy->rules; rule < end; rule++) {
        if (rule->denies || !(is_everywhere(rule) || rule_covers_name(rule, name))) continue;
        if (leaves_port(rule, denials, count, IPPROTO_TCP) || leaves_port(rule, denials, count, IPPROTO_UDP))
            return true;
    }
    return false;
}

bool policy_allows_service(const struct policy *policy, const char *service, const char *path) {
    char folded[URL_PATH_SIZE];
    bool is_allowed = false, is_plain = path && url_path_fold(folded, path);
    for (const struct rule *rule = policy->rules; rule < policy->rules + policy->count; rule++) {
        if (rule->target != RULE_SERVICE || strcmp(rule->name, service) != 0) continue;
        if (!rule->denies)
            is_allowed = true;
        else if (!rule->path || (path && (!is_plain || url_path_covers(rule->path, folded))))
            return false;
    }
    return is_allowed;
}
