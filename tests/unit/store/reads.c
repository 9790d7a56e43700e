#include "unit/store/reads.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

#include <limits.h>
#include <seccomp.h>
#include <stdio.h>
#include <sys/stat.h>

static void on_read(struct store_read *read) {
    sem_post(&CONTAINER_OF(read, struct awaited_read, read)->ended);
}

void read_begin(struct awaited_read *out, struct store *store, const char *key, uint64_t offset, size_t size,
                void *into) {
    /* The failure is left over, as in a read that its owner uses again. */
    out->read = (struct store_read){.offset = offset, .size = size, .into = into, .done = on_read, .failure = {-EBUSY}};
    text_copy(out->read.key, sizeof out->read.key, key);
    sem_init(&out->ended, 0, 0);
    store_read_submit(store, &out->read);
}

int read_end(struct awaited_read *awaited, dsec_error *err) {
    while (sem_wait(&awaited->ended) < 0) continue;
    sem_destroy(&awaited->ended);
    *err = awaited->read.failure;
    return err->code;
}

int read_range(void *into, struct store *store, const char *key, uint64_t offset, size_t size, dsec_error *err) {
    struct awaited_read awaited;
    read_begin(&awaited, store, key, offset, size, into);
    return read_end(&awaited, err);
}

int forbid_system_call(int number) {
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    int code = seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), number, 0);
    if (code == 0) code = seccomp_load(filter);
    seccomp_release(filter);
    return code;
}

int make_3fs_mount(const char *path) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/3fs-virt/iovs", path);
    return directory_make_all(folder, 0700, (uid_t)-1, (gid_t)-1, NULL);
}

size_t count_usrbio_reads(const char *mount) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/3fs-virt/reads", mount);
    struct stat st;
    return stat(path, &st) < 0 ? 0 : (size_t)st.st_size;
}
