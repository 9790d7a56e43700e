/* One sandbox: what is known about it, and its record. */
#include "base/clock.h"
#include "base/enum_word.h"
#include "base/fd.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/text.h"
#include "node/network.h"
#include "node/result.h"

#include <assert.h>
#include <utlist.h>

enum { REQUESTS_MAX = 256 };

const struct machine_ops *sandbox_machine_ops(const struct sandbox *s) {
    return s->backend ? s->backend->ops->machine : NULL;
}

static struct sandbox *make(struct node *node, const char *id, const char *project, Dsec__V1__SandboxSpec *take_spec) {
    struct sandbox *s = must_new(struct sandbox);
    *s = (struct sandbox){.node = node,
                          .references = 1,
                          .state = SANDBOX_QUEUED,
                          .project = must_strdup(project),
                          .spec = take_spec,
                          .created_unix_ms = clock_unix_ms(),
                          .agent_protocol = PROTOCOL_VERSION,
                          .start_times = DSEC__V1__START_TIMES__INIT,
                          .phase_since_ns = clock_monotonic_ns(),
                          .ending = DSEC__V1__ENDING__INIT,
                          .backend = node_backend_named(node, take_spec->backend)};
    text_copy(s->id, sizeof s->id, id);
    s->instance = (struct instance){.id = s->id,
                                    .limits = {take_spec->memory_bytes, take_spec->millicpus, take_spec->max_processes,
                                               take_spec->qos == DSEC__V1__QOS__QOS_LATENCY},
                                    .allowances = {take_spec->disk_bytes, take_spec->max_inodes,
                                                   take_spec->max_stored_output_bytes, take_spec->max_open_files,
                                                   take_spec->max_terminals},
                                    .protected_paths = take_spec->protected_paths,
                                    .protected_count = take_spec->n_protected_paths,
                                    .link_fd = -1,
                                    .api_fd = -1,
                                    .watch_fd = -1};
    if (sandbox_machine_ops(s)) s->instance.wishes = wishes_of(take_spec, sandbox_machine_ops(s));
    uv_timer_init(node->loop, &s->timer);
    uv_unref((uv_handle_t *)&s->timer);
    s->timer.data = s;
    return s;
}

struct sandbox *sandbox_new(struct node *node, const char *id, uint64_t serial, const char *project,
                            Dsec__V1__SandboxSpec *take_spec) {
    struct sandbox *s = make(node, id, project, take_spec);
    s->serial = serial;
    job_route_prepare(s);
    HASH_ADD_STR(node->sandboxes, id, s);
    node->live_count++;
    node->unready_count++;
    return s;
}

void sandbox_name_devices(struct sandbox *s, const char *names) {
    if (!*names) return;
    s->device_names = must_strdup(names);
    s->device_list = must_split(&s->device_count, names);
}

void sandbox_release_devices(struct sandbox *s) {
    devices_release(s->node->options.devices, s->grant);
    s->grant = NULL;
}

void sandbox_new_id(char out[SANDBOX_ID_DIGITS + 1], const struct node *node) {
    memcpy(out, node->options.host->node_id, NODE_ID_DIGITS);
    random_hex(out + NODE_ID_DIGITS, SANDBOX_ID_DIGITS - NODE_ID_DIGITS);
}

struct sandbox *sandbox_new_hidden(struct node *node, enum sandbox_kind kind, const char *project,
                                   Dsec__V1__SandboxSpec *take_spec) {
    char id[SANDBOX_ID_DIGITS + 1];
    sandbox_new_id(id, node);
    struct sandbox *s = make(node, id, project, take_spec);
    s->kind = kind;
    HASH_ADD_STR(node->workers, id, s);
    return s;
}

void sandbox_ref(struct sandbox *s) {
    s->references++;
}

static void on_closed(uv_handle_t *timer) {
    struct sandbox *s = timer->data;
    if (s->ending.cause) free(s->ending.detail);
    free(s->ending.main_result);
    free(s->ending.main_output.data);
    free(s->start_failure);
    free(s->project);
    free(s->device_names);
    free(s->device_list);
    spec_unref(s->spec);
    spec_unref(s->changed_spec);
    incident_table_fini(&s->incidents);
    incident_table_fini(&s->agent_totals);
    fd_close(&s->instance.link_fd);
    fd_close(&s->instance.api_fd);
    free(s);
}

void sandbox_unref(struct sandbox *s) {
    if (s && --s->references == 0) uv_close((uv_handle_t *)&s->timer, on_closed);
}

void sandbox_take_image_command(struct sandbox *s) {
    const struct image_config *image = &s->stack->config;
    image_command_init(&s->image_command, s->spec->ignore_entrypoint ? (struct oci_words){0} : image->entrypoint,
                       image->cmd);
}

