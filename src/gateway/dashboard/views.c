/* Nodes, jobs and sandboxes, as the API gives them to the same token. */
#include "base/enum_word.h"
#include "base/memory.h"
#include "gateway/dashboard/private.h"
#include "gateway/json_write.h"

#include <dsec/v1/jobs.pb-c.h>
#include <dsec/v1/nodes.pb-c.h>
#include <inttypes.h>

enum { TEXT_MAX = 4096, ROW_TEXT_MAX = 256 };

static int relay(struct exchange *x, const char *method, const void *request, dsec_error *err) {
    AUTO_MESSAGE ProtobufCMessage *response = NULL;
    struct buffer json = {0};
    if (call_once(&response, x->session, method, request, err) < 0) return error_code(err);
    json_write_message(&json, response, (struct json_bounds){TEXT_MAX, SIZE_MAX});
    return dashboard_reply(x, &json);
}

int dashboard_serve_nodes(struct exchange *x, dsec_error *err) {
    return relay(x, "Nodes/List", MESSAGE(ListNodesRequest, list_nodes_request), err);
}

int dashboard_serve_jobs(struct exchange *x, dsec_error *err) {
    AUTO_MESSAGE Dsec__V1__ListJobsResponse *list = NULL;
    if (call_once(&list, x->session, "Jobs/List", MESSAGE(ListJobsRequest, list_jobs_request, .include_ended = true),
                  err) < 0)
        return error_code(err);
    struct buffer json = {0};
    buffer_append_text(&json, "{\"project\":");
    json_write_text(&json, x->session->caller.project);
    buffer_append_text(&json, ",\"list\":");
    json_write_message(&json, list, (struct json_bounds){TEXT_MAX, SIZE_MAX});
    buffer_append_text(&json, "}");
    return dashboard_reply(x, &json);
}

int dashboard_serve_sandbox(struct exchange *x, dsec_error *err) {
    return relay(x, "Sandboxes/Inspect",
                 MESSAGE(InspectRequest, inspect_request, .id = x->parameters[0], .with_usage = true), err);
}

/* An array, since a whole Sandbox would be twenty times the size. The page's `rowOf` names its items. */
static void write_row(struct buffer *out, const Dsec__V1__Sandbox *s) {
    const Dsec__V1__Ending *ending = s->ending;
    struct enum_word state = enum_word(&dsec__v1__sandbox_state__descriptor, (int)s->state), cause = {""}, blame = {""};
    if (ending) cause = enum_word(&dsec__v1__sandbox_cause__descriptor, (int)ending->cause);
    if (ending) blame = enum_word(&dsec__v1__blame__descriptor, (int)ending->blame);
    const char *texts[] = {s->id,          state.text,       s->project, s->spec->job,
                           s->spec->image, s->spec->backend, cause.text, blame.text};
    buffer_append_text(out, "[");
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        json_write_cut(out, texts[i], strlen(texts[i]), texts[i] == s->project ? PROJECT_PATH_MAX : ROW_TEXT_MAX);
        buffer_append_text(out, ",");
    }
    buffer_printf(out, "%" PRId64 ",%" PRIu64 ",%" PRIu64 "]", s->created_unix_ms, s->incident_count,
                  s->usage ? s->usage->memory_bytes : 0);
}

int dashboard_serve_sandboxes(struct exchange *x, dsec_error *err) {
    AUTO_MESSAGE Dsec__V1__ListResponse *page = NULL;
    if (call_once(&page, x->session, "Sandboxes/List",
                  MESSAGE(ListRequest, list_request, .include_ended = *exchange_argument(x, "ended"),
                          .with_usage = true, .page_token = exchange_argument(x, "page")),
                  err) < 0)
        return error_code(err);
    struct buffer json = {0};
    buffer_printf(&json, "{\"unreachable_nodes\":%zu,\"next\":", page->n_unreachable_nodes);
    json_write_text(&json, page->next_page_token);
    buffer_append_text(&json, ",\"rows\":[");
    for (size_t i = 0; i < page->n_sandboxes; i++) {
        if (i > 0) buffer_append_text(&json, ",");
        write_row(&json, page->sandboxes[i]);
    }
    buffer_append_text(&json, "]}");
    return dashboard_reply(x, &json);
}
