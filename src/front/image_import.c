/* Import, Pull and Tag. An import's thread reads the archive from a pipe that the loop fills. */
#include "base/fd.h"
#include "base/memory.h"
#include "front/image_handlers.h"
#include "front/image_job.h"
#include "front/image_messages.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum { IMPORT_SILENCE_MINUTES = 15 };
#define ZEROS_MAX (2048 * GIB)

struct pull {
    struct image_job job;
    struct image_info *info;
};

struct import {
    struct image_job job;
    struct image_info *info;
    uv_pipe_t feed;
    uv_timer_t silence;
    int tar_fd; /* the pipe's reading end outlasts `feed`, so no write raises SIGPIPE */
    uint64_t zeros_total;
};

struct feed_write {
    uv_write_t request;
    struct import *import;
    uint64_t zeros; /* still to be written, before the bytes */
    size_t size;
    char bytes[];
};

static bool is_feeding(const struct import *import) {
    return !uv_is_closing((const uv_handle_t *)&import->feed);
}

/* The thread then reads to the end of the pipe. */
static void stop_feeding(struct image_job *job) {
    struct import *import = (struct import *)job;
    if (!is_feeding(import)) return;
    image_job_close(&import->feed);
    image_job_close(&import->silence);
}

static void on_silence(uv_timer_t *timer) {
    image_job_abandon(timer->data, -ETIMEDOUT, "the import was abandoned because its client stopped sending");
}

static void ask_for_more(struct import *import) {
    uv_timer_start(&import->silence, on_silence, (uint64_t)IMPORT_SILENCE_MINUTES * 60 * 1000, 0);
    rpc_read(import->job.call);
}

static void write_next(struct feed_write *write);

static void on_fed(uv_write_t *request, int status) {
    AUTO_FREE struct feed_write *write = request->data;
    if (!is_feeding(write->import)) return;
    if (status < 0)
        image_job_abandon(&write->import->job, -EIO, "the archive could not be passed to the importer");
    else
        ask_for_more(write->import);
}

static void on_zeros_fed(uv_write_t *request, int status) {
    struct feed_write *write = request->data;
    if (status < 0 || !is_feeding(write->import))
        on_fed(request, status);
    else
        write_next(write);
}

static void write_next(struct feed_write *write) {
    static char zeros[MIB];
    uv_buf_t buffer = write->zeros ? uv_buf_init(zeros, (unsigned)MIN(write->zeros, sizeof zeros))
                                   : uv_buf_init(write->bytes, (unsigned)write->size);
    uv_write_cb done = write->zeros ? on_zeros_fed : on_fed;
    if (write->zeros) write->zeros -= buffer.len;
    int status = uv_write(&write->request, (uv_stream_t *)&write->import->feed, &buffer, 1, done);
    if (status < 0) on_fed(&write->request, status);
}

static void feed(struct import *import, uint64_t zeros, const ProtobufCBinaryData *data) {
    struct feed_write *write = must_realloc(NULL, sizeof *write + data->len);
    write->request.data = write;
    write->import = import;
    if (data->len > 0) memcpy(write->bytes, data->data, data->len);
    write->zeros = zeros;
    write->size = data->len;
    import->zeros_total += zeros;
    write_next(write);
}

static void on_import_request(struct image_job *job, const void *message) {
    struct import *import = (struct import *)job;
    const Dsec__V1__ImportRequest *request = message;
    if (!is_feeding(import)) return;
    uv_timer_stop(&import->silence);
    if (!request)
        image_job_abandon(job, -EINVAL, "the import ended without `finish`");
    else if (request->zeros > ZEROS_MAX - import->zeros_total)
        image_job_abandon(job, -E2BIG, "the holes of an import come to more than 2 TiB");
    else if (request->request_case == DSEC__V1__IMPORT_REQUEST__REQUEST_DATA)
        feed(import, request->zeros, &request->data);
    else if (request->zeros)
        image_job_abandon(job, -EINVAL, "`zeros` goes only with `data`");
    else if (request->request_case == DSEC__V1__IMPORT_REQUEST__REQUEST_FINISH && request->finish)
        stop_feeding(job);
    else
        image_job_abandon(job, -EINVAL, "after `start`, an import takes only `data` and `finish`");
}

static int prepare_import(struct image_job *job, dsec_error *err) {
    struct import *import = (struct import *)job;
    import->tar_fd = -1;
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0) return error_errno(err, "make a pipe for the import");
    fcntl(ends[1], F_SETPIPE_SZ, (int)MIB); /* fewer wake-ups; the default size works too */
    import->tar_fd = ends[0];
    /* These fail only for a descriptor that the loop already watches. */
    if (uv_timer_init(job->wake.loop, &import->silence) < 0 || uv_pipe_init(job->wake.loop, &import->feed, 0) < 0 ||
        uv_pipe_open(&import->feed, ends[1]) < 0)
        abort();
    image_job_hold(job, &import->silence);
    image_job_hold(job, &import->feed);
    ask_for_more(import);
    return 0;
}

