/* Opens the parts, and passes each call to the one whose job it is. */
#include "image/images.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "iam/warrant.h"
#include "image/chunk_index.h"
#include "image/extend.h"
#include "image/import.h"
#include "image/legacy.h"
#include "image/listing.h"
#include "image/lookup.h"
#include "image/notices.h"
#include "image/pins.h"
#include "image/shelf.h"
#include "image/stack_changes.h"
#include "image/stack_note.h"
#include "image/stack_table.h"
#include "image/stack_volumes.h"
#include "image/tag.h"
#include "image/upkeep.h"

#include <fcntl.h>
#include <stdio.h>

/* Holds the digest of the last store's URL, which may carry a secret. */
#define KNOWN_STORE_FILE "known-store"

enum { UNPIN_WAIT_S = 2 };

struct images {
    const struct images_options *options;
    char *directory, *store_url;
    int directory_fd;
    struct repository repository;
    struct pager_options pager_options;
    bool pager_has_resumed, has_started;
    struct progress life;
    struct stack_context context;
    struct stack_table *stacks;
    struct name_pages pages;
    pthread_mutex_t overdue_lock; /* guards these two, and is held over the call */
    void (*on_overdue)(void *context, const struct digest *layer, const char *reason);
    void *overdue_context;
};

static char *join(const char *first, const char *second) {
    char *joined;
    if (asprintf(&joined, "%s%s", first, second) < 0) abort();
    return joined;
}

/* Format 1 needs no conversion. The new number keeps a daemon of that format from missing the later images. */
static int check_format(int directory_fd, dsec_error *err) {
    char text[32];
    uint64_t format = 0;
    ssize_t length = file_read(text, sizeof text, directory_fd, "format", err);
    if (length < 0 && length != -ENOENT) return (int)length;
    if (length >= 0) text[strcspn(text, "\n")] = '\0';
    if (length >= 0 && !text_to_number(&format, text, INT32_MAX))
        return error_set(err, -EIO, "its file `format` is damaged");
    if (format > IMAGE_FORMAT)
        return error_set(err, -ENOTSUP, "it has format %s, and this dsecd reads only formats up to %d", text,
                         IMAGE_FORMAT);
    if (format == IMAGE_FORMAT) return 0;
    return file_replace(directory_fd, "format", text, (size_t)snprintf(text, sizeof text, "%d\n", IMAGE_FORMAT), 0600,
                        err);
}

static int open_directory(struct images *images, dsec_error *err) {
    struct repository *r = &images->repository;
    if (directory_ensure(&images->directory_fd, AT_FDCWD, images->directory, 0700, err) < 0 ||
        check_format(images->directory_fd, err) < 0 ||
        directory_ensure(&r->staging_fd, images->directory_fd, "staging", 0700, err) < 0)
        return error_wrap(err, "%s", images->directory);
    r->legacy = legacy_open(images->directory_fd, r->staging_fd);
    AUTO_FREE char *index_path = join(images->directory, "/chunks-1.db");
    r->index = chunk_index_new(index_path);
    return mounts_new(&images->context.mounts, r, images->directory, err);
}

/* A store that is new to the node must answer, which catches a mistake in its URL. Later starts do not wait for it,
 * since running sandboxes need their daemon back. */
static int meet_store(struct images *images, dsec_error *err) {
    struct digest url;
    char known[2 * sizeof url.hex];
    digest_of_bytes(&url, images->store_url, strlen(images->store_url));
    if (file_read(known, sizeof known, images->directory_fd, KNOWN_STORE_FILE, NULL) > 0 && !strcmp(known, url.hex))
        return 0;
    struct repository impatient = {0};
    if (store_open(&impatient.store, images->store_url, 0, err) < 0) return error_code(err);
    int code = store_create(impatient.store, err);
    if (code == 0) code = repository_check(&impatient, false, err);
    store_close(impatient.store);
    return code < 0 ? code : file_replace(images->directory_fd, KNOWN_STORE_FILE, url.hex, strlen(url.hex), 0600, err);
}

static void pass_on_overdue(void *context, const struct digest *layer, const char *reason) {
    struct images *images = context;
    pthread_mutex_lock(&images->overdue_lock);
    if (images->on_overdue) images->on_overdue(images->overdue_context, layer, reason);
    pthread_mutex_unlock(&images->overdue_lock);
}

