/* Start-up: from the records and whatever is still running, back to a table of sandboxes. */
#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"
#include "image/volumes.h"
#include "node/network.h"

#include <inttypes.h>

enum { AGENT_PATIENCE_MS = 5000, GUEST_PATIENCE_MS = 60000 };

struct recovery {
    struct node *node;
    dsec_error failure;
};

static void end_unseen(struct sandbox *s, Dsec__V1__SandboxCause cause, const char *detail) {
    sandbox_set_cause(s, cause, DSEC__V1__BLAME__BLAME_PLATFORM, detail);
}

static int adopt_images(struct sandbox *s, const Dsec__Internal__Record *record, dsec_error *err) {
    image_command_init(&s->image_command, (struct oci_words){record->entrypoint, record->n_entrypoint},
                       (struct oci_words){record->cmd, record->n_cmd});
    struct digest paged[STACK_LAYERS_MAX];
    size_t count = record->n_paged_layers;
    for (size_t i = 0; i < count; i++)
        if (i == COUNT_OF(paged) || !digest_parse_hex(&paged[i], record->paged_layers[i]))
            return error_set(err, -EBADMSG, "its record is damaged; `dsecd --purge` starts afresh");
    struct images *images = s->node->options.host->images;
    const char *note =
        record->machine && *record->machine->stack_note ? record->machine->stack_note : record->stack_note;
    if (count == 0 && !record->machine && !*note) return 0;
    if ((s->instance.is_paused ? images_adopt_unread : images_adopt)(&s->stack, images, paged, count, err) < 0)
        return error_code(err);
    return *note ? images_recall_stack(images, s->stack, note, err) : 0;
}

/* Images go first. If reads of them may have failed, no result that the agent holds can be believed. */
static int adopt_container(struct sandbox *s, const Dsec__Internal__Record *record, dsec_error *err) {
    int code = adopt_images(s, record, err);
    return code < 0 ? code : s->backend->ops->adopt(s->backend->state, &s->instance, err);
}

/* Images go last, since a machine that is paused has read none meanwhile. */
static int adopt_machine(struct sandbox *s, const Dsec__Internal__Record *record, dsec_error *err) {
    if (!record->machine) return error_set(err, -EBADMSG, "its record is damaged; `dsecd --purge` starts afresh");
    if (s->backend->ops->adopt(s->backend->state, &s->instance, err) < 0) return error_code(err);
    if (adopt_images(s, record, err) == 0) {
        machine_adopt(s, record->machine);
        return 0;
    }
    if (err->code == -ESRCH) s->backend->ops->destroy(s->backend->state, &s->instance, &(dsec_error){0});
    return error_code(err);
}

static int adopt(struct sandbox *s, const Dsec__Internal__Record *record, dsec_error *err) {
    if (departure_is_decided(s)) return 0;
    if (strcmp(record->boot_id, s->node->boot_id) != 0) {
        end_unseen(s, DSEC__V1__SANDBOX_CAUSE__SANDBOX_CAUSE_NODE_LOST, "the machine was restarted");
        return 0;
    }
    s->agent_protocol = record->agent_protocol;
    if (s->agent_protocol > PROTOCOL_VERSION)
        return error_set(err, -EPROTO,
                         "a later dsecd started it: its agent speaks version %" PRIu32 ", and this daemon up to %d",
                         s->agent_protocol, PROTOCOL_VERSION);
    if (!s->backend) return error_set(err, -ENOTSUP, "this version has no backend named \"%s\"", s->spec->backend);
    s->instance.handle = record->backend_handle;
    if (*record->worker_secret) text_copy(s->worker_secret, sizeof s->worker_secret, record->worker_secret);
    s->standing_unix_ms = record->standing_unix_ms;
    s->pause_cause = (enum pause_cause)record->sandbox->pause_cause;
    int code = sandbox_machine_ops(s) ? adopt_machine(s, record, err) : adopt_container(s, record, err);
    s->has_instance = code == 0;
    if (s->has_instance) s->grant = devices_adopt(s->node->options.devices, record->devices, record->n_devices);
    if (s->has_instance) network_adopt(s, record);
    if (code == -ESRCH) end_unseen(s, DSEC__V1__SANDBOX_CAUSE__SANDBOX_CAUSE_PLATFORM_FAULT, err->message);
    return code == -ESRCH ? 0 : code;
}

static void restore_key(struct sandbox *s, const Dsec__Internal__Record *record) {
    if (!*record->key || record->request_digest.len != SPEC_DIGEST_SIZE || record->index >= record->count) return;
    struct key *key = key_find(s->node, s->project, record->key);
    if (!key) key = key_new(s->node, s->project, record->key, record->request_digest.data, record->count);
    if (record->index < key->count && !key->places[record->index].sandbox) key_bind(key, record->index, s);
}

static void restore_device_names(struct sandbox *s, const Dsec__V1__Sandbox *stored) {
    AUTO_BUFFER struct buffer names = {0};
    for (size_t i = 0; i < stored->n_devices; i++) {
        buffer_append_text(&names, i ? "," : "");
        buffer_append_text(&names, stored->devices[i]);
    }
    buffer_append(&names, "", 1);
    sandbox_name_devices(s, (const char *)buffer_data(&names));
}

