/* Files.Download, and the first request of Files.Upload. */
#include "front/file_messages.h"
#include "front/relay.h"
#include "front/uploads.h"

static void handle_upload(struct rpc_call *call, const void *message, void *front) {
    const Dsec__V1__UploadRequest *request = message;
    if (request->request_case == DSEC__V1__UPLOAD_REQUEST__REQUEST_START)
        upload_serve(call, front, request->start);
    else
        rpc_fail(call, -EINVAL, "the first request of an upload must be start");
}

static void on_download_frame(struct relay *relay, struct frame *frame) {
    Dsec__V1__DownloadResponse response = DSEC__V1__DOWNLOAD_RESPONSE__INIT;
    if (frame->type == FRAME_ENTRY) {
        struct wire_entry wire;
        frame_fixed(&wire, sizeof wire, frame);
        Dsec__V1__FileEntry entry;
        transfer_describe_entry(&entry, wire, frame);
        response.response_case = DSEC__V1__DOWNLOAD_RESPONSE__RESPONSE_ENTRY;
        response.entry = &entry;
        rpc_send(relay->call, &response);
    } else if (frame->type == FRAME_DATA) {
        response.response_case = DSEC__V1__DOWNLOAD_RESPONSE__RESPONSE_DATA;
        response.data = (ProtobufCBinaryData){frame->tail_size, (uint8_t *)frame->tail};
        rpc_send(relay->call, &response);
    } else if (frame_is_last(frame)) {
        rpc_finish(relay->call, NULL);
    }
}

static void handle_download(struct rpc_call *call, const void *message, void *front) {
    static const struct relay_ops ops = {.size = sizeof(struct relay), .on_frame = on_download_frame};
    const Dsec__V1__DownloadRequest *request = message;
    AUTO_BUFFER struct buffer tail = {0};
    dsec_error err;
    if (transfer_add_root(&tail, request->path, &err) < 0) {
        rpc_finish(call, &err);
        return;
    }
    struct wire_transfer transfer = {request->follow ? TRANSFER_FOLLOW : 0};
    relay_open(relay_new(call, &ops), front, request->sandbox_id,
               (struct frame){.type = FRAME_DOWNLOAD, FRAME_FIXED(transfer), FRAME_TAIL(&tail)});
}

static const char *upload_target(const void *message) {
    const Dsec__V1__UploadRequest *request = message;
    return request->request_case == DSEC__V1__UPLOAD_REQUEST__REQUEST_START ? request->start->sandbox_id : NULL;
}

static const char *download_source(const void *request) {
    return ((const Dsec__V1__DownloadRequest *)request)->sandbox_id;
}

const struct rpc_method front_transfer_methods[] = {
    {"/dsec.v1.Files/Upload", &dsec__v1__upload_request__descriptor, handle_upload, .rights = RIGHT_FILES,
     upload_target},
    {"/dsec.v1.Files/Download", &dsec__v1__download_request__descriptor, handle_download, .rights = RIGHT_FILES,
     download_source},
    {0},
};
