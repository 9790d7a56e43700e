/* An upload goes through a relay. One with a key first takes its turn, and if it has been made before, its tree is only
 * compared with that. */
#include "front/uploads.h"

#include "base/ids.h"
#include "base/memory.h"
#include "front/answers.h"
#include "front/file_messages.h"
#include "front/relay.h"
#include "journal/keys.h"

#include <string.h>

/* The client of an attempt can be dead long before its connection says so. */
enum { SILENCE_PATIENCE_MS = 5000 };

struct keyed_upload {
    struct rpc_call *call;
    struct front *front;
    struct sandbox *sandbox;
    Dsec__V1__UploadStart *start;
    struct buffer tail;
    struct keyed_request request;
    struct turn *turn;
    struct upload *relay;

    struct hasher *hasher; /* NULL once the tree has all come */
    uint64_t data_size;    /* since the last entry */
    struct digest content, recorded_content;
    uv_timer_t timer;
    bool has_heard, is_made;
};

struct upload {
    struct relay relay;
    bool keeps_owners;
    struct keyed_upload *keyed;
};

static void reply(struct rpc_call *call) {
    rpc_reply(call, &(Dsec__V1__UploadResponse)DSEC__V1__UPLOAD_RESPONSE__INIT);
}

static int check_request(const Dsec__V1__UploadRequest *request, dsec_error *err) {
    if (request->request_case == DSEC__V1__UPLOAD_REQUEST__REQUEST_ENTRY ||
        request->request_case == DSEC__V1__UPLOAD_REQUEST__REQUEST_DATA ||
        (request->request_case == DSEC__V1__UPLOAD_REQUEST__REQUEST_FINISH && request->finish))
        return 0;
    return error_set(err, -EINVAL, "after its first request, an upload takes entry, data or finish");
}

/* Times are left out, since a caller that has started again makes its files anew. */
static void hash(struct keyed_upload *k, const Dsec__V1__UploadRequest *request) {
    k->has_heard = true;
    if (request->request_case == DSEC__V1__UPLOAD_REQUEST__REQUEST_DATA) {
        hasher_add(k->hasher, request->data.data, request->data.len);
        k->data_size += request->data.len;
        return;
    }
    hasher_add(k->hasher, &k->data_size, sizeof k->data_size);
    k->data_size = 0;
    if (request->request_case == DSEC__V1__UPLOAD_REQUEST__REQUEST_FINISH) {
        hasher_finish(&k->content, k->hasher);
        k->hasher = NULL;
        return;
    }
    Dsec__V1__FileEntry entry = *request->entry;
    entry.size = 0;
    entry.mtime_unix_ns = 0;
    if (!k->start->keep_owners) entry.uid = entry.gid = 0;
    AUTO_BUFFER struct buffer bytes = {0};
    message_append(&bytes, &entry);
    buffer_append(&bytes, &(uint64_t){buffer_size(&bytes)}, sizeof(uint64_t));
    hasher_add(k->hasher, buffer_data(&bytes), buffer_size(&bytes));
}

static void on_timer_closed(uv_handle_t *timer) {
    free(timer->data);
}

static void destroy(struct keyed_upload *k) {
    turn_cancel(k->turn);
    if (k->hasher) hasher_finish(&k->content, k->hasher);
    sandbox_unref(k->sandbox);
    dsec__v1__upload_start__free_unpacked(k->start, NULL);
    buffer_fini(&k->tail);
    uv_close((uv_handle_t *)&k->timer, on_timer_closed);
}

static void finish(struct keyed_upload *k, const dsec_error *failure) {
    if (failure)
        rpc_finish(k->call, failure);
    else
        reply(k->call);
    destroy(k);
}

static void on_repeated_request(void *owner, const void *request) {
    struct keyed_upload *k = owner;
    if (k->is_made) return;
    dsec_error err = {-EINVAL, "the stream ended before its last message"};
    if (!request || check_request(request, &err) < 0) {
        finish(k, &err);
        return;
    }
    hash(k, request);
    if (k->hasher) {
        rpc_read(k->call);
        return;
    }
    key_conflict_error(k->start->key, &err);
    finish(k, digest_equal(&k->content, &k->recorded_content) ? NULL : &err);
}

