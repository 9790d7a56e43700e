#include "unit/pager/rig.h"

#include "base/fd.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/text.h"
#include "store/store.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { PATIENCE_MS = 60000 };

void await_a_moment(int waited_ms, const char *condition) {
    if (waited_ms > PATIENCE_MS) fail_msg("never true: %s", condition);
    poll(NULL, 0, 1);
}

/* Orphans come to this process, so its own descendants are all the helpers that there are. */
static pid_t find_descendant(pid_t parent, const char *name, pid_t except) {
    char path[320], text[4096];
    snprintf(path, sizeof path, "/proc/%d/stat", parent);
    if (file_read(text, sizeof text, AT_FDCWD, path, NULL) < 0) return 0;
    if (parent != except && strstr(text, name)) {
        AUTO_FD int pidfd = pidfd_open(parent, 0);
        if (pidfd >= 0 && fd_await(pidfd, POLLIN, 0) < 0) return parent;
    }
    if (parent == except) return 0;
    AUTO_DIR DIR *processes = directory_list(AT_FDCWD, "/proc");
    for (struct dirent *entry; processes && (entry = directory_next(processes));) {
        uint64_t pid;
        if (!text_to_number(&pid, entry->d_name, INT32_MAX)) continue;
        snprintf(path, sizeof path, "/proc/%s/status", entry->d_name);
        if (file_read(text, sizeof text, AT_FDCWD, path, NULL) < 0) continue;
        pid_t found = (pid_t)text_statistic(text, "PPid:") == parent ? find_descendant((pid_t)pid, name, except) : 0;
        if (found) return found;
    }
    return 0;
}

pid_t rig_helper(const char *name) {
    return find_descendant(getpid(), name, 0);
}

void rig_kill(pid_t pid) {
    AUTO_FD int pidfd = pidfd_open(pid, 0);
    if (pidfd >= 0 && pidfd_send_signal(pidfd, SIGKILL, NULL, 0) == 0) fd_await(pidfd, POLLIN, PATIENCE_MS);
}

static int place(void *context, pid_t pid, dsec_error *err) {
    (void)context, (void)pid, (void)err;
    return 0;
}

static int sweep(void *context, pid_t keep, dsec_error *err) {
    (void)context, (void)err;
    for (pid_t pid; (pid = find_descendant(getpid(), "(dsec-", keep));) rig_kill(pid);
    return 0;
}

static void on_overdue(void *context, const struct digest *layer, const char *reason) {
    struct rig *rig = context;
    pthread_mutex_lock(&rig->lock);
    rig->overdue_layer = *layer;
    text_copy(rig->overdue_reason, sizeof rig->overdue_reason, reason);
    pthread_mutex_unlock(&rig->lock);
}

static bool was_reported(struct rig *rig, const struct digest *layer, const char *words) {
    pthread_mutex_lock(&rig->lock);
    bool reported = digest_equal(&rig->overdue_layer, layer) && strstr(rig->overdue_reason, words);
    pthread_mutex_unlock(&rig->lock);
    return reported;
}

void rig_await_overdue(struct rig *rig, const struct digest *layer, const char *words) {
    await_true(was_reported(rig, layer, words));
}

int rig_enter(void **state) {
    static struct rig rig;
    void *unused = NULL;
    if (scratch_enter(&unused) != 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) < 0) return -1;
    rig = (struct rig){
        .options = {".", rig.program_dir, rig.store_url, 64 * MIB, PATIENCE_MS, {place, sweep}, on_overdue, &rig},
        .lock = PTHREAD_MUTEX_INITIALIZER};
    char here[4096];
    if (!realpath("/proc/self/exe", rig.program_dir) || !getcwd(here, sizeof here)) return -1;
    *strrchr(rig.program_dir, '/') = '\0';
    snprintf(rig.store_url, sizeof rig.store_url, "dir:%s/store", here);
    struct store *store;
    dsec_error err;
    assert_works(store_open(&store, rig.store_url, 0, &err));
    assert_works(store_create(store, &err));
    store_close(store);
    assert_works(directory_make_all("store/" PACKS_FOLDER, 0700, (uid_t)-1, (gid_t)-1, &err));
    assert_works(directory_make_all("images/" PAGER_LAYERS_FOLDER, 0700, (uid_t)-1, (gid_t)-1, &err));
    *state = &rig;
    return 0;
}

/* The keeper would hide a crash by starting another pager. Under ctest, stderr is a pipe, so they log to this file. */
static bool helper_has_crashed(void) {
    static char log[MIB];
    if (file_read(log, sizeof log, AT_FDCWD, "images/pager.log", NULL) < 0) return false;
    bool crashed = strstr(log, "Sanitizer") || strstr(log, "runtime error:") || strstr(log, "Assertion") ||
                   strstr(log, "signal 11");
    if (crashed) fputs(log, stderr);
    return crashed;
}

int rig_leave(void **state) {
    rig_close(*state, false);
    bool unclean = rig_helper("(dsec-") != 0 || helper_has_crashed();
    sweep(NULL, 0, NULL);
    void *unused = NULL;
    return scratch_leave(&unused) != 0 || unclean ? -1 : 0;
}