void sandbox_release_images(struct sandbox *s) {
    if (s->stack) images_release(s->node->options.host->images, s->stack);
    s->stack = NULL;
    arrival_release_images(s);
    origin_unref(s->origin);
    s->origin = NULL;
    image_command_fini(&s->image_command);
    buffer_fini(&s->main_request);
    buffer_fini(&s->forking);
}

bool sandbox_apply(struct sandbox *s, enum sandbox_event event) {
    enum sandbox_state was = s->state;
    s->state = lifecycle_next(was, event);
    assert(s->state != SANDBOX_REFUSED);
    assert(s->state < SANDBOX_STOPPING || s->ending.cause);
    if (s->kind != KIND_SANDBOX) return s->state != was;
    if (was < SANDBOX_RUNNING && s->state >= SANDBOX_RUNNING) s->node->unready_count--;
    if (s->state == SANDBOX_ENDED && was != SANDBOX_ENDED) s->node->live_count--;
    return s->state != was;
}

const char *sandbox_id(const struct sandbox *s) {
    return s->id;
}

uint64_t sandbox_serial(const struct sandbox *s) {
    return s->serial;
}

const char *sandbox_project(const struct sandbox *s) {
    return s->project;
}

enum sandbox_state sandbox_state(const struct sandbox *s) {
    return s->state;
}

struct sandbox *sandbox_next(const struct sandbox *s) {
    return s->hh.next;
}

void sandbox_describe(Dsec__V1__Sandbox *out, const struct sandbox *s) {
    *out = (Dsec__V1__Sandbox)DSEC__V1__SANDBOX__INIT;
    out->id = (char *)s->id;
    out->node = (char *)s->node->options.host->node_id;
    out->state = (Dsec__V1__SandboxState)s->state;
    if (sandbox_is_paused(s)) {
        out->state = DSEC__V1__SANDBOX_STATE__SANDBOX_STATE_PAUSED;
        out->pause_cause = (Dsec__V1__PauseCause)(s->pause_cause ? s->pause_cause : PAUSE_ASKED);
    }
    out->spec = s->changed_spec ? s->changed_spec : s->spec;
    out->address = (char *)s->address;
    out->ports = s->network ? s->network->shown : NULL;
    out->n_ports = s->network ? s->network->shown_count : 0;
    out->incident_count = incident_table_sum(&s->incidents);
    out->project = s->project;
    out->restored_from = (char *)s->restored_from;
    out->devices = s->device_list;
    out->n_devices = s->device_count;
    out->created_unix_ms = s->created_unix_ms;
    out->expires_unix_ms = lifetime_end_unix_ms(s);
    if (s->state == SANDBOX_ENDED) out->ending = (Dsec__V1__Ending *)&s->ending;
}

bool sandbox_was_changed(const struct sandbox *s) {
    return s->changed_spec != NULL;
}

const Dsec__V1__Ending *sandbox_ending(const struct sandbox *s) {
    return s->ending.cause ? &s->ending : NULL;
}

int sandbox_ended_error(const struct sandbox *s, dsec_error *err) {
    struct enum_word cause = enum_word(&dsec__v1__sandbox_cause__descriptor, (int)s->ending.cause);
    const char *detail = s->ending.detail;
    return error_set(err, -ESHUTDOWN, "sandbox %s has ended: %s%s%s", s->id, cause.text, *detail ? ": " : "", detail);
}

void sandbox_set_ending(struct sandbox *s, const Dsec__V1__Ending *ending) {
    if (s->ending.cause) return;
    s->ending.cause = ending->cause;
    s->ending.blame = ending->blame;
    s->ending.main_result = result_copy(ending->main_result);
    s->ending.at_unix_ms = ending->at_unix_ms ? ending->at_unix_ms : clock_unix_ms();
    s->ending.detail = must_strdup(ending->detail);
    text_scrub(s->ending.detail);
    s->ending.main_output.data = must_copy(ending->main_output.data, ending->main_output.len);
    s->ending.main_output.len = ending->main_output.len;
}

void sandbox_set_cause(struct sandbox *s, Dsec__V1__SandboxCause cause, Dsec__V1__Blame blame, const char *detail) {
    Dsec__V1__Ending ending = DSEC__V1__ENDING__INIT;
    ending.cause = cause;
    ending.blame = blame;
    ending.detail = (char *)detail;
    sandbox_set_ending(s, &ending);
}

