/* The Images service. An import runs on a thread of its own, which reads the archive from a pipe that the loop fills.
 */
#include "image/images.h"
#include "base/fd.h"
#include "base/memory.h"
#include "front/front.h"
#include "node/fault.h"

#include <dsec/v1/images.pb-c.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

enum { IMPORTS_MAX = 32, IMPORT_SILENCE_MINUTES = 15, PAGE_IMAGES = 1000 };
#define PAGE_BYTES (2 * MIB)

static size_t imports_running;

struct image_message {
    Dsec__V1__Image image;
    Dsec__V1__ImageConfig config;
};

/* The message borrows from `info`. */
static Dsec__V1__Image *describe(struct image_message *m, struct image_info *info) {
    *m = (struct image_message){DSEC__V1__IMAGE__INIT, DSEC__V1__IMAGE_CONFIG__INIT};
    m->config.env = info->config.env;
    m->config.n_env = info->config.env_count;
    m->config.cwd = info->config.cwd;
    m->config.user = info->config.user;
    m->image.name = info->name;
    m->image.digest = info->digest;
    m->image.size_bytes = info->size_bytes;
    m->image.created_unix_ms = info->created_unix_ms;
    m->image.config = &m->config;
    return &m->image;
}

struct import {
    struct rpc_call *call;
    struct images *images;
    uv_pipe_t feed;
    uv_timer_t silence;
    uv_async_t thread_done;
    int open_handles;
    uv_thread_t thread;
    dsec_error refusal; /* why the loop abandoned it, which says more than the thread's "abandoned" */
    atomic_bool abandoned;

    /* The thread's, until it is joined. The pipe's reading end outlasts `feed`, so no write raises SIGPIPE. */
    Dsec__V1__ImportStart *start;
    int tar_fd;
    struct image_info *info;
    dsec_error failure;
};

struct feed_write {
    uv_write_t request;
    struct import *import;
    char bytes[];
};

static void on_handle_closed(uv_handle_t *handle) {
    struct import *import = handle->data;
    if (--import->open_handles > 0) return;
    fd_close(&import->tar_fd);
    dsec__v1__import_start__free_unpacked(import->start, NULL);
    image_info_free(import->info);
    free(import);
}

static bool is_feeding(const struct import *import) {
    return !uv_is_closing((const uv_handle_t *)&import->feed);
}

/* The thread then reads to the end of the pipe. */
static void stop_feeding(struct import *import) {
    if (!is_feeding(import)) return;
    uv_close((uv_handle_t *)&import->feed, on_handle_closed);
    uv_close((uv_handle_t *)&import->silence, on_handle_closed);
}

static void abandon(struct import *import, int code, const char *why) {
    if (!import->abandoned) error_describe(&import->refusal, code, "%s", why);
    import->abandoned = true;
    stop_feeding(import);
}

static void end_import(struct import *import) {
    struct image_message message;
    if (import->info)
        rpc_reply(import->call, describe(&message, import->info));
    else
        rpc_finish(import->call, import->abandoned ? &import->refusal : &import->failure);
    stop_feeding(import);
    uv_close((uv_handle_t *)&import->thread_done, on_handle_closed);
    imports_running--;
}

static void on_thread_done(uv_async_t *async) {
    struct import *import = async->data;
    uv_thread_join(&import->thread);
    end_import(import);
}

static void run_import(void *argument) {
    struct import *import = argument;
    const Dsec__V1__ImageConfig *given = import->start->config;
    struct image_config config = {.cwd = "", .user = ""};
    if (given) config = (struct image_config){given->env, given->n_env, given->cwd, given->user};
    int code = images_import(&import->info, import->images, import->start->name, &config, import->tar_fd,
                             &import->abandoned, &import->failure);
    if (code < 0 && code != -EINVAL && code != -E2BIG) fault_of_node(&import->failure);
    uv_async_send(&import->thread_done);
}