static struct image_config config_of(const Dsec__V1__ImageConfig *config) {
    return (struct image_config){{config->env, config->n_env},
                                 {config->entrypoint, config->n_entrypoint},
                                 {config->cmd, config->n_cmd},
                                 config->cwd,
                                 config->user};
}

static int run_import(struct image_job *job, dsec_error *err) {
    static const Dsec__V1__ImageConfig no_config = DSEC__V1__IMAGE_CONFIG__INIT;
    struct import *import = (struct import *)job;
    const Dsec__V1__ImportStart *start = job->request;
    struct import_request request = {.name = start->name,
                                     .config = config_of(start->config ? start->config : &no_config),
                                     .path = start->path,
                                     .platform = start->platform,
                                     .tag = start->tag,
                                     .is_layer = start->is_layer,
                                     .is_files = start->is_files};
    return images_import(&import->info, job->images, &job->warrant, &request, import->tar_fd, &job->progress, err);
}

static void reply_to_import(struct image_job *job) {
    const struct image_info *info = ((struct import *)job)->info;
    image_job_audit(job, "image.import", info->name);
    image_reply_imported(job->call, info);
}

static void fini_import(struct image_job *job) {
    struct import *import = (struct import *)job;
    fd_close(&import->tar_fd);
    image_info_free(import->info);
}

void image_handle_import(struct rpc_call *call, const void *request, void *front) {
    static const struct image_job_kind kind = {.size = sizeof(struct import),
                                               .class = JOB_IMPORT,
                                               .run = run_import,
                                               .reply = reply_to_import,
                                               .send_progress = image_send_progress,
                                               .prepare = prepare_import,
                                               .on_request = on_import_request,
                                               .stop = stop_feeding,
                                               .fini = fini_import};
    const Dsec__V1__ImportRequest *first = request;
    dsec_error err;
    if (first->request_case != DSEC__V1__IMPORT_REQUEST__REQUEST_START || first->zeros)
        rpc_fail(call, -EINVAL, "the first request of an import must be `start` alone");
    else if (image_name_check(first->start->name, &err) < 0)
        rpc_finish(call, &err);
    else
        image_job_start(&kind, call, first->start, front);
}

static int run_pull(struct image_job *job, dsec_error *err) {
    static const Dsec__V1__RegistryCredentials anonymous = DSEC__V1__REGISTRY_CREDENTIALS__INIT;
    const Dsec__V1__PullRequest *given = job->request;
    const Dsec__V1__RegistryCredentials *login = given->credentials ? given->credentials : &anonymous;
    struct pull_request request = {.reference = given->reference,
                                   .platform = given->platform,
                                   .name = given->name,
                                   .credentials = {login->username, login->password, login->identity_token},
                                   .if_missing = given->if_missing};
    return images_pull(&((struct pull *)job)->info, job->images, &job->warrant, &request, &job->progress, err);
}

static void reply_to_pull(struct image_job *job) {
    const struct image_info *info = ((struct pull *)job)->info;
    if (info->is_new) image_job_audit(job, "image.pull", info->name);
    image_reply_imported(job->call, info);
}

static void fini_pull(struct image_job *job) {
    image_info_free(((struct pull *)job)->info);
}

void image_handle_pull(struct rpc_call *call, const void *request, void *front) {
    static const struct image_job_kind kind = {.size = sizeof(struct pull),
                                               .class = JOB_IMPORT,
                                               .run = run_pull,
                                               .reply = reply_to_pull,
                                               .send_progress = image_send_progress,
                                               .fini = fini_pull};
    image_job_start(&kind, call, request, front);
}

static int run_tag(struct image_job *job, dsec_error *err) {
    const Dsec__V1__TagRequest *given = job->request;
    struct image_config config = given->config ? config_of(given->config) : (struct image_config){0};
    struct tag_request request = {
        given->source, given->name, given->config ? &config : NULL, {given->labels, given->n_labels}};
    if (given->n_labels && !given->config) return error_set(err, -EINVAL, "labels go with a config");
    return images_tag(&((struct pull *)job)->info, job->images, &job->warrant, &request, &job->progress, err);
}

static void reply_to_tag(struct image_job *job) {
    const struct image_info *info = ((struct pull *)job)->info;
    image_job_audit(job, "image.tag", info->name);
    image_reply_imported(job->call, info);
}

void image_handle_tag(struct rpc_call *call, const void *request, void *front) {
    static const struct image_job_kind kind = {sizeof(struct pull), JOB_OTHER,           run_tag,
                                               reply_to_tag,        image_send_progress, .fini = fini_pull};
    image_job_start(&kind, call, request, front);
}
