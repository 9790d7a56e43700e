#include "workflow/sandbox_calls.h"

#include "base/memory.h"
#include "base/text.h"

#include <stdio.h>

int call_check_created(const Dsec__V1__CreateResponse *response, dsec_error *err) {
    if (response->outcome_case == DSEC__V1__CREATE_RESPONSE__OUTCOME_SANDBOX) return 0;
    if (response->outcome_case != DSEC__V1__CREATE_RESPONSE__OUTCOME_ERROR)
        return error_set(err, -EIO, "a create ended without an outcome");
    return error_set(err, error_from_name(response->error->name), "%s", response->error->message);
}

int call_create(Dsec__V1__Sandbox **out, struct session *s, Dsec__V1__CreateRequest *request, dsec_error *err) {
    AUTO_MESSAGE Dsec__V1__CreateResponse *response = NULL;
    if (call_once(&response, s, "Sandboxes/Create", request, err) < 0 || call_check_created(response, err) < 0)
        return error_code(err);
    *out = rpc_copy_message(response->sandbox);
    return 0;
}

int call_inspect(Dsec__V1__Sandbox **out, struct session *s, const char *id, dsec_error *err) {
    return call_once(out, s, "Sandboxes/Inspect",
                     MESSAGE(InspectRequest, inspect_request, .id = (char *)id, .with_usage = true), err);
}

int call_inspect_live(Dsec__V1__Sandbox **out, struct session *s, const char *id, dsec_error *err) {
    AUTO_MESSAGE Dsec__V1__Sandbox *sandbox = NULL;
    if (call_inspect(&sandbox, s, id, err) < 0) return error_code(err);
    if (sandbox->state == DSEC__V1__SANDBOX_STATE__SANDBOX_STATE_UNREACHABLE || !sandbox->spec)
        return error_set(err, -EHOSTUNREACH, "the node of sandbox %s does not answer", sandbox->id);
    if (sandbox->ending || sandbox->state == DSEC__V1__SANDBOX_STATE__SANDBOX_STATE_STOPPING)
        return error_set(err, -ESHUTDOWN, "sandbox %s has ended%s%s", sandbox->id,
                         sandbox->ending && *sandbox->ending->detail ? ": " : "",
                         sandbox->ending ? sandbox->ending->detail : "");
    *out = sandbox;
    sandbox = NULL;
    return 0;
}

struct map_entry {
    ProtobufCMessage base;
    char *key, *value;
};

/* Every map of strings has entries of one layout. */
static void *map_of(struct pool *pool, const ProtobufCMessageDescriptor *type, struct strings assignments) {
    struct map_entry **map = pool_array(pool, assignments.count, sizeof *map);
    for (size_t i = 0; i < assignments.count; i++) {
        char *value = pool_text(pool, "%s", assignments.items[i]), *key = strsep(&value, "=");
        map[i] = pool_array(pool, 1, sizeof **map);
        *map[i] = (struct map_entry){PROTOBUF_C_MESSAGE_INIT(type), key, value};
    }
    return map;
}

void spec_set_labels(Dsec__V1__SandboxSpec *spec, struct pool *pool, struct strings labels) {
    spec->labels = map_of(pool, &dsec__v1__sandbox_spec__labels_entry__descriptor, labels);
    spec->n_labels = labels.count;
}

struct strings spec_labels(struct pool *pool, const Dsec__V1__SandboxSpec *spec) {
    struct strings labels = {0};
    for (size_t i = 0; i < spec->n_labels; i++)
        strings_add(&labels, pool, pool_text(pool, "%s=%s", spec->labels[i]->key, spec->labels[i]->value));
    return labels;
}

int call_list(struct session *s, struct strings labels,
              int (*visit)(void *context, const Dsec__V1__Sandbox *sandbox, dsec_error *err), void *context,
              dsec_error *err) {
    Dsec__V1__ListRequest *request =
        MESSAGE(ListRequest, list_request, .n_labels = labels.count,
                .labels = map_of(&s->pool, &dsec__v1__list_request__labels_entry__descriptor, labels));
    do {
        AUTO_MESSAGE Dsec__V1__ListResponse *page = NULL;
        if (call_once(&page, s, "Sandboxes/List", request, err) < 0) return error_code(err);
        if (page->n_unreachable_nodes)
            return error_set(err, -EHOSTUNREACH, "node %s does not answer", page->unreachable_nodes[0]);
        for (size_t i = 0; i < page->n_sandboxes; i++) {
            const Dsec__V1__Sandbox *sandbox = page->sandboxes[i];
            bool is_live = sandbox->spec && sandbox->state != DSEC__V1__SANDBOX_STATE__SANDBOX_STATE_STOPPING;
            if (is_live && visit(context, sandbox, err) < 0) return error_code(err);
        }
        request->page_token = pool_text(&s->pool, "%s", page->next_page_token);
    } while (*request->page_token);
    return 0;
}

int call_kill(struct session *s, const char *id, dsec_error *err) {
    AUTO_MESSAGE Dsec__V1__KillResponse *killed = NULL;
    if (call_once(&killed, s, "Sandboxes/Kill", MESSAGE(KillRequest, kill_request, .n_ids = 1, .ids = (char **)&id),
                  err) < 0)
        return error_code(err);
    if (killed->n_unreachable_ids) return error_set(err, -EHOSTUNREACH, "the node of sandbox %s does not answer", id);
    return killed->n_ids ? 0 : error_set(err, -ESRCH, "there is no sandbox %.100s", id);
}

