#include "cli/allocate.h"
#include "cli/arguments.h"
#include "cli/output.h"
#include "cli/records.h"
#include "cli/table.h"

#include <string.h>

static const char *path_of(const struct invocation *call) {
    return call->operands.count ? call->operands.items[0] : NULL;
}

static int read_quota(dsec_quota *quota, const struct invocation *call) {
    const struct options *o = &call->options;
    const struct {
        const char *spelling, *text;
        quantity_parser *parse;
        uint64_t *value;
        uint32_t flag;
    } limits[] = {
        {"--sandboxes", o->max_sandboxes, parse_count, &quota->sandboxes, DSEC_QUOTA_SANDBOXES},
        {"--cpus", o->max_cpus, parse_cpus, &quota->millicpus, DSEC_QUOTA_CPUS},
        {"--memory", o->max_memory, parse_size, &quota->memory_bytes, DSEC_QUOTA_MEMORY},
        {"--nodes", o->max_nodes, parse_count, &quota->nodes, DSEC_QUOTA_NODES},
    };
    int status = 0;
    for (size_t i = 0; status == 0 && i < COUNT_OF(limits); i++) {
        const char *text = limits[i].text;
        if (!text) continue;
        quota->flags |= limits[i].flag;
        if (strcmp(text, "none") == 0)
            *limits[i].value = DSEC_UNLIMITED;
        else if (strcmp(text, "0") != 0 || limits[i].flag == DSEC_QUOTA_NODES)
            status = argument_quantity(limits[i].value, call, limits[i].spelling, text, limits[i].parse, INT64_MAX);
    }
    return status;
}

static int change(const struct invocation *call) {
    bool is_new = call->verb == &project_create_verb;
    dsec_quota quota = DSEC_QUOTA_INIT;
    int status = read_quota(&quota, call);
    if (status) return status;
    if (!is_new && !quota.flags)
        return verb_misused(call, "project set needs --sandboxes, --cpus, --memory or --nodes");
    AUTO_RESULT dsec_project *project = NULL;
    dsec_error err;
    if ((is_new ? dsec_project_create : dsec_project_update)(&project, call->client, path_of(call), &quota, &err) < 0)
        return verb_failed(call, &err);
    if (call->options.json)
        print_json(project_record(project));
    else
        print_line("%s", project->path);
    return 0;
}

/* USED/LIMIT, the limit alone if the use is not known, or nothing. */
static char *usage_of(const uint64_t *used, uint64_t limit, struct quantity_text (*format)(uint64_t)) {
    if (!used) return allocate_text("%s", limit == DSEC_UNLIMITED ? "" : format(limit).text);
    return allocate_text("%s/%s", format(*used).text, limit == DSEC_UNLIMITED ? "none" : format(limit).text);
}

static void print_table(const dsec_projects *projects) {
    struct table table = {0};
    TABLE_ROW(&table, "PATH", "SANDBOXES", "CPUS", "MEMORY", "NODES", "CREATED");
    for (size_t i = 0; i < projects->count; i++) {
        const dsec_project *p = projects->items[i];
        const dsec_amount *used = p->used;
        AUTO_FREE char *sandboxes = usage_of(used ? &used->sandboxes : NULL, p->max_sandboxes, format_count),
                       *cpus = usage_of(used ? &used->millicpus : NULL, p->max_millicpus, format_cpus),
                       *memory = usage_of(used ? &used->memory_bytes : NULL, p->max_memory_bytes, format_size),
                       *nodes = usage_of(NULL, p->max_nodes, format_count);
        TABLE_ROW(&table, p->path, sandboxes, cpus, memory, nodes, format_time(p->created_unix_ms).text);
    }
    table_print(&table);
}

static int list(const struct invocation *call) {
    AUTO_RESULT dsec_projects *projects = NULL;
    dsec_error err;
    if (dsec_project_list(&projects, call->client, path_of(call), &err) < 0) return verb_failed(call, &err);
    if (call->options.json)
        PRINT_RECORDS(projects, project_record);
    else
        print_table(projects);
    return 0;
}

static int remove_each(const struct invocation *call) {
    int status = 0;
    json_auto_t *removed = json_array();
    for (const char **path = call->operands.items; *path; path++) {
        dsec_error err;
        if (dsec_project_remove(call->client, *path, &err) < 0)
            status = verb_failed(call, &err);
        else if (call->options.json)
            json_array_append_new(removed, json_of_text(*path));
        else
            print_line("%s", *path);
    }
    if (call->options.json && json_array_size(removed) > 0) print_json(json_incref(removed));
    return status;
}

static int audit(const struct invocation *call) {
    AUTO_RESULT dsec_audit *entries = NULL;
    dsec_error err;
    if (dsec_project_audit(&entries, call->client, path_of(call), &err) < 0) return verb_failed(call, &err);
    if (call->options.json) {
        PRINT_RECORDS(entries, audit_record);
        return 0;
    }
    struct table table = {0};
    TABLE_ROW(&table, "TIME", "ACTOR", "ACTION", "PROJECT", "SUBJECT", "DETAIL");
    for (size_t i = 0; i < entries->count; i++) {
        const dsec_audit_entry *e = entries->items[i];
        TABLE_ROW(&table, format_time(e->at_unix_ms).text, e->actor, e->action, e->project, e->subject, e->detail);
    }
    table_print(&table);
    return 0;
}

static const struct flag quota_flags[] = {
    {"sandboxes", 0, FLAG_TEXT, OPTION(max_sandboxes), "N", "Most sandboxes at once"},
    {"cpus", 0, FLAG_TEXT, OPTION(max_cpus), "CORES", "Most that their CPU ceilings may add up to"},
    {"memory", 0, FLAG_TEXT, OPTION(max_memory), "SIZE", "Most that their memory limits may add up to"},
    {"nodes", 0, FLAG_TEXT, OPTION(max_nodes), "N", "Most nodes that they may spread over"},
    {0},
};

const struct verb project_create_verb = {
    .name = "project create",
    .operands = "PATH",
    .summary = "Make a project, and print its path",
    .details =
        "A PATH without the first slash starts from the project that you act in. A limit is for the project and all\n"
        "beneath it together, and there is none by default.\n"
        "\n  dsec project create /rl --sandboxes 10000 --memory 4T",
    .operands_min = 1,
    .operands_max = 1,
    .flags = {quota_flags},
    .run = change,
};

const struct verb project_set_verb = {
    .name = "project set",
    .operands = "PATH",
    .summary = "Change a project's quota",
    .details = "The value `none` lifts a limit. Those that you do not give stay as they are.",
    .operands_min = 1,
    .operands_max = 1,
    .flags = {quota_flags},
    .run = change,
};

const struct verb project_ls_verb = {
    .name = "project ls",
    .operands = "[PATH]",
    .summary = "List a project and all beneath it, with their use and quotas",
    .operands_max = 1,
    .run = list,
};

const struct verb project_rm_verb = {
    .name = "project rm",
    .operands = "PATH...",
    .summary = "Remove projects, and revoke their tokens",
    .details = "Each must have no subproject, sandbox or image.",
    .operands_min = 1,
    .operands_max = ANY_NUMBER,
    .run = remove_each,
};

const struct verb project_audit_verb = {
    .name = "project audit",
    .operands = "[PATH]",
    .summary = "List the changes in a project and beneath it, oldest first",
    .operands_max = 1,
    .run = audit,
};