static void record_images(Dsec__Internal__Record *record, char *paged[STACK_LAYERS_MAX], const struct sandbox *s) {
    record->paged_layers = paged;
    record->n_paged_layers = s->stack ? s->stack->paged_count : 0;
    for (size_t i = 0; i < record->n_paged_layers; i++) paged[i] = s->stack->paged[i].hex;
    bool has_own_note = s->machine && sandbox_machine_ops(s)->publish;
    if (s->stack && s->stack->note && !has_own_note) record->stack_note = s->stack->note;
    record->entrypoint = s->image_command.entrypoint.items;
    record->n_entrypoint = s->image_command.entrypoint.count;
    record->cmd = s->image_command.cmd.items;
    record->n_cmd = s->image_command.cmd.count;
}

void sandbox_record(struct sandbox *s, records_done done, void *context) {
    if (s->state == SANDBOX_STARTING) s->started_unix_ms = clock_unix_ms() - s->age_ms;
    Dsec__V1__Sandbox view;
    sandbox_describe_fully(&view, s);
    incidents_on_recorded(s);
    /* As it will be by the time anyone reads this. */
    bool ending = s->state >= SANDBOX_STOPPING;
    view.state = (Dsec__V1__SandboxState)(ending ? SANDBOX_ENDED : SANDBOX_RUNNING);
    view.ending = ending ? &s->ending : NULL;
    view.pause_cause = (Dsec__V1__PauseCause)(ending ? PAUSE_NONE : s->pause_cause);
    if (ending) view.n_ports = 0;
    if (!ending) view.expires_unix_ms = s->expires_unix_ms;
    Dsec__Internal__Record record = DSEC__INTERNAL__RECORD__INIT;
    record.sandbox = &view;
    record.serial = s->serial;
    record.backend_handle = ending ? 0 : s->instance.handle;
    record.started_unix_ms = s->started_unix_ms;
    record.standing_unix_ms = ending ? 0 : s->standing_unix_ms;
    record.agent_protocol = s->agent_protocol;
    record.boot_id = s->node->boot_id;
    if (s->key) {
        record.key = (char *)s->key->text;
        record.request_digest = (ProtobufCBinaryData){SPEC_DIGEST_SIZE, s->key->digest};
        record.index = s->key_index;
        record.count = s->key->count;
    }
    char *paged[STACK_LAYERS_MAX];
    if (!ending) record_images(&record, paged, s);
    if (!ending) record.devices = device_grant_items(&record.n_devices, s->grant);
    if (!ending) record.worker_secret = s->worker_secret;
    record.agent_totals = s->agent_totals.items;
    record.n_agent_totals = ending ? 0 : s->agent_totals.count;
    struct network_record_space network;
    if (!ending) record.network = network_record(&network, s);
    if (s->machine && !ending)
        machine_record(s, record, done, context);
    else
        records_put(s->node->records, &record, done, context);
}

void sandbox_watch(struct sandbox_watcher *watcher, struct sandbox *s, void (*on_change)(struct sandbox_watcher *),
                   void *owner) {
    *watcher = (struct sandbox_watcher){.sandbox = s, .on_change = on_change, .owner = owner};
    DL_APPEND(s->watchers, watcher);
    sandbox_ref(s);
}

void sandbox_unwatch(struct sandbox_watcher *watcher) {
    if (!watcher->sandbox) return;
    DL_DELETE(watcher->sandbox->watchers, watcher);
    sandbox_unref(watcher->sandbox);
    watcher->sandbox = NULL;
}

/* A callback may remove its own watcher, but no other of this sandbox. */
void sandbox_notify(struct sandbox *s) {
    struct sandbox_watcher *watcher, *next;
    DL_FOREACH_SAFE (s->watchers, watcher, next) watcher->on_change(watcher);
}

int sandbox_require_running(const struct sandbox *s, dsec_error *err) {
    if (s->ending.cause) return sandbox_ended_error(s, err);
    return s->state == SANDBOX_RUNNING ? 0 : error_set(err, -EAGAIN, "sandbox %s has not started yet", s->id);
}

int sandbox_check_request(const struct sandbox *s, bool is_able, dsec_error *err) {
    if (!is_able)
        return error_set(err, -ENOTSUP, "sandbox %s has the backend \"%s\", which cannot do that", s->id,
                         s->spec->backend);
    return sandbox_require_running(s, err) < 0 ? error_code(err) : node_check_not_stopping(s->node, err);
}

int sandbox_check_queue(const struct sandbox *s, size_t waiting, dsec_error *err) {
    if (waiting < REQUESTS_MAX) return 0;
    return error_set(err, -EAGAIN, "sandbox %s already has %d requests waiting, which is the limit", s->id,
                     REQUESTS_MAX);
}

int sandbox_append_through_entrypoint(struct buffer *tail, const struct sandbox *s, struct words argv, struct words env,
                                      dsec_error *err) {
    if (s->ending.cause || s->state != SANDBOX_RUNNING) return 0;
    return image_command_append(tail, &s->image_command, argv, env, err);
}