static void on_silence(uv_timer_t *timer) {
    abandon(timer->data, -ETIMEDOUT, "the import was abandoned because its client stopped sending");
}

static void ask_for_more(struct import *import) {
    uv_timer_start(&import->silence, on_silence, (uint64_t)IMPORT_SILENCE_MINUTES * 60 * 1000, 0);
    rpc_read(import->call);
}

static void on_fed(uv_write_t *request, int status) {
    AUTO_FREE struct feed_write *write = request->data;
    if (!is_feeding(write->import)) return;
    if (status < 0)
        abandon(write->import, -EIO, "the archive could not be passed to the importer");
    else
        ask_for_more(write->import);
}

static void feed(struct import *import, const ProtobufCBinaryData *data) {
    struct feed_write *write = must_realloc(NULL, sizeof *write + data->len);
    write->request.data = write;
    write->import = import;
    if (data->len > 0) memcpy(write->bytes, data->data, data->len);
    uv_buf_t buffer = uv_buf_init(write->bytes, (unsigned)data->len);
    int status = uv_write(&write->request, (uv_stream_t *)&import->feed, &buffer, 1, on_fed);
    if (status < 0) on_fed(&write->request, status);
}

static void on_import_request(void *owner, const void *message) {
    struct import *import = owner;
    const Dsec__V1__ImportRequest *request = message;
    if (!is_feeding(import)) return;
    uv_timer_stop(&import->silence);
    if (!request)
        abandon(import, -EINVAL, "the import ended without `finish`");
    else if (request->request_case == DSEC__V1__IMPORT_REQUEST__REQUEST_DATA)
        feed(import, &request->data);
    else if (request->request_case == DSEC__V1__IMPORT_REQUEST__REQUEST_FINISH && request->finish)
        stop_feeding(import);
    else
        abandon(import, -EINVAL, "after `start`, an import takes only `data` and `finish`");
}

static void on_import_cancel(void *owner) {
    abandon(owner, -ECANCELED, "the import was cancelled");
}

static Dsec__V1__ImportStart *copy_start(const Dsec__V1__ImportStart *start) {
    AUTO_FREE uint8_t *packed = must_realloc(NULL, dsec__v1__import_start__get_packed_size(start));
    Dsec__V1__ImportStart *copy =
        dsec__v1__import_start__unpack(NULL, dsec__v1__import_start__pack(start, packed), packed);
    if (!copy) abort(); /* only for lack of memory */
    return copy;
}

static int start_import(struct rpc_call *call, const Dsec__V1__ImportRequest *request, const struct front *front,
                        dsec_error *err) {
    static const struct rpc_events events = {.on_request = on_import_request, .on_cancel = on_import_cancel};
    if (request->request_case != DSEC__V1__IMPORT_REQUEST__REQUEST_START)
        return error_set(err, -EINVAL, "the first request of an import must be `start`");
    if (image_name_check(request->start->name, err) < 0) return error_code(err);
    if (imports_running == IMPORTS_MAX)
        return error_set(err, -EAGAIN, "this node is running %d imports, which is its limit", IMPORTS_MAX);
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0) return error_errno(err, "make a pipe for the import");
    fcntl(ends[1], F_SETPIPE_SZ, (int)MIB); /* fewer wake-ups; the default size works too */

    struct import *import = must_new(struct import);
    import->call = call;
    import->images = front->images;
    import->start = copy_start(request->start);
    import->tar_fd = ends[0];
    /* These fail only for a loop's first async handle, or a descriptor that the loop already watches. */
    if (uv_async_init(front->loop, &import->thread_done, on_thread_done) < 0 ||
        uv_timer_init(front->loop, &import->silence) < 0 || uv_pipe_init(front->loop, &import->feed, 0) < 0 ||
        uv_pipe_open(&import->feed, ends[1]) < 0)
        abort();
    import->thread_done.data = import->silence.data = import->feed.data = import;
    import->open_handles = 3;
    imports_running++;
    if (uv_thread_create(&import->thread, run_import, import) < 0) {
        abandon(import, -EAGAIN, "the node cannot start a thread for the import");
        end_import(import);
        return 0;
    }
    rpc_watch(call, &events, import);
    ask_for_more(import);
    return 0;
}

