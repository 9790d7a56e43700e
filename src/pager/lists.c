#include "pager/lists.h"

#include "base/random.h"
#include "pager/blob_links.h"
#include "pager/prefetch.h"

#include <stdio.h>
#include <utlist.h>

enum {
    LISTS_WANTED = 4,
    LISTS_READ_MAX = 8, /* some may be damaged, and nodes may publish at the same moment */
    LIST_NAME_DIGITS = 16,
    THREADS_MAX = 8,
    TASKS_MAX = 1024,
};

/* The work on one image. */
struct list_task {
    struct digest image;
    struct stack_layers *layers;
    bool is_publication;
    struct prefetch_list list; /* to publish, or as loaded */
    uint32_t *sizes;           /* of the entries to publish */
    uint32_t layer_count;      /* that they may name */
    uint64_t mark;
    struct list_task *prev, *next;
};

struct known_lists {
    struct prefetch_list lists[LISTS_READ_MAX];
    size_t count, name_count;
};

static void known_lists_fini(struct known_lists *known) {
    for (size_t i = 0; i < known->count; i++) free(known->lists[i].entries);
}
#define AUTO_KNOWN __attribute__((cleanup(known_lists_fini)))

static int load_lists(struct known_lists *known, struct store *store, const struct list_task *task, dsec_error *err) {
    char key[STORE_KEY_MAX];
    int folder_length = snprintf(key, sizeof key, PREFETCH_FOLDER "/%s", task->image.hex);
    AUTO_LISTING struct store_listing listing = {0};
    if (store_list(&listing, store, key, err) < 0) return error_code(err);
    known->name_count = listing.count;
    for (size_t i = 0; i < listing.count && i < LISTS_READ_MAX; i++) {
        snprintf(key + folder_length, sizeof key - (size_t)folder_length, "/%s", listing.names[i]);
        AUTO_BUFFER struct buffer stored = {0};
        int code = store_get(&stored, store, key, PREFETCH_STORED_MAX, err);
        if (code == -ENOENT || code == -EFBIG) continue;
        if (code < 0) return code;
        known->count += prefetch_list_decode(&known->lists[known->count], buffer_data(&stored), buffer_size(&stored),
                                             task->layers->contents, task->layers->count);
    }
    return 0;
}

static int perform(struct list_task *task, struct store *store, dsec_error *err) {
    AUTO_KNOWN struct known_lists known = {0};
    int code = load_lists(&known, store, task, err);
    if (!task->is_publication) task->list = prefetch_lists_interleave(known.lists, known.count);
    if (!task->is_publication || code < 0) return code;
    if (known.count >= LISTS_WANTED || known.name_count >= LISTS_READ_MAX ||
        !prefetch_list_adds_much(&task->list, task->sizes, known.lists, known.count))
        return 0;
    char name[LIST_NAME_DIGITS + 1], key[STORE_KEY_MAX];
    random_hex(name, LIST_NAME_DIGITS);
    snprintf(key, sizeof key, PREFETCH_FOLDER "/%s/%s", task->image.hex, name);
    AUTO_BUFFER struct buffer stored = {0};
    prefetch_list_encode(&stored, &task->list, task->layers->contents, task->layer_count);
    return store_put(store, key, buffer_data(&stored), buffer_size(&stored), err);
}

static uint64_t *published_mark(struct lists *lists, const struct digest *image) {
    return &lists->published[blob_inode(image) % COUNT_OF(lists->published)];
}

static void conclude(struct engine *engine, struct list_task *take_task, bool succeeded) {
    AUTO_FREE struct list_task *task = take_task;
    if (task->is_publication) {
        if (succeeded) *published_mark(&engine->lists, &task->image) = task->mark;
        engine->lists.publishing = false;
        engine->lists.unpublished--;
        free(task->list.entries);
        free(task->sizes);
    } else {
        prefetch_add(engine, task->layers, task->list);
    }
    stack_layers_unref(task->layers);
    engine_wake(engine);
}

/* Publications go one at a time, so that each sees the last. */
static struct list_task *take_next(struct lists *lists) {
    struct list_task *task = lists->tasks;
    while (task && task->is_publication && lists->publishing) task = task->next;
    if (!task) return NULL;
    DL_DELETE(lists->tasks, task);
    lists->task_count--;
    lists->publishing |= task->is_publication;
    return task;
}