void call_discard(struct session *s, const char *id) {
    session_shield(s);
    if (id) call_kill(s, id, &(dsec_error){0});
    session_unshield(s);
}

void call_open_exec(struct call *call, struct session *s, Dsec__V1__ExecStart *start) {
    call_open(
        call, s, "Execs/Exec",
        MESSAGE(ExecRequest, exec_request, .request_case = DSEC__V1__EXEC_REQUEST__REQUEST_START, .start = start));
}

void call_open_attach(struct call *call, struct session *s, Dsec__V1__ExecAttach *attach) {
    call_open(
        call, s, "Execs/Exec",
        MESSAGE(ExecRequest, exec_request, .request_case = DSEC__V1__EXEC_REQUEST__REQUEST_ATTACH, .attach = attach));
}

void command_outcome_note(struct command_outcome *outcome, const Dsec__V1__ExecResponse *response) {
    static const char *const endings[] = {[DSEC__V1__EXEC_CAUSE__EXEC_CAUSE_SIGNALED] = "was killed by a signal",
                                          [DSEC__V1__EXEC_CAUSE__EXEC_CAUSE_TIMEOUT] = "ran out of time",
                                          [DSEC__V1__EXEC_CAUSE__EXEC_CAUSE_OUT_OF_MEMORY] = "ran out of memory",
                                          [DSEC__V1__EXEC_CAUSE__EXEC_CAUSE_CANCELLED] = "was cancelled",
                                          [DSEC__V1__EXEC_CAUSE__EXEC_CAUSE_NOT_STARTED] = "could not start",
                                          [DSEC__V1__EXEC_CAUSE__EXEC_CAUSE_SANDBOX_ENDED] = "ended with its sandbox"};
    const Dsec__V1__ExecResult *result = response->result;
    if (response->started) *outcome = (struct command_outcome){response->started->exec_id, response->started->pid};
    if (!result) return;
    *outcome = (struct command_outcome){outcome->exec_id,  outcome->pid,        result->cause,    result->blame,
                                        result->exit_code, (int)result->signal, result->truncated};
    const char *ending = (size_t)result->cause < COUNT_OF(endings) ? endings[result->cause] : NULL;
    snprintf(outcome->detail, sizeof outcome->detail, "the command %s, with status %d%s%.160s",
             ending ? ending : "exited", result->exit_code, *result->detail ? ": " : "", result->detail);
    text_scrub(outcome->detail);
}

int command_outcome_check(const struct command_outcome *outcome, dsec_error *err) {
    if (outcome->blame == DSEC__V1__BLAME__BLAME_PLATFORM)
        return error_set(err, -EIO, "the platform is to blame: %s", outcome->detail);
    return outcome->exit_code == 0 ? 0 : error_set(err, -ENOEXEC, "%s", outcome->detail);
}

int call_run(struct command_outcome *out, struct session *s, Dsec__V1__ExecStart *start, output_sink *sink,
             void *context, dsec_error *err) {
    AUTO_CALL struct call call = {0};
    call_open_exec(&call, s, start);
    *out = (struct command_outcome){0};
    int code;
    for (const Dsec__V1__ExecResponse *response; (code = call_receive(&response, &call, err)) > 0;) {
        command_outcome_note(out, response);
        if (response->output && sink && sink(context, response->output, err) < 0) return error_code(err);
    }
    if (code < 0 || out->cause || (start->detach && out->exec_id)) return code;
    return error_set(err, -EIO, "the command's stream ended without a result");
}

enum { QUOTE_SIZE = 200 };

static int quote(void *text, const Dsec__V1__ExecOutput *output, dsec_error *err) {
    (void)err;
    size_t length = strlen(text);
    snprintf((char *)text + length, QUOTE_SIZE - length, "%.*s", (int)output->data.len, (char *)output->data.data);
    return 0;
}

int call_run_tool(struct session *s, const char *id, struct strings argv, dsec_error *err) {
    struct command_outcome outcome;
    char said[QUOTE_SIZE] = "";
    if (call_run(&outcome, s,
                 MESSAGE(ExecStart, exec_start, .sandbox_id = (char *)id, .argv = call_bytes_list(&s->pool, argv),
                         .n_argv = argv.count, .user = "root", .cwd = "/", .merge_output = true, .collect = true),
                 quote, said, err) < 0)
        return error_code(err);
    said[strcspn(said, "\n")] = '\0';
    return command_outcome_check(&outcome, err) < 0 ? error_wrap(err, "%s", *said ? said : argv.items[0]) : 0;
}

int call_signal(struct session *s, const char *id, uint64_t exec_id, int signal, dsec_error *err) {
    return call_once(NULL, s, "Execs/Signal",
                     MESSAGE(SignalRequest, signal_request, .sandbox_id = (char *)id, .exec_id = exec_id,
                             .signal = (uint32_t)signal),
                     err);
}

int call_list_execs(Dsec__V1__ListExecsResponse **out, struct session *s, const char *id, dsec_error *err) {
    return call_once(out, s, "Execs/List", MESSAGE(ListExecsRequest, list_execs_request, .sandbox_id = (char *)id),
                     err);
}
