/* Files.List and Files.Watch. */
#include "base/tree.h"
#include "front/file_messages.h"
#include "front/relay.h"

#include <stdlib.h>
#include <sys/param.h>

static void on_listed(struct relay *relay, struct frame *frame) {
    if (frame_is_last(frame)) rpc_finish(relay->call, NULL);
    if (frame->type != FRAME_ENTRY) return;
    struct wire_listed wire;
    char owner[64], group[64];
    frame_fixed(&wire, sizeof wire, frame);
    Dsec__V1__FileEntry entry;
    transfer_describe_entry(&entry, wire.entry, frame);
    Dsec__V1__ListedFile file = DSEC__V1__LISTED_FILE__INIT;
    file.entry = &entry;
    file.final_type = (Dsec__V1__FileType)wire.final_type;
    frame_next_text(file.owner = owner, sizeof owner, frame);
    frame_next_text(file.group = group, sizeof group, frame);
    rpc_send(relay->call, &file);
}

static void on_changed(struct relay *relay, struct frame *frame) {
    if (frame_is_last(frame)) rpc_finish(relay->call, NULL);
    if (frame->type != FRAME_ENTRY) return;
    struct wire_listed wire;
    frame_fixed(&wire, sizeof wire, frame);
    Dsec__V1__FileEvent event = DSEC__V1__FILE_EVENT__INIT;
    event.kind = (Dsec__V1__FileEventKind)wire.change;
    event.name = transfer_next_path(frame);
    rpc_send(relay->call, &event);
}

static void browse(struct relay *relay, void *front, const char *id, uint16_t type, ProtobufCBinaryData path,
                   const char *user, uint32_t depth) {
    AUTO_BUFFER struct buffer tail = {0};
    struct wire_browse wire = {MIN(depth, TREE_DEPTH_MAX)};
    dsec_error err = {-EINVAL, "the user's name is too long"};
    if (strlen(user) >= 512 || transfer_add_root(&tail, path, &err) < 0) {
        rpc_finish(relay->call, &err);
        free(relay);
        return;
    }
    frame_add_text(&tail, user);
    relay_open(relay, front, id, (struct frame){.type = type, FRAME_FIXED(wire), FRAME_TAIL(&tail)});
}

static void handle_list(struct rpc_call *call, const void *message, void *front) {
    static const struct relay_ops ops = {.size = sizeof(struct relay), .on_frame = on_listed};
    const Dsec__V1__ListFilesRequest *r = message;
    browse(relay_new(call, &ops), front, r->sandbox_id, FRAME_LIST_FILES, r->path, r->user, r->depth);
}

static void handle_watch(struct rpc_call *call, const void *message, void *front) {
    static const struct relay_ops ops = {.size = sizeof(struct relay), .on_frame = on_changed};
    const Dsec__V1__WatchFilesRequest *r = message;
    browse(relay_new(call, &ops), front, r->sandbox_id, FRAME_WATCH_FILES, r->path, r->user, r->recursive);
}

static const char *listed(const void *request) {
    return ((const Dsec__V1__ListFilesRequest *)request)->sandbox_id;
}

static const char *watched(const void *request) {
    return ((const Dsec__V1__WatchFilesRequest *)request)->sandbox_id;
}

const struct rpc_method front_browsing_methods[] = {
    {"/dsec.v1.Files/List", &dsec__v1__list_files_request__descriptor, handle_list, .rights = RIGHT_FILES, listed},
    {"/dsec.v1.Files/Watch", &dsec__v1__watch_files_request__descriptor, handle_watch, .rights = RIGHT_FILES, watched},
    {0},
};