static void *work(void *context) {
    struct engine *engine = context;
    engine_lock(engine);
    for (struct list_task *task; (task = take_next(&engine->lists));) {
        engine_unlock(engine);
        dsec_error err;
        int code = perform(task, engine->store, &err);
        engine_lock(engine);
        if (code < 0) engine_warn(engine, task->is_publication ? "publish a list" : "load a list", err.message);
        conclude(engine, task, code == 0);
    }
    engine->lists.thread_count--;
    engine_unlock(engine);
    return NULL;
}

static void enqueue(struct engine *engine, struct list_task task) {
    struct lists *lists = &engine->lists;
    struct list_task *queued = must_copy(&task, sizeof task);
    queued->layers->references++;
    DL_APPEND(lists->tasks, queued);
    lists->task_count++;
    lists->unpublished += task.is_publication;
    pthread_t thread;
    if (lists->thread_count == THREADS_MAX || pthread_create(&thread, NULL, work, engine) != 0) return;
    pthread_detach(thread);
    lists->thread_count++;
}

void lists_prefetch(struct engine *engine, const struct pager_stack *stack) {
    struct stack_layers *layers = stack_layers_new(engine, stack);
    for (uint32_t i = stack->image_count; i-- > 0 && engine->lists.task_count < TASKS_MAX;)
        enqueue(engine, (struct list_task){.image = stack->images[i].digest, .layers = layers});
    stack_layers_unref(layers);
}

struct touch {
    uint64_t order;
    struct prefetch_entry entry;
    uint32_t size;
};

static int by_order(const void *left, const void *right) {
    const struct touch *a = left, *b = right;
    return (a->order > b->order) - (a->order < b->order);
}

static void gather_touches(struct buffer *out, const struct engine *engine, const struct stack_layers *layers) {
    for (uint32_t layer = 0; layer < layers->count; layer++) {
        const struct blob *blob = blobs_find(&engine->blobs, layers->inodes[layer]);
        for (uint32_t chunk = 0; blob && chunk < blob->chunk_count; chunk++) {
            if (!blob->touch_order[chunk]) continue;
            struct touch touch = {blob->touch_order[chunk], {layer, chunk}, blob->chunks[chunk].stored_size};
            buffer_append(out, &touch, sizeof touch);
        }
    }
    if (buffer_size(out) > 0)
        qsort(buffer_data(out), buffer_size(out) / sizeof(struct touch), sizeof(struct touch), by_order);
}

static void fill_publication(struct list_task *task, const struct touch *touches, size_t count) {
    struct prefetch_list *list = &task->list;
    list->entries = must_calloc(count, sizeof *list->entries);
    task->sizes = must_calloc(count, sizeof *task->sizes);
    uint64_t bytes = 0;
    for (size_t i = 0; i < count && list->count < PREFETCH_ENTRIES_MAX; i++) {
        if (touches[i].entry.layer >= task->layer_count) continue;
        bytes += touches[i].size;
        if (bytes > PREFETCH_BYTES_MAX) break;
        task->sizes[list->count] = touches[i].size;
        list->entries[list->count++] = touches[i].entry;
        task->mark = blob_inode(&task->image) + touches[i].order;
    }
}

void lists_publish(struct engine *engine, const struct pager_stack *stack) {
    struct stack_layers *layers = stack_layers_new(engine, stack);
    AUTO_BUFFER struct buffer touches = {0};
    gather_touches(&touches, engine, layers);
    for (uint32_t i = 0; i < stack->image_count && engine->lists.task_count < TASKS_MAX; i++) {
        struct list_task task = {stack->images[i].digest, layers, true, .layer_count = stack->images[i].layers_end};
        fill_publication(&task, (struct touch *)buffer_data(&touches), buffer_size(&touches) / sizeof(struct touch));
        /* Most runs read nothing that the run before did not, and the store need not hear of those. */
        if (task.list.count > 0 && task.mark != *published_mark(&engine->lists, &task.image)) {
            enqueue(engine, task);
        } else {
            free(task.list.entries);
            free(task.sizes);
        }
    }
    stack_layers_unref(layers);
}
