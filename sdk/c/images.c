/* Importing, listing and removing images. */
#include "arguments.h"
#include "base/fd.h"
#include "base/memory.h"
#include "root_archive.h"
#include "unary.h"

#include <dsec/v1/images.pb-c.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

static const void *convert_image(struct arena *arena, const void *message) {
    static const Dsec__V1__ImageConfig no_config = DSEC__V1__IMAGE_CONFIG__INIT;
    const Dsec__V1__Image *from = message;
    const Dsec__V1__ImageConfig *config = from->config ? from->config : &no_config;
    dsec_image *image = arena_make(arena, dsec_image);
    if (!image) return NULL;
    *image = (dsec_image){.name = from->name,
                          .digest = from->digest,
                          .size_bytes = from->size_bytes,
                          .created_unix_ms = from->created_unix_ms,
                          .env = list_of_texts(arena, config->env, config->n_env),
                          .cwd = config->cwd,
                          .user = config->user};
    return image;
}

static int on_response(dsec_op *op, const void *response, dsec_error *err) {
    int code = op_keep_response(op, op->arena, err);
    if (code == 0) op->done->result = convert_image(op->arena, response);
    return code;
}

static void send_input(dsec_op *op, ProtobufCBinaryData bytes) {
    Dsec__V1__ImportRequest request = DSEC__V1__IMPORT_REQUEST__INIT;
    request.request_case = DSEC__V1__IMPORT_REQUEST__REQUEST_DATA;
    request.data = bytes;
    rpc_stream_send(op->stream, &request, false);
}

static int send_next(dsec_op *op, dsec_error *err) {
    (void)err;
    Dsec__V1__ImportRequest request = DSEC__V1__IMPORT_REQUEST__INIT;
    request.request_case = DSEC__V1__IMPORT_REQUEST__REQUEST_FINISH;
    request.finish = true;
    if (op_take_close(op)) rpc_stream_send(op->stream, &request, false);
    return 0;
}

static int on_end(dsec_op *op, int code, dsec_error *err) {
    if (code < 0) return code;
    return op->done->result && op->input == INPUT_CLOSED ? 0 : error_protocol(err, "it accepted part of an archive");
}

/* Waits until the op takes the bytes. If it ends instead, that can only be with an error. */
static int write_blocking(void *import, const void *data, size_t size, dsec_error *err) {
    dsec_op *op = import;
    while (dsec_op_write(op, data, size, err) < 0) {
        dsec_event *event = NULL;
        int code = dsec_queue_next(&event, op->queue, -1, err);
        if (event && event->error) code = error_set(err, event->error->code, "%s", event->error->message);
        dsec_free(event);
        if (code < 0) return code;
    }
    return 0;
}

static int send_descriptor(dsec_op *op, int fd, dsec_error *err) {
    AUTO_FREE char *chunk = malloc(CHUNK_SIZE);
    if (!chunk) return error_set(err, -ENOMEM, "out of memory");
    for (;;) {
        ssize_t size = TEMP_FAILURE_RETRY(read(fd, chunk, CHUNK_SIZE));
        if (size < 0 && errno == EAGAIN && fd_await(fd, POLLIN, -1) >= 0) continue;
        if (size <= 0) return size < 0 ? error_errno(err, "read the archive") : 0;
        int code = write_blocking(op, chunk, (size_t)size, err);
        if (code < 0) return code;
    }
}

/* Sends the whole archive, from `directory` unless that is NULL. */
static int import(dsec_queue *queue, const char *name, int fd, const char *directory, const dsec_import_opts *opts,
                  dsec_error *err) {
    static const struct op_kind kind = {sizeof(dsec_op), on_response, send_next, send_input, on_end};
    static const struct rpc_remote_method method = {"/dsec.v1.Images/Import", &dsec__v1__image__descriptor, true};
    dsec_import_opts o;
    dsec_op *op;
    int code = OPTIONS_LOAD(&o, dsec_import_opts, opts, 0, err);
    if (code >= 0) code = op_new(&op, &kind, queue, NULL, err);
    if (code < 0) return code;
    op->input = INPUT_OPEN;
    Dsec__V1__ImageConfig config = DSEC__V1__IMAGE_CONFIG__INIT;
    config.env = (char **)o.env;
    config.n_env = list_length(o.env);
    config.cwd = (char *)o.cwd;
    config.user = (char *)o.user;
    Dsec__V1__ImportStart start = DSEC__V1__IMPORT_START__INIT;
    start.name = (char *)name;
    start.config = &config;
    Dsec__V1__ImportRequest request = DSEC__V1__IMPORT_REQUEST__INIT;
    request.request_case = DSEC__V1__IMPORT_REQUEST__REQUEST_START;
    request.start = &start;
    code = op_start(&op, op, 0, &method, &request, err);
    if (code < 0) return code;

    dsec_error failure;
    code = directory ? root_archive_write(directory, CHUNK_SIZE, write_blocking, op, &failure)
                     : send_descriptor(op, fd, &failure);
    return code < 0 ? error_set(err, code, "%s", failure.message) : dsec_op_close_input(op, err);
}

int dsec_image_import_fd(dsec_image **out, dsec_client *client, const char *name, int fd, const dsec_import_opts *opts,
                         dsec_error *err) {
    return BLOCKING(out, client, err, import(queue, name, fd, NULL, opts, err));
}

int dsec_image_import(dsec_image **out, dsec_client *client, const char *name, const char *path,
                      const dsec_import_opts *opts, dsec_error *err) {
    int code = text_require(path, "the image's source", err);
    if (code < 0) return code;
    AUTO_FD int fd = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    struct stat st;
    if (fd < 0 || fstat(fd, &st) < 0) return error_errno(err, "open %s", path);
    return BLOCKING(out, client, err, import(queue, name, fd, S_ISDIR(st.st_mode) ? path : NULL, opts, err));
}

int dsec_image_list(dsec_images **out, dsec_client *client, dsec_error *err) {
    static const struct paged_method list = {{"/dsec.v1.Images/List", &dsec__v1__list_images_response__descriptor},
                                             PAGE_FIELDS(Dsec__V1__ListImagesResponse, images),
                                             convert_image};
    Dsec__V1__ListImagesRequest request = DSEC__V1__LIST_IMAGES_REQUEST__INIT;
    return paged_call(out, client, &list, &request, &request.page_token, err);
}

int dsec_image_remove(dsec_client *client, const char *name, dsec_error *err) {
    static const struct unary_method method = {
        {"/dsec.v1.Images/Remove", &dsec__v1__remove_image_response__descriptor}};
    Dsec__V1__RemoveImageRequest request = DSEC__V1__REMOVE_IMAGE_REQUEST__INIT;
    request.name = (char *)name;
    return unary_call(NULL, client, &method, &request, err);
}