bool rig_open(struct rig *rig) {
    if (geteuid() != 0 || access("/dev/fuse", W_OK) < 0) {
        print_message("this needs root and FUSE\n");
        skip();
    }
    bool resumed = false;
    dsec_error err;
    assert_works(pager_open(&rig->pager, &resumed, &rig->options, &err));
    return resumed;
}

void rig_close(struct rig *rig, bool in_use) {
    pager_close(rig->pager, in_use);
    rig->pager = NULL;
}

static void put_bytes(const char *path, const struct buffer *bytes) {
    AUTO_FD int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    assert_int_equal(fd_write_all(fd, buffer_data(bytes), buffer_size(bytes)), 0);
}

/* Chunks that are to be stored have a stored_size that is not 0. */
static void publish(struct test_layer *layer) {
    AUTO_BUFFER struct buffer pack = {0}, file = {0};
    const uint8_t *content = layer->bytes;
    for (struct chunk *chunk = layer->chunks; chunk < layer->chunks + layer->chunk_count; content += chunk++->size) {
        if (chunk->stored_size == 0) continue;
        digest_raw(chunk->hash, content, chunk->size);
        chunk->pack_offset = (uint32_t)buffer_size(&pack);
        chunk->stored_size = chunk_encode(buffer_reserve(&pack, CHUNK_STORED_MAX), content, chunk->size);
        buffer_commit(&pack, chunk->stored_size);
    }
    char digits[PACK_ID_DIGITS + 1], path[128];
    struct pack_id id;
    random_hex(digits, PACK_ID_DIGITS);
    memcpy(id.digits, digits, PACK_ID_DIGITS);
    struct pack_key key = pack_key(&id);
    snprintf(layer->pack_path, sizeof layer->pack_path, "store/%s", key.text);
    put_bytes(layer->pack_path, &pack);

    buffer_append(&file, (char[LAYER_BLOCK]){0}, LAYER_BLOCK);
    layer_file_finish(&file, layer->size, layer->chunks, layer->chunk_count, &id, 1);
    struct layer_view view;
    dsec_error err;
    assert_works(layer_view_init(&view, buffer_data(&file), buffer_size(&file), &err));
    layer_content_digest(&layer->content, &view);
    digest_of_bytes(&layer->digest, buffer_data(&file), buffer_size(&file));
    snprintf(path, sizeof path, "images/" PAGER_LAYERS_FOLDER "/%s", layer->digest.hex);
    put_bytes(path, &file);
}

struct test_layer layer_make(const int *sizes, uint32_t count) {
    struct test_layer layer = {.chunks = must_calloc(count, sizeof(struct chunk)), .chunk_count = count};
    for (uint32_t i = 0; i < count; i++) layer.size += (size_t)abs(sizes[i]);
    uint8_t *content = layer.bytes = must_calloc(layer.size, 1);
    for (uint32_t i = 0; i < count; content += layer.chunks[i++].size) {
        layer.chunks[i] = (struct chunk){.size = (uint32_t)abs(sizes[i]), .stored_size = sizes[i] > 0};
        if (sizes[i] > 0) random_fill(content, (size_t)sizes[i]);
    }
    publish(&layer);
    return layer;
}

struct test_layer layer_make_even(uint32_t count, int size) {
    AUTO_FREE int *sizes = must_calloc(count, sizeof *sizes);
    for (uint32_t i = 0; i < count; i++) sizes[i] = size;
    return layer_make(sizes, count);
}

struct test_layer layer_repack(const struct test_layer *original) {
    struct test_layer layer = *original;
    layer.bytes = must_copy(layer.bytes, layer.size);
    layer.chunks = must_copy(layer.chunks, layer.chunk_count * sizeof *layer.chunks);
    publish(&layer);
    return layer;
}

void layer_fini(struct test_layer *layer) {
    free(layer->bytes);
    free(layer->chunks);
}

int layer_open(struct rig *rig, const struct test_layer *layer) {
    int fd = -1;
    dsec_error err;
    assert_works(pager_open_blob(&fd, rig->pager, &layer->digest, &err));
    assert_int_equal(fcntl(fd, F_SETFL, O_DIRECT), 0);
    return fd;
}

int layer_check(int fd, const struct test_layer *layer, size_t offset, size_t size) {
    AUTO_FREE uint8_t *bytes = must_realloc(NULL, size);
    ssize_t got = pread(fd, bytes, size, (off_t)offset);
    if (got < 0) return -errno;
    size_t expected = size < layer->size - offset ? size : layer->size - offset;
    return (size_t)got == expected && memcmp(bytes, layer->bytes + offset, expected) == 0 ? 0 : -EBADMSG;
}

static void *read_and_check(void *context) {
    struct reader *reader = context;
    reader->result = layer_check(reader->fd, reader->layer, reader->offset, reader->size);
    return NULL;
}

struct reader *reader_start(int fd, const struct test_layer *layer, size_t offset, size_t size) {
    struct reader *reader = must_new(struct reader);
    *reader = (struct reader){fd, layer, offset, size};
    assert_int_equal(pthread_create(&reader->thread, NULL, read_and_check, reader), 0);
    return reader;
}

int reader_finish(struct reader *take_reader) {
    AUTO_FREE struct reader *reader = take_reader;
    pthread_join(reader->thread, NULL);
    return reader->result;
}
