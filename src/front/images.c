/* The Images service: its table, and the calls that deal in names alone: List, Inspect and Remove. */
#include "base/memory.h"
#include "front/image_handlers.h"
#include "front/image_job.h"
#include "front/image_messages.h"

enum { PAGE_IMAGES = 1000 };
#define PAGE_BYTES (2 * MIB)

struct listing {
    struct image_job job;
    struct image_info **infos;
    size_t count;
};

static int run_list(struct image_job *job, dsec_error *err) {
    struct listing *listing = (struct listing *)job;
    const Dsec__V1__ListImagesRequest *request = job->request;
    /* One more than a page tells whether another follows. */
    return images_list(&listing->infos, &listing->count, job->images, job->project, request->page_token,
                       PAGE_IMAGES + 1, err);
}

static void reply_to_list(struct image_job *job) {
    const struct listing *listing = (struct listing *)job;
    AUTO_FREE struct image_message *messages = must_calloc(listing->count, sizeof *messages);
    AUTO_FREE Dsec__V1__Image **page = must_calloc(listing->count, sizeof *page);
    size_t count = 0;
    for (size_t bytes = 0; count < listing->count && count < PAGE_IMAGES && bytes < PAGE_BYTES; count++) {
        page[count] = image_describe(&messages[count], listing->infos[count]);
        bytes += dsec__v1__image__get_packed_size(page[count]);
    }
    Dsec__V1__ListImagesResponse response = DSEC__V1__LIST_IMAGES_RESPONSE__INIT;
    response.images = page;
    response.n_images = count;
    if (count < listing->count) response.next_page_token = page[count - 1]->name;
    rpc_reply(job->call, &response);
}

static void fini_list(struct image_job *job) {
    struct listing *listing = (struct listing *)job;
    for (size_t i = 0; i < listing->count; i++) image_info_free(listing->infos[i]);
    free(listing->infos);
}

static void handle_list(struct rpc_call *call, const void *request, void *front) {
    static const struct image_job_kind kind = {sizeof(struct listing), JOB_OTHER, run_list, reply_to_list,
                                               .fini = fini_list};
    image_job_start(&kind, call, request, front);
}

struct inspection {
    struct image_job job;
    struct image_info *info;
};

static int run_inspect(struct image_job *job, dsec_error *err) {
    const Dsec__V1__InspectImageRequest *request = job->request;
    return images_inspect(&((struct inspection *)job)->info, job->images, job->project, request->name, err);
}

static void reply_to_inspect(struct image_job *job) {
    image_reply(job->call, ((struct inspection *)job)->info);
}

static void fini_inspect(struct image_job *job) {
    image_info_free(((struct inspection *)job)->info);
}

static void handle_inspect(struct rpc_call *call, const void *request, void *front) {
    static const struct image_job_kind kind = {sizeof(struct inspection), JOB_OTHER, run_inspect, reply_to_inspect,
                                               .fini = fini_inspect};
    image_job_start(&kind, call, request, front);
}

/* It is an inspection only if the name leads to an ancestor's image. */
static int run_remove(struct image_job *job, dsec_error *err) {
    const Dsec__V1__RemoveImageRequest *request = job->request;
    int code = images_remove(job->images, job->project, request->name, err);
    return code == -ENOENT
               ? images_inspect(&((struct inspection *)job)->info, job->images, job->project, request->name, err)
               : code;
}

static void reply_to_remove(struct image_job *job) {
    Dsec__V1__RemoveImageResponse response = DSEC__V1__REMOVE_IMAGE_RESPONSE__INIT;
    const Dsec__V1__RemoveImageRequest *request = job->request;
    const struct image_info *other = ((struct inspection *)job)->info;
    if (!other) {
        image_job_audit(job, "image.remove", request->name);
        rpc_reply(job->call, &response);
    } else if (strcmp(other->project, job->project) == 0) { /* imported a moment too late */
        rpc_fail(job->call, -ENOENT, "no image was named %s", request->name);
    } else {
        rpc_fail(job->call, -EPERM, "image %s belongs to project %.200s, and can be removed only there", request->name,
                 other->project);
    }
}

static void handle_remove(struct rpc_call *call, const void *request, void *front) {
    static const struct image_job_kind kind = {sizeof(struct inspection), JOB_OTHER, run_remove, reply_to_remove,
                                               .fini = fini_inspect};
    image_job_start(&kind, call, request, front);
}

const struct rpc_method front_image_methods[] = {
    {"/dsec.v1.Images/Import", &dsec__v1__import_request__descriptor, image_handle_import, .rights = RIGHT_IMAGES},
    {"/dsec.v1.Images/Pull", &dsec__v1__pull_request__descriptor, image_handle_pull, .rights = RIGHT_IMAGES},
    {"/dsec.v1.Images/Tag", &dsec__v1__tag_request__descriptor, image_handle_tag, .rights = RIGHT_IMAGES},
    {"/dsec.v1.Images/List", &dsec__v1__list_images_request__descriptor, handle_list, .rights = RIGHT_READ},
    {"/dsec.v1.Images/Inspect", &dsec__v1__inspect_image_request__descriptor, handle_inspect, .rights = RIGHT_READ},
    {"/dsec.v1.Images/Remove", &dsec__v1__remove_image_request__descriptor, handle_remove, .rights = RIGHT_IMAGES},
    {"/dsec.v1.Images/Verify", &dsec__v1__verify_image_request__descriptor, image_handle_verify,
     .rights = RIGHT_IMAGES},
    {"/dsec.v1.Images/Collect", &dsec__v1__collect_request__descriptor, image_handle_collect, .rights = RIGHT_OPERATE},
    {0},
};
