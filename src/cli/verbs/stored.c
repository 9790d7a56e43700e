/* store, restore, and the verbs of `stored`. */
#include "base/memory.h"
#include "cli/common_flags.h"
#include "cli/job_selection.h"
#include "cli/output.h"
#include "cli/records.h"
#include "cli/table.h"
#include "cli/verb.h"

static json_t *stored_record(const dsec_stored *s) {
    json_t *record = json_pack("{s:o, s:o, s:o, s:o, s:o, s:I, s:I, s:I, s:o}", "id", json_of_text(s->id), "project",
                               json_of_text(s->project), "image", json_of_text(s->image), "backend",
                               json_of_text(s->backend), "labels", labels_record(s->labels), "stored_unix_ms",
                               (json_int_t)s->stored_unix_ms, "expires_unix_ms", (json_int_t)s->expires_unix_ms,
                               "ttl_left_ms", (json_int_t)s->ttl_left_ms, "restored_as", json_of_text(s->restored_as));
    json_object_set_new(record, "job", json_of_text(s->job));
    if (*s->latest_id) json_object_set_new(record, "latest_id", json_of_text(s->latest_id));
    return record;
}

/* One that fails spares no other. */
static int for_each(const struct invocation *call,
                    int (*act)(dsec_stored **out, const struct invocation *call, const char *id, dsec_error *err),
                    bool prints_new_id) {
    int status = 0;
    json_auto_t *records = json_array();
    for (const char **id = call->operands.items; *id; id++) {
        AUTO_RESULT dsec_stored *stored = NULL;
        dsec_error err;
        if (act(&stored, call, *id, &err) < 0)
            status = verb_failed(call, &err);
        else if (call->options.json)
            json_array_append_new(records, stored ? stored_record(stored) : json_of_text(*id));
        else
            puts(prints_new_id ? stored->restored_as : *id);
        fflush(stdout);
    }
    if (call->options.json) print_json(json_incref(records));
    return status;
}

static int store_one(dsec_stored **out, const struct invocation *call, const char *id, dsec_error *err) {
    dsec_store_opts opts = DSEC_STORE_OPTS_INIT;
    opts.keep_ms = call->options.keep_ms;
    return dsec_sandbox_store(out, call->client, id, &opts, err);
}

static int store(const struct invocation *call) {
    return for_each(call, store_one, false);
}

static const struct flag store_flags[] = {
    {"keep", 0, FLAG_QUANTITY, OPTION(keep_ms), "TIME", "How long the store keeps it (default 7d; at most 30d)",
     parse_duration, INT64_MAX},
    {0},
};

const struct verb store_verb = {
    .name = "store",
    .operands = "ID...",
    .summary = "Stop sandboxes to the store, and print their ids",
    .details = "A container keeps its files, and a virtual machine its memory too. One that cannot be stored goes on.",
    .operands_min = 1,
    .operands_max = ANY_NUMBER,
    .flags = {store_flags},
    .run = store,
};

static int restore_one(dsec_stored **out, const struct invocation *call, const char *id, dsec_error *err) {
    dsec_restore_opts opts = DSEC_RESTORE_OPTS_INIT;
    opts.queue_ms = call->options.queue_ms;
    return dsec_sandbox_restore(out, call->client, id, &opts, err);
}

static int restore(const struct invocation *call) {
    return for_each(call, restore_one, true);
}

static const struct flag restore_flags[] = {
    {"queue", 0, FLAG_QUANTITY, OPTION(queue_ms), "TIME", "How long to wait for room in a full cluster (default 1m)",
     parse_duration, INT64_MAX},
    {0},
};

const struct verb restore_verb = {
    .name = "restore",
    .operands = "ID...",
    .summary = "Bring stored sandboxes back on any node, and print their new ids",
    .details = "A repeat prints the same id, and makes no second sandbox.",
    .operands_min = 1,
    .operands_max = ANY_NUMBER,
    .flags = {restore_flags},
    .run = restore,
};

static int remove_one(dsec_stored **out, const struct invocation *call, const char *id, dsec_error *err) {
    (void)out;
    return dsec_stored_remove(call->client, id, err);
}

static int remove_all(const struct invocation *call) {
    return for_each(call, remove_one, false);
}

const struct verb stored_rm_verb = {
    .name = "stored rm",
    .operands = "ID...",
    .summary = "Remove stored sandboxes, and print their ids",
    .details = "`dsec image gc` frees their space.",
    .operands_min = 1,
    .operands_max = ANY_NUMBER,
    .run = remove_all,
};

static void print_table(const dsec_stored *const *items, size_t count) {
    struct table table = {0};
    TABLE_ROW(&table, "ID", "IMAGE", "BACKEND", "LEFT", "EXPIRES", "NOW", "PROJECT", "LABELS");
    for (size_t i = 0; i < count; i++) {
        const dsec_stored *s = items[i];
        AUTO_FREE char *labels = join(s->labels, ",");
        TABLE_ROW(&table, s->id, s->image, s->backend, format_duration(s->ttl_left_ms).text,
                  format_time(s->expires_unix_ms).text, *s->latest_id ? s->latest_id : s->restored_as, s->project,
                  labels);
    }
    table_print(&table);
}

static int inspect(const struct invocation *call) {
    AUTO_RESULT dsec_stored *stored = NULL;
    dsec_error err;
    if (dsec_stored_inspect(&stored, call->client, call->operands.items[0], &err) < 0) return verb_failed(call, &err);
    if (call->options.json)
        print_json(stored_record(stored));
    else
        print_table((const dsec_stored *[]){stored}, 1);
    return 0;
}

const struct verb stored_inspect_verb = {
    .name = "stored inspect",
    .operands = "ID",
    .summary = "Describe a stored sandbox, and say which id it has now",
    .operands_min = 1,
    .operands_max = 1,
    .run = inspect,
};

static int list(const struct invocation *call) {
    const struct options *o = &call->options;
    if (o->quiet && o->json) return verb_misused(call, "give --quiet or --json, not both");
    dsec_stored_list_opts opts = DSEC_STORED_LIST_OPTS_INIT;
    opts.flags = o->all ? DSEC_STORED_RESTORED : 0;
    opts.labels = o->labels.items;
    AUTO_FREE char *job = job_name_of(o->job ? o->job : "");
    opts.job = job;
    AUTO_RESULT dsec_stored_sandboxes *found = NULL;
    dsec_error err;
    if (dsec_stored_list(&found, call->client, &opts, &err) < 0) return verb_failed(call, &err);
    if (o->quiet)
        for (size_t i = 0; i < found->count; i++) puts(found->items[i]->id);
    else if (o->json)
        PRINT_RECORDS(found, stored_record);
    else
        print_table(found->items, found->count);
    return 0;
}

static const struct flag list_flags[] = {
    {"all", 'a', FLAG_SWITCH, OPTION(all), NULL, "Include those that have been brought back"},
    {"quiet", 'q', FLAG_SWITCH, OPTION(quiet), NULL, "Print only ids"},
    {0},
};

const struct verb stored_ls_verb = {
    .name = "stored ls",
    .operands = "",
    .summary = "List the sandboxes in the store",
    .flags = {list_flags, selection_flags},
    .run = list,
};
