#pragma once

#include "base/memory.h"
#include "gateway/e2b/e2b.h"
#include "gateway/fields.h"
#include "workflow/file_calls.h"
#include "workflow/sandbox_calls.h"

/* The SDKs use only the features that this version had, and all of those work. */
#define ENVD_VERSION "0.5.7"
enum { ENVD_PORT = 49983, RECENT_TOKENS_MAX = 1024 };

/* An image's labels, for what belongs to a template. */
#define LABEL_CPUS "e2b.cpus"
#define LABEL_MEMORY "e2b.memory-mb"
#define LABEL_START "e2b.start"
#define LABEL_READY "e2b.ready"
#define LABEL_SNAPSHOT "e2b.snapshot-of"

struct e2b {
    uint8_t keys[2][32];
    char *recent_tokens[RECENT_TOKENS_MAX]; /* a signed URL does not say which it was made with */
    size_t recent_count;
    struct watcher *watchers;
    struct template_build *builds;
};

/* access.c. A ticket is the caller's key, sealed together with what it may be used for. */
enum ticket_kind { TICKET_ACCESS = 'a', TICKET_TRAFFIC = 't', TICKET_UPLOAD = 'u' };

char *ticket_make(struct exchange *x, enum ticket_kind kind, const char *subject);
/* Identifies the caller, and gives the subject. */
int ticket_use(char **subject, struct exchange *x, enum ticket_kind kind, const char *ticket, dsec_error *err);
/* By the API key; and for one sandbox, by its access token or by a signed URL. */
serve_fn identify_by_key, identify_for_sandbox;
/* From "Authorization: Basic"; "" for the sandbox's own. */
char *requested_user(struct exchange *x);

/* routes.c */
void control_refuse(struct exchange *x, const dsec_error *failure);
json_t *control_error(const dsec_error *failure);
void envd_refuse(struct exchange *x, const dsec_error *failure);
/* The SDKs know a sandbox that has gone by these words. */
const char *envd_message(struct exchange *x, const dsec_error *failure);

/* connect.c: the Connect protocol, with JSON. */
void connect_refuse(struct exchange *x, const dsec_error *failure);
void connect_refuse_stream(struct exchange *x, const dsec_error *failure);
/* Returns 1 with the request's next message in x->json, or 0 at its end. `pending` starts empty. */
int connect_read(struct buffer *pending, struct exchange *x, dsec_error *err);
/* For a request that has one. */
int connect_read_only(struct exchange *x, dsec_error *err);
int connect_send(struct exchange *x, json_t *take_message, dsec_error *err);
int connect_end(struct exchange *x, dsec_error *err);
/* In milliseconds; 0 for none. */
uint64_t connect_timeout(const struct exchange *x);
/* As call_receive, but sends `keepalive` while there is nothing, and fails with -ETIME at the deadline. */
int connect_receive(void *out, struct exchange *x, struct call *call, const char *keepalive, uint64_t deadline_ms,
                    dsec_error *err);

/* sandboxes.c */
serve_fn serve_create, serve_kill, serve_timeout, serve_pause, serve_connect, serve_fork, serve_network;
/* descriptions.c */
json_t *describe_sandbox(const Dsec__V1__Sandbox *sandbox);
serve_fn serve_info, serve_list, serve_metrics, serve_health;
/* network.c */
int network_read(Dsec__V1__NetworkRules **out, struct fields f, bool has_internet);
void network_describe(json_t *info, const Dsec__V1__NetworkRules *rules);
/* processes.c */
serve_fn serve_start, serve_follow, serve_processes, serve_input, serve_input_stream, serve_close_input, serve_resize,
    serve_signal;
/* entries.c */
/* Absolute, and where envd would take it to be. */
int resolve_path(char **out, struct exchange *x, const char *path, const char *user, dsec_error *err);
serve_fn serve_stat, serve_list_directory, serve_make_directory, serve_move, serve_remove;
/* contents.c */
serve_fn serve_read, serve_write;
/* watches.c */
serve_fn serve_watch, serve_create_watcher, serve_watcher_events, serve_remove_watcher;
/* ports.c */
bool port_is_asked_for(const struct http_request *request);
serve_fn serve_port;
/* templates.c */
/* Starts what a template's sandboxes run, if anything, and waits until it is ready. */
int template_start(struct session *s, const char *id, struct strings labels, dsec_error *err);
char *template_with_tag(struct pool *pool, const char *name, const char *tag);
int template_read_tags(struct strings *out, struct fields f);
/* The last 32 hexadecimal digits, in the form of a UUID. */
char *template_build_id(struct pool *pool, const char *digits);
serve_fn serve_alias, serve_delete_template, serve_snapshot, serve_snapshots, serve_assign_tags, serve_remove_tags;
/* builds.c */
serve_fn serve_request_build, serve_file_link, serve_file_upload, serve_start_build, serve_build_status;
void builds_free(struct e2b *e2b);