static int open_parts(struct images *images, dsec_error *err) {
    const struct images_options *o = images->options;
    struct repository *r = &images->repository;
    if (strpbrk(o->state_dir, ":,\\"))
        return error_set(
            err, -EINVAL,
            "the state directory %s has ':', ',' or '\\' in its path, which overlayfs takes for separators",
            o->state_dir);
    if (registry_options_check(&o->registries, err) < 0 || open_directory(images, err) < 0) return error_code(err);
    if (meet_store(images, err) < 0 || store_open(&r->store, images->store_url, o->patience_ms, err) < 0)
        return error_wrap(err, "open the image store");
    r->pins = pins_new(r);
    images->pager_options =
        (struct pager_options){o->state_dir,   o->program_dir, images->store_url, o->store_url ? o->cache_bytes : 0,
                               o->patience_ms, o->home,        pass_on_overdue,   images};
    if (pager_open(&images->context.pager, &images->pager_has_resumed, &images->pager_options, err) < 0)
        return error_code(err);
    mounts_use_pager(images->context.mounts, images->context.pager);
    images->context.volumes = volume_table_new(images->directory_fd, images->context.pager);
    return 0;
}

int images_open(struct images **out, const struct images_options *o, dsec_error *err) {
    struct images *images = must_new(struct images);
    *images = (struct images){o, join(o->state_dir, "/images"), .directory_fd = -1,
                              .repository = {.node_id = o->node_id, .staging_fd = -1},
                              .overdue_lock = PTHREAD_MUTEX_INITIALIZER};
    AUTO_FREE char *own_store = join(images->directory, "/store");
    images->store_url = o->store_url ? must_strdup(o->store_url) : join("dir:", own_store);
    images->context = (struct stack_context){&images->repository, .life = &images->life,
                                             .registries = o->pulls_on_create ? &o->registries : NULL};
    images->stacks = stack_table_new(&images->context, o->keep_mounted_ms);
    if (open_parts(images, err) < 0) {
        images_close(images, true);
        return error_code(err);
    }
    *out = images;
    return 0;
}

static void set_on_overdue(struct images *images, void (*on_overdue)(void *, const struct digest *, const char *),
                           void *context) {
    pthread_mutex_lock(&images->overdue_lock);
    images->on_overdue = on_overdue;
    images->overdue_context = context;
    pthread_mutex_unlock(&images->overdue_lock);
}

void images_start(struct images *images,
                  void (*on_overdue)(void *context, const struct digest *layer, const char *reason), void *context) {
    images->has_started = true;
    volume_table_sweep(images->context.volumes);
    mounts_sweep(images->context.mounts);
    stack_table_start(images->stacks);
    pins_start(images->repository.pins);
    set_on_overdue(images, on_overdue, context);
}

void images_interrupt(struct images *images) {
    images->life.abandoned = true;
    set_on_overdue(images, NULL, NULL);
    stack_table_stop(images->stacks);
    if (images->repository.store) store_interrupt(images->repository.store);
}

static void *remove_pins(void *repository) {
    AUTO_KEY_SET struct key_set pins = {0};
    dsec_error err;
    if (notices_list_removable(&pins, repository, PINS_FOLDER, &err) == 0) objects_remove(repository, &pins, &err);
    return NULL;
}

/* Otherwise they would hold their objects until they lapse. A store that is slow to answer does not delay the exit. */
static void try_to_unpin(const struct images *images) {
    struct repository impatient = {.node_id = images->options->node_id};
    pthread_t thread;
    if (store_open(&impatient.store, images->store_url, 0, &(dsec_error){0}) < 0) return;
    struct timespec deadline = {(time_t)(clock_monotonic_ns() / NS_PER_S) + UNPIN_WAIT_S + 1};
    if (pthread_create(&thread, NULL, remove_pins, &impatient) == 0 &&
        pthread_clockjoin_np(thread, NULL, CLOCK_MONOTONIC, &deadline) != 0) {
        store_interrupt(impatient.store);
        pthread_join(thread, NULL);
    }
    store_close(impatient.store);
}

