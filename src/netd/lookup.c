#include "netd/lookup.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"

#include <utlist.h>

/* An impatient program gives up after the first of these, and libc soon after the second. */
enum { OVERDUE_MS = 1000, TOO_LATE_MS = 4000 };

static struct lookup *waiting;

enum lookup_blame lookup_blame_for(struct tenant *tenant, const char *name) {
    size_t count;
    const struct rule *rules = policy_rules(tenant_policy(tenant), &count);
    for (size_t i = 0; i < count; i++)
        if (!rules[i].denies && rule_covers_name(&rules[i], name)) return BLAME_ALWAYS;
    return BLAME_RESOLVER;
}

static void report_slowness(const struct lookup *lookup, int64_t limit_ms) {
    if (clock_unix_ms() - lookup->started_unix_ms < limit_ms) return;
    if (lookup->blame == BLAME_ALWAYS || resolver_is_in_doubt(&lookup->waiter))
        tenant_fault(lookup->tenant, lookup->started_unix_ms, "the node's resolver kept a lookup of %s waiting",
                     lookup->name);
}

static void judge(const struct lookup *lookup, const struct resolution *resolution) {
    if (resolution->status == RESOLVED_BROKEN_RESOLVER ||
        (resolution->status == RESOLVED_BROKEN_NAME && lookup->blame == BLAME_ALWAYS))
        tenant_fault(lookup->tenant, lookup->started_unix_ms, "the node's resolver failed for %s", lookup->name);
    else
        report_slowness(lookup, TOO_LATE_MS);
}

static void on_resolved(struct waiter *waiter, const struct resolution *resolution) {
    struct lookup *lookup = CONTAINER_OF(waiter, struct lookup, waiter);
    DL_DELETE(waiting, lookup);
    judge(lookup, resolution);
    lookup->done(lookup, resolution);
}

bool lookup_start(struct resolution *out, struct lookup *lookup, struct tenant *tenant, const char *name,
                  enum lookup_blame blame, void (*done)(struct lookup *lookup, const struct resolution *resolution)) {
    *lookup = (struct lookup){.tenant = tenant, .done = done, .blame = blame, .started_unix_ms = clock_unix_ms()};
    text_copy(lookup->name, sizeof lookup->name, name);
    if (!resolver_find(out, name, &lookup->waiter, on_resolved)) {
        DL_APPEND(waiting, lookup);
        return false;
    }
    judge(lookup, out);
    return true;
}

void lookup_cancel(struct lookup *lookup) {
    if (!lookup->waiter.query) return;
    report_slowness(lookup, OVERDUE_MS);
    resolver_cancel(&lookup->waiter);
    DL_DELETE(waiting, lookup);
}

void lookups_report_overdue(void) {
    struct lookup *lookup;
    DL_FOREACH (waiting, lookup) report_slowness(lookup, OVERDUE_MS);
}
