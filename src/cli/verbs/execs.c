#include "cli/allocate.h"
#include "cli/output.h"
#include "cli/records.h"
#include "cli/table.h"
#include "cli/verb.h"

#include <inttypes.h>

static void print_records(const dsec_execs *execs) {
    json_t *records = json_array();
    for (size_t i = 0; i < execs->count; i++) {
        const dsec_exec *exec = execs->items[i];
        json_t *record = exec_record(exec);
        json_object_set_new(record, "running", json_boolean(exec->cause == DSEC_EXEC_NOT_ENDED));
        json_object_set_new(record, "shell", json_of_text(exec->shell));
        json_object_set_new(record, "command", json_of_text(exec->command));
        json_array_append_new(records, record);
    }
    print_json(records);
}

static void print_table(const dsec_execs *execs) {
    struct table table = {0};
    TABLE_ROW(&table, "EXEC", "PID", "STATE", "STATUS", "SHELL", "COMMAND");
    for (size_t i = 0; i < execs->count; i++) {
        const dsec_exec *exec = execs->items[i];
        bool has_ended = exec->cause != DSEC_EXEC_NOT_ENDED;
        AUTO_FREE char *id = allocate_text("%" PRIu64, exec->id), *pid = allocate_text("%" PRIu32, exec->pid),
                       *status = allocate_text("%d", exec_status(exec));
        TABLE_ROW(&table, id, pid, has_ended ? dsec_exec_cause_name(exec->cause) : "running", has_ended ? status : "",
                  exec->shell, exec->command);
    }
    table_print(&table);
}

static int run(const struct invocation *call) {
    AUTO_RESULT dsec_execs *execs = NULL;
    dsec_error err;
    if (dsec_exec_list(&execs, call->client, call->operands.items[0], &err) < 0) return verb_failed(call, &err);
    (call->options.json ? print_records : print_table)(execs);
    return 0;
}

const struct verb execs_verb = {
    .name = "execs",
    .operands = "ID",
    .summary = "List a sandbox's running and recent commands",
    .operands_min = 1,
    .operands_max = 1,
    .run = run,
};