static void on_cancel(void *owner) {
    finish(owner, &front_cancelled);
}

static const struct rpc_events call_events = {.on_request = on_repeated_request, .on_cancel = on_cancel};

/* One that the agent has finished has been made, whatever has become of the record. */
static void on_failure(void *owner, const dsec_error *failure) {
    struct keyed_upload *k = owner;
    k->turn = NULL;
    finish(k, k->is_made ? NULL : failure);
}

static void on_recorded(void *owner, const struct key_record *record) {
    struct keyed_upload *k = owner;
    k->turn = NULL;
    dsec_error err;
    if (k->is_made) {
        finish(k, NULL);
    } else if (record->outcome->error) {
        recorded_failure(&err, record->outcome);
        finish(k, &err);
    } else {
        k->recorded_content = record->content;
        rpc_read(k->call);
    }
}

static void take_turn(struct keyed_upload *k, const struct turn_events *events) {
    dsec_error err;
    rpc_watch(k->call, &call_events, k);
    if (turn_begin(&k->turn, k->front->journal, k->sandbox, &k->request, events, k, &err) < 0) on_failure(k, &err);
}

static int send_entry(struct upload *upload, const Dsec__V1__FileEntry *entry, dsec_error *err) {
    struct wire_entry wire = {entry->type, entry->mode, entry->uid, entry->gid, entry->size, entry->mtime_unix_ns};
    AUTO_BUFFER struct buffer tail = {0};
    if (transfer_add_path(&tail, "an entry's path", entry->path, err) < 0 ||
        transfer_add_path(&tail, "a link's target", entry->target, err) < 0)
        return error_code(err);
    if (upload->keeps_owners && (entry->uid >= IDS_COUNT || entry->gid >= IDS_COUNT))
        return error_set(err, -EINVAL, "\"%.200s\" belongs to %u:%u, and a sandbox's ids end at %d",
                         (const char *)buffer_data(&tail), entry->uid, entry->gid, IDS_COUNT - 1);
    entry_add_file(upload->relay.entry, entry);
    channel_send(&upload->relay.channel, (struct frame){.type = FRAME_ENTRY, FRAME_FIXED(wire), FRAME_TAIL(&tail)});
    return 0;
}

static void send_end(void *owner, const dsec_error *failure) {
    struct relay *relay = owner;
    if (failure)
        relay_fail(relay, failure);
    else
        channel_send(&relay->channel, (struct frame){.type = FRAME_END});
}

static int on_request(struct relay *relay, const void *message, dsec_error *err) {
    const Dsec__V1__UploadRequest *request = message;
    struct upload *upload = (struct upload *)relay;
    if (!relay->needs_more) return error_set(err, -EINVAL, "an upload takes nothing after finish");
    if (check_request(request, err) < 0) return error_code(err);
    if (upload->keyed) hash(upload->keyed, request);
    if (request->request_case == DSEC__V1__UPLOAD_REQUEST__REQUEST_ENTRY)
        return send_entry(upload, request->entry, err);
    if (request->request_case == DSEC__V1__UPLOAD_REQUEST__REQUEST_DATA) {
        entry_add_input(relay->entry, request->data);
        channel_send(&relay->channel,
                     (struct frame){.type = FRAME_DATA, .tail = request->data.data, .tail_size = request->data.len});
        return 0;
    }
    relay->needs_more = false;
    if (upload->keyed) {
        entry_seal_keyed(relay->entry, &upload->keyed->content, send_end, relay);
    } else {
        entry_seal(relay->entry);
        send_end(relay, NULL);
    }
    return 0;
}

static struct keyed_upload *leave_keyed(struct upload *upload) {
    struct keyed_upload *k = upload->keyed;
    upload->keyed = NULL;
    if (k) uv_timer_stop(&k->timer);
    return k;
}

/* With a key, the answer waits until it is on record. */
static void on_frame(struct relay *relay, struct frame *frame) {
    static const struct turn_events events = {.on_recorded = on_recorded, .on_failure = on_failure};
    if (!frame_is_last(frame)) return;
    struct keyed_upload *k = leave_keyed((struct upload *)relay);
    if (!k) {
        reply(relay->call);
        return;
    }
    k->is_made = true;
    take_turn(k, &events);
}