void images_close(struct images *images, bool in_use) {
    if (!images) return;
    struct repository *r = &images->repository;
    images_interrupt(images);
    stack_table_join(images->stacks);
    if (in_use && images->context.mounts) mounts_leave_in_use(images->context.mounts);
    if (in_use && images->context.volumes) volume_table_leave_in_use(images->context.volumes);
    stack_table_free(images->stacks);
    volume_table_free(images->context.volumes);
    mounts_free(images->context.mounts);
    if (images->context.pager) pager_close(images->context.pager, in_use);
    pins_free(r->pins);
    if (r->store) store_close(r->store);
    if (!in_use && images->has_started) try_to_unpin(images);
    chunk_index_free(r->index);
    legacy_close(r->legacy);
    name_pages_fini(&images->pages);
    fd_close(&r->staging_fd);
    fd_close(&images->directory_fd);
    free(images->store_url);
    free(images->directory);
    free(images);
}

void images_exit_if_unreadable(const struct images *images) {
    pager_exit_if_aborted(images->context.pager);
}

void images_read_stats(struct images_stats *out, struct images *images) {
    pager_read_stats(&out->pager, images->context.pager);
    out->mounted_layers = mounts_count(images->context.mounts);
}

/* Even a change that has failed may have taken effect. */
static int after_change(struct images *images, const char *project, const char *name, int code) {
    stack_table_forget(images->stacks, project, name);
    return code;
}

int images_import(struct image_info **out, struct images *images, const struct warrant *warrant,
                  const struct import_request *request, int tar_fd, struct progress *progress, dsec_error *err) {
    return after_change(images, warrant->project, request->name,
                        import_archive(out, &images->repository, warrant, request, tar_fd, progress, err));
}

int images_pull(struct image_info **out, struct images *images, const struct warrant *warrant,
                const struct pull_request *request, struct progress *progress, dsec_error *err) {
    struct pull_request named = *request;
    if (!*named.name) named.name = named.reference;
    return after_change(
        images, warrant->project, named.name,
        import_from_registry(out, &images->repository, warrant, &images->options->registries, &named, progress, err));
}

int images_tag(struct image_info **out, struct images *images, const struct warrant *warrant,
               const struct tag_request *request, struct progress *progress, dsec_error *err) {
    return after_change(images, warrant->project, request->name,
                        tag_image(out, &images->repository, warrant, request, progress, err));
}

int images_remove(struct images *images, const char *project, const char *name, dsec_error *err) {
    return after_change(images, project, name, names_remove(&images->repository, project, name, err));
}

int images_inspect(struct image_info **out, struct images *images, const char *project, const char *name,
                   dsec_error *err) {
    AUTO_MANIFEST struct manifest *m = NULL;
    if (lookup_image(&m, &images->repository, project, name, err) < 0) return error_code(err);
    *out = manifest_describe(m);
    return 0;
}

int images_list(struct image_info ***out, size_t *count, struct images *images, const char *project, const char *after,
                size_t limit, dsec_error *err) {
    return name_pages_read(out, count, &images->pages, &images->repository, project, after, limit, err);
}

int images_project_has_any(bool *out, struct images *images, const char *project, dsec_error *err) {
    return names_has_any(out, &images->repository, project, err);
}

static int find_mark(bool *out, struct images *images, const char *node_id, dsec_error *err) {
    uint64_t size;
    int code = store_size(&size, images->repository.store, object_key(NODES_FOLDER, node_id).text, err);
    *out = code == 0;
    return code == 0 || code == -ENOENT ? 0 : fault_not_of_request(err);
}

int images_mark_store(struct images *images, dsec_error *err) {
    static const char mark[] = "dsec node 1\n";
    struct repository *r = &images->repository;
    if (repository_check(r, true, err) < 0) return error_code(err);
    int code = store_put(r->store, object_key(NODES_FOLDER, r->node_id).text, mark, strlen(mark), err);
    return code < 0 ? fault_not_of_request(err) : 0;
}

struct repository *images_repository(struct images *images) {
    return &images->repository;
}

int images_await_settling(struct images *images, dsec_error *err) {
    return progress_pause(&images->life, store_settle_ms(images->repository.store), err);
}

int images_store_has_mark(bool *out, struct images *images, const char *node_id, dsec_error *err) {
    if (find_mark(out, images, node_id, err) < 0) return error_code(err);
    if (*out) return 0;
    /* A mark that has just been left may not show here yet. */
    return images_await_settling(images, err) < 0 ? error_code(err) : find_mark(out, images, node_id, err);
}