static void restore(Dsec__Internal__Record *take_record, void *context) {
    struct recovery *recovery = context;
    const Dsec__V1__Sandbox *stored = take_record->sandbox;
    struct sandbox *s = sandbox_new(recovery->node, stored->id, take_record->serial,
                                    *stored->project ? stored->project : PROJECT_ROOT, spec_copy(stored->spec));
    recovery->node->last_serial = s->serial;
    s->created_unix_ms = stored->created_unix_ms;
    s->started_unix_ms = take_record->started_unix_ms;
    s->expires_unix_ms = stored->expires_unix_ms;
    s->became_ready = true;
    if (stored->start_times) s->start_times = *stored->start_times;
    s->start_times.base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&dsec__v1__start_times__descriptor);
    text_copy(s->address, sizeof s->address, stored->address);
    text_copy(s->restored_from, sizeof s->restored_from, stored->restored_from);
    incident_table_load(&s->incidents, stored->incidents, stored->n_incidents);
    incident_table_load(&s->agent_totals, take_record->agent_totals, take_record->n_agent_totals);
    restore_key(s, take_record);
    restore_device_names(s, stored);
    sandbox_apply(s, EVENT_ADMIT);
    sandbox_apply(s, EVENT_READY);
    dsec_error err;
    if (stored->ending) {
        sandbox_set_ending(s, stored->ending);
        s->ending_recorded = true;
    } else if (adopt(s, take_record, &err) < 0) {
        error_prefix(&err, "adopt sandbox %s", s->id);
        recovery->failure = err;
    }
    dsec__internal__record__free_unpacked(take_record, NULL);
}

static int recover_backend(struct node *node, struct node_backend *backend, dsec_error *err) {
    AUTO_FREE struct instance **adopted = must_calloc(node->live_count, sizeof *adopted);
    size_t count = 0;
    for (struct sandbox *s = node->sandboxes; s; s = s->hh.next)
        if (s->backend == backend && s->has_instance) adopted[count++] = &s->instance;
    return backend->ops->recover(backend->state, adopted, count, err);
}

static int compare_endings(const void *left, const void *right) {
    int64_t a = (*(struct sandbox *const *)left)->ending.at_unix_ms;
    int64_t b = (*(struct sandbox *const *)right)->ending.at_unix_ms;
    return a < b ? -1 : a > b;
}

static void on_agent_heard(struct channel *channel, struct frame *frame) {
    if (frame_is_last(frame)) lifetime_arm(CONTAINER_OF(channel, struct sandbox, control));
}

static void on_agent_silent(uv_timer_t *timer) {
    struct sandbox *s = timer->data;
    channel_close(&s->control, false);
    lifetime_arm(s);
}

/* The clock is read afresh, as the loop's own dates from before the adoptions. */
static void await_agent(struct sandbox *s) {
    static const struct channel_events events = {.on_frame = on_agent_heard, .on_lost = channel_ignore_loss};
    uv_update_time(s->node->loop);
    uv_timer_start(&s->timer, on_agent_silent, s->machine ? GUEST_PATIENCE_MS : AGENT_PATIENCE_MS, 0);
    channel_open(&s->control, s->link, (struct frame){.type = FRAME_STATUS}, &events);
}

/* A main command may have ended in time while no daemon was there to hear of it. An agent says so before it answers
 * anything, so the lifetime waits for one answer. */
static void resume(struct sandbox *s) {
    if (!s->machine) sandbox_connect(s);
    if (s->network && s->network->adoption_failure) sandbox_fault(s, s->network->adoption_failure);
    if (s->state == SANDBOX_RUNNING) disk_limits_watch(s, false);
    if (s->state != SANDBOX_RUNNING) return;
    bool stands = s->instance.is_paused || s->instance.is_frozen;
    if (s->instance.is_frozen) freezer_adopt(s);
    if (s->standing_unix_ms && !stands) lifetime_go_on(s);
    if (spec_has_main_command(s->spec) && !stands)
        await_agent(s);
    else
        lifetime_arm(s);
    governing_add(s);
    job_members_join(s);
}

static void settle(struct node *node) {
    AUTO_FREE struct sandbox **ended = must_calloc(node->live_count, sizeof *ended);
    size_t count = 0;
    for (struct sandbox *s = node->sandboxes; s; s = s->hh.next) {
        if (s->started_unix_ms) image_notes_add_use(&node->image_notes, s->spec);
        if (s->has_instance) {
            admission_adopt(s);
            arrival_on_running(s);
            resume(s);
            continue;
        }
        sandbox_release_images(s);
        sandbox_apply(s, EVENT_STOP);
        sandbox_apply(s, EVENT_GONE);
        if (!s->ending_recorded) sandbox_record(s, NULL, NULL);
        ended[count++] = s;
    }
    qsort(ended, count, sizeof *ended, compare_endings);
    for (size_t i = 0; i < count; i++) node_keep_ended(ended[i]);
    if (node->live_count > 0) log_info("adopted %" PRIu32 " sandboxes", node->live_count);
}

int node_recover(struct node *node, dsec_error *err) {
    struct recovery recovery = {.node = node};
    if (departures_load(node, err) < 0 || records_load(node->records, restore, &recovery, err) < 0)
        return error_code(err);
    /* Clearing away would end a sandbox that is alive but could not be reached, say for lack of descriptors. */
    if (recovery.failure.code) return error_set(err, recovery.failure.code, "%s", recovery.failure.message);
    images_start(node->options.host->images, node_report_overdue, node->overdue);
    for (size_t i = 0; i < node->backend_count; i++)
        if (recover_backend(node, &node->backends[i], err) < 0) return error_code(err);
    if (networks_recover(node, err) < 0) return error_code(err);
    settle(node);
    departures_go_on(node);
    return 0;
}
