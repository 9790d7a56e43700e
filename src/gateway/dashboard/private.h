#pragma once

#include "gateway/dashboard/dashboard.h"
#include "workflow/call.h"

/* message_json.c. Enumerations are words and bytes are text. Each text is cut at `text_max` bytes and each list at
 * `items_max`, with a mark. */
struct json_bounds {
    size_t text_max, items_max;
};

void json_write_message(struct buffer *out, const void *message, struct json_bounds bounds);
void json_write_cut(struct buffer *out, const void *data, size_t size, size_t text_max);

/* routes.c */
int dashboard_reply(struct exchange *x, struct buffer *take_json);

/* views.c and journal.c */
int dashboard_serve_nodes(struct exchange *x, dsec_error *err);
int dashboard_serve_jobs(struct exchange *x, dsec_error *err);
int dashboard_serve_sandboxes(struct exchange *x, dsec_error *err);
int dashboard_serve_sandbox(struct exchange *x, dsec_error *err);
int dashboard_serve_journal(struct exchange *x, dsec_error *err);