int images_verify(struct verify_report *out, struct images *images, const char *project, const char *name,
                  struct progress *progress, dsec_error *err) {
    return verify_image(out, &images->repository, project, name, progress, err);
}

int images_collect(struct collect_report *out, struct images *images, bool dry_run, struct progress *progress,
                   dsec_error *err) {
    if (!dry_run && shelf_sweep(images, progress, err) < 0) return error_code(err);
    stack_table_drop_idle(images->stacks);
    return collect_unused(out, &images->repository, dry_run, progress, err);
}

const struct image_stack *images_try_stack(struct images *images, const char *project, const char *const *names,
                                           size_t count) {
    return stack_table_try(images->stacks, project, names, count);
}

int images_stack(const struct image_stack **out, struct images *images, const char *project, const char *const *names,
                 size_t count, struct stack_pulls *pulls, dsec_error *err) {
    return stack_table_get(out, images->stacks, project, names, count, pulls, err);
}

void images_hold(struct images *images, const struct image_stack *stack) {
    stack_table_hold(images->stacks, stack);
}

void images_release(struct images *images, const struct image_stack *stack) {
    stack_table_release(images->stacks, stack);
}

int images_adopt(const struct image_stack **out, struct images *images, const struct digest *paged, size_t count,
                 dsec_error *err) {
    if (count > 0 && !images->pager_has_resumed)
        return error_set(err, -ESRCH,
                         "the pager died while no daemon was running, so reads of the image may have failed");
    return images_adopt_unread(out, images, paged, count, err);
}

int images_adopt_unread(const struct image_stack **out, struct images *images, const struct digest *paged, size_t count,
                        dsec_error *err) {
    int code = stack_table_adopt(out, images->stacks, paged, count, err);
    return code == -ENOENT ? err->code = -ESRCH : code;
}

static struct stack *stack_of(const struct image_stack *shown) {
    return CONTAINER_OF(shown, struct stack, shown);
}

int images_make_volumes(struct volume_set *out, struct images *images, const struct image_stack *stack,
                        dsec_error *err) {
    return stack_make_volumes(out, stack_of(stack), &images->context, err);
}

int images_make_file_volume(struct volume *out, struct images *images, const struct image_stack *stack,
                            const char *path, dsec_error *err) {
    return stack_make_file_volume(out, stack_of(stack), &images->context, path, err);
}

int images_open_volume(int *out, struct images *images, const struct digest *name, dsec_error *err) {
    return pager_open_volume(out, images->context.pager, name, err) < 0 ? fault_not_of_request(err) : 0;
}

char *images_note_stack(const struct image_stack *stack) {
    return stack_note(stack_of(stack));
}

int images_recall_stack(struct images *images, const struct image_stack *stack, const char *note, dsec_error *err) {
    return stack_recall(stack_of(stack), images->context.mounts, note, err);
}

int images_extend(struct image_info **out, struct images *images, const struct warrant *warrant, const char *name,
                  const struct image_stack *stack, const struct added_file *files, size_t count,
                  struct progress *progress, dsec_error *err) {
    return after_change(
        images, warrant->project, name,
        stack_extend(out, stack_of(stack), &images->repository, warrant, name, files, count, progress, err));
}

int images_remount(const struct image_stack **out, struct images *images, const struct image_stack *stack,
                   dsec_error *err) {
    const struct stack *s = stack_of(stack);
    struct stack_footing footing = {s, stack_layer_count(s)};
    return stack_table_above(out, images->stacks, &footing, s->project, NULL, 0, &(struct key_set){0}, err);
}

int images_spool_directory(const struct images *images) {
    return images->repository.staging_fd;
}

int images_commit(struct image_info **out, struct images *images, const struct warrant *warrant, const char *name,
                  struct stacked_changes *changes, dsec_error *err) {
    return after_change(images, warrant->project, name,
                        stack_commit(out, stack_of(changes->stack), &images->context, warrant, name, changes, err));
}

int images_diff(struct images *images, struct diff_output *output, struct stacked_changes *changes, dsec_error *err) {
    return stack_diff(stack_of(changes->stack), &images->context, output, changes, err);
}

int images_restack(const struct image_stack **out, struct images *images, const char *project, const char *const *names,
                   size_t count, struct stacked_changes *changes, dsec_error *err) {
    return stack_restack(out, stack_of(changes->stack), &images->context, images->stacks,
                         (struct named_images){project, names, count}, changes, err);
}