static void handle_import(struct rpc_call *call, const void *request, void *context) {
    dsec_error err;
    if (start_import(call, request, context, &err) < 0) rpc_finish(call, &err);
}

/* A listing or a removal, on libuv's pool. */
struct errand {
    uv_work_t work;
    struct rpc_call *call;
    struct images *images;
    char *name; /* to remove, or to list after */
    struct image_info **infos;
    size_t count;
    int code;
    dsec_error failure;
};

static void queue_errand(struct rpc_call *call, const struct front *front, const char *name, uv_work_cb run,
                         uv_after_work_cb done) {
    struct errand *errand = must_new(struct errand);
    *errand = (struct errand){.work.data = errand, .call = call, .images = front->images, .name = must_strdup(name)};
    uv_queue_work(front->loop, &errand->work, run, done); /* fails only without `run` */
}

static void end_errand(struct errand *errand, const void *response) {
    if (errand->code < 0)
        rpc_finish(errand->call, &errand->failure);
    else
        rpc_reply(errand->call, response);
    for (size_t i = 0; i < errand->count; i++) image_info_free(errand->infos[i]);
    free(errand->infos);
    free(errand->name);
    free(errand);
}

static void run_list(uv_work_t *work) {
    struct errand *e = work->data;
    /* One more than a page tells whether another follows. */
    e->code = images_list(&e->infos, &e->count, e->images, e->name, PAGE_IMAGES + 1, &e->failure);
    if (e->code < 0) fault_of_node(&e->failure);
}

static void on_listed(uv_work_t *work, int status) {
    (void)status; /* never cancelled */
    struct errand *errand = work->data;
    AUTO_FREE struct image_message *messages = must_calloc(errand->count, sizeof *messages);
    AUTO_FREE Dsec__V1__Image **page = must_calloc(errand->count, sizeof *page);
    size_t count = 0;
    for (size_t bytes = 0; count < errand->count && count < PAGE_IMAGES && bytes < PAGE_BYTES; count++) {
        page[count] = describe(&messages[count], errand->infos[count]);
        bytes += dsec__v1__image__get_packed_size(page[count]);
    }
    Dsec__V1__ListImagesResponse response = DSEC__V1__LIST_IMAGES_RESPONSE__INIT;
    response.images = page;
    response.n_images = count;
    if (count < errand->count) response.next_page_token = page[count - 1]->name;
    end_errand(errand, &response);
}

static void handle_list(struct rpc_call *call, const void *message, void *context) {
    const Dsec__V1__ListImagesRequest *request = message;
    queue_errand(call, context, request->page_token, run_list, on_listed);
}

static void run_remove(uv_work_t *work) {
    struct errand *e = work->data;
    e->code = images_remove(e->images, e->name, &e->failure);
    if (e->code < 0 && e->code != -ENOENT && e->code != -EINVAL) fault_of_node(&e->failure);
}

static void on_removed(uv_work_t *work, int status) {
    (void)status; /* never cancelled */
    Dsec__V1__RemoveImageResponse response = DSEC__V1__REMOVE_IMAGE_RESPONSE__INIT;
    end_errand(work->data, &response);
}

static void handle_remove(struct rpc_call *call, const void *message, void *context) {
    const Dsec__V1__RemoveImageRequest *request = message;
    queue_errand(call, context, request->name, run_remove, on_removed);
}

const struct rpc_method front_image_methods[] = {
    {"/dsec.v1.Images/Import", &dsec__v1__import_request__descriptor, handle_import},
    {"/dsec.v1.Images/List", &dsec__v1__list_images_request__descriptor, handle_list},
    {"/dsec.v1.Images/Remove", &dsec__v1__remove_image_request__descriptor, handle_remove},
    {0},
};
