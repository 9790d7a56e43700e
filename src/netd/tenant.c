#include "netd/tenant.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "netd/packet.h"

#include <stdarg.h>
#include <stdio.h>
#include <utlist.h>

struct group {
    char *name;
    struct tenant *members;
    UT_hash_handle hh;
};

static struct tenant *tenants, *reporters;
static struct group *groups;
static struct reports reports_for_all;
static void (*listener)(void);

struct tenant *tenant_find(uint32_t address) {
    struct tenant *tenant;
    HASH_FIND(hh, tenants, &address, sizeof address, tenant);
    return tenant;
}

struct tenant *tenants_first(void) {
    return tenants;
}

static void leave_group(struct tenant *tenant) {
    struct group *group = tenant->group;
    buffer_fini(&tenant->names);
    if (!group) return;
    DL_DELETE2(group->members, tenant, prev_member, next_member);
    tenant->group = NULL;
    if (group->members) return;
    HASH_DEL(groups, group);
    free(group->name);
    free(group);
}

static void join_group(struct tenant *tenant, const char *name, const void *names, size_t names_size) {
    struct group *group;
    HASH_FIND_STR(groups, name, group);
    if (!group) {
        group = must_new(struct group);
        group->name = must_strdup(name);
        HASH_ADD_KEYPTR(hh, groups, group->name, strlen(group->name), group);
    }
    DL_APPEND2(group->members, tenant, prev_member, next_member);
    tenant->group = group;
    if (names_size > 0) buffer_append(&tenant->names, names, names_size);
    buffer_append(&tenant->names, tenant->id, strlen(tenant->id) + 1);
}

static void drop_policy(struct tenant *tenant) {
    policy_unref(tenant->policy);
    tenant->policy = NULL;
    free(tenant->policy_text);
}

void tenant_put(uint32_t address, const char *id, const char *policy_text, const char *group, const void *names,
                size_t names_size) {
    struct tenant *tenant = tenant_find(address);
    if (tenant && strcmp(tenant->id, id) != 0) {
        tenant_remove(tenant);
        tenant = NULL;
    }
    if (!tenant) {
        tenant = must_new(struct tenant);
        tenant->address = address;
        tenant->id = must_strdup(id);
        HASH_ADD(hh, tenants, address, sizeof address, tenant);
    }
    tenant->is_stale = false;
    leave_group(tenant);
    if (*group) join_group(tenant, group, names, names_size);
    if (tenant->policy_text && strcmp(tenant->policy_text, policy_text) == 0) return;
    drop_policy(tenant);
    tenant->policy_text = must_strdup(policy_text);
    activities_review(tenant);
}

static void unlist_reporter(struct tenant *tenant) {
    DL_DELETE2(reporters, tenant, prev_reporter, next_reporter);
    tenant->prev_reporter = NULL;
}

void tenant_remove(struct tenant *tenant) {
    activities_cut(tenant);
    leave_group(tenant);
    if (tenant->prev_reporter) unlist_reporter(tenant);
    HASH_DEL(tenants, tenant);
    reports_fini(&tenant->reports);
    grants_fini(&tenant->grants);
    drop_policy(tenant);
    free(tenant->id);
    free(tenant);
}

struct policy *tenant_policy(struct tenant *tenant) {
    dsec_error err;
    if (!tenant->policy) {
        tenant->has_unreadable_policy = policy_from_text(&tenant->policy, tenant->policy_text, &err) < 0;
        if (tenant->has_unreadable_policy) {
            log_error("dsec-netd cannot read the rules of %s: %s", tenant->id, err.message);
            if (policy_parse(&tenant->policy, NULL, 0, NULL, 0, &err) < 0) abort();
        }
    }
    if (tenant->has_unreadable_policy) tenant_fault(tenant, clock_unix_ms(), "dsec-netd cannot read the rules");
    return tenant->policy;
}

static bool has_name(const struct tenant *member, const char *name) {
    const char *names = (const char *)buffer_data(&member->names);
    for (size_t at = 0; at < buffer_size(&member->names); at += strlen(names + at) + 1)
        if (strcasecmp(names + at, name) == 0) return true;
    return false;
}

size_t tenant_find_members(uint32_t *addresses, size_t room, const struct tenant *tenant, const char *name) {
    size_t count = 0;
    const struct tenant *member = tenant->group ? tenant->group->members : NULL;
    for (; member && count < room; member = member->next_member)
        if (has_name(member, name)) addresses[count++] = member->address;
    return count;
}

static void note_news(struct tenant *tenant) {
    if (tenant && !tenant->prev_reporter) DL_APPEND2(reporters, tenant, prev_reporter, next_reporter);
    if (listener) listener();
}

void tenant_incident(struct tenant *tenant, enum incident_kind kind, const char *subject) {
    reports_add_incident(&tenant->reports, kind, subject);
    note_news(tenant);
}

void tenant_refused(struct tenant *tenant, const struct destination *to) {
    char text[DESTINATION_TEXT_SIZE];
    tenant_incident(tenant, INCIDENT_CONNECTION_REFUSED, destination_text(text, to));
}

void tenant_fault(struct tenant *tenant, int64_t from_unix_ms, const char *format, ...) {
    char reason[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    reports_add_fault(tenant ? &tenant->reports : &reports_for_all, from_unix_ms, clock_unix_ms(), reason);
    note_news(tenant);
}

void tenants_set_listener(void (*on_news)(void)) {
    listener = on_news;
}

void tenants_write_reports(struct buffer *frames) {
    reports_write(frames, &reports_for_all, "");
    while (reporters) {
        reports_write(frames, &reporters->reports, reporters->id);
        unlist_reporter(reporters);
    }
}

void tenants_rewind_reports(void) {
    reports_rewind(&reports_for_all);
    for (struct tenant *tenant = tenants; tenant; tenant = tenant->hh.next) {
        reports_rewind(&tenant->reports);
        if (reports_have_news(&tenant->reports)) note_news(tenant);
    }
}

bool tenants_have_news(void) {
    return reporters || reports_have_news(&reports_for_all);
}