static void fini(struct relay *relay) {
    struct keyed_upload *k = leave_keyed((struct upload *)relay);
    if (k) destroy(k);
}

static struct upload *upload_new(struct rpc_call *call, const Dsec__V1__UploadStart *start) {
    static const struct relay_ops ops = {sizeof(struct upload), on_request, on_frame, .fini = fini};
    struct upload *upload = relay_new(call, &ops);
    upload->keeps_owners = start->keep_owners;
    upload->relay.needs_more = true;
    return upload;
}

static void upload_open(struct upload *upload, struct front *front, const Dsec__V1__UploadStart *start,
                        const struct buffer *tail) {
    struct wire_transfer transfer = {(start->keep_owners ? TRANSFER_KEEP_OWNERS : 0) |
                                         (start->keep_attributes ? TRANSFER_KEEP_ATTRIBUTES : 0),
                                     .ticket = upload->keyed ? entry_ticket(upload->relay.entry) : 0};
    relay_open(&upload->relay, front, start->sandbox_id,
               (struct frame){.type = FRAME_UPLOAD, FRAME_FIXED(transfer), FRAME_TAIL(tail)});
}

static void on_patience_over(uv_timer_t *timer) {
    struct keyed_upload *k = timer->data;
    struct relay *relay = &k->relay->relay;
    bool is_silent = !k->has_heard && relay->needs_more && channel_can_send(&relay->channel);
    k->has_heard = !channel_can_send(&relay->channel);
    if (is_silent && entry_is_awaited(relay->entry))
        relay_fail(relay, &(dsec_error){-EAGAIN, "the upload fell silent, and a repeat has taken its place"});
}

static void on_start(void *owner, struct entry *entry) {
    struct keyed_upload *k = owner;
    k->turn = NULL;
    k->relay = upload_new(k->call, k->start);
    k->relay->keyed = k;
    k->relay->relay.entry = entry;
    uv_timer_start(&k->timer, on_patience_over, SILENCE_PATIENCE_MS, SILENCE_PATIENCE_MS);
    upload_open(k->relay, k->front, k->start, &k->tail);
}

static void serve_keyed(struct rpc_call *call, struct front *front, struct sandbox *sandbox,
                        const Dsec__V1__UploadStart *start, const struct buffer *tail) {
    static const struct turn_events events = {on_start, .on_recorded = on_recorded, .on_failure = on_failure};
    struct keyed_upload *k = must_new(struct keyed_upload);
    *k = (struct keyed_upload){call, front, sandbox, rpc_copy_message(start), .hasher = hasher_new()};
    sandbox_ref(sandbox);
    buffer_append(&k->tail, buffer_data(tail), buffer_size(tail));
    uv_timer_init(front->loop, &k->timer);
    k->timer.data = k;
    k->request = (struct keyed_request){k->start->key, .call = *JOURNAL_CALL(UPLOAD, upload, k->start)};
    AUTO_BUFFER struct buffer bytes = {0};
    message_append(&bytes, &k->request.call);
    digest_of_bytes(&k->request.digest, buffer_data(&bytes), buffer_size(&bytes));
    take_turn(k, &events);
}

void upload_serve(struct rpc_call *call, struct front *front, const Dsec__V1__UploadStart *start) {
    AUTO_BUFFER struct buffer tail = {0};
    ProtobufCBinaryData user = {strlen(start->user), (uint8_t *)start->user};
    struct sandbox *sandbox;
    dsec_error err;
    if (transfer_add_root(&tail, start->path, &err) < 0 ||
        transfer_add_path(&tail, "the name", start->name, &err) < 0 ||
        transfer_add_path(&tail, "the user", user, &err) < 0 || key_check(start->key, &err) < 0 ||
        node_find(&sandbox, front->node, start->sandbox_id, &err) < 0) {
        rpc_finish(call, &err);
    } else if (*start->key) {
        serve_keyed(call, front, sandbox, start, &tail);
    } else {
        struct upload *upload = upload_new(call, start);
        upload->relay.entry =
            entry_begin(front->journal, sandbox, JOURNAL_CALL(UPLOAD, upload, (Dsec__V1__UploadStart *)start));
        upload_open(upload, front, start, &tail);
    }
}
