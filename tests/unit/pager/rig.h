/* A real pager on a real directory store, with the test in the daemon's place. Everything is in the scratch directory.
 */
#pragma once

#include "layer/layer_file.h"
#include "pager/pager.h"
#include "unit/base/support.h"

#include <pthread.h>

struct rig {
    struct pager *pager;
    struct pager_options options;
    char program_dir[4096], store_url[4096 + 16];
    pthread_mutex_t lock;
    struct digest overdue_layer; /* the last that was reported */
    char overdue_reason[512];
};

/* The test's state is a struct rig, not yet open. */
#define rig_test(function) cmocka_unit_test_setup_teardown(function, rig_enter, rig_leave)
int rig_enter(void **state);
int rig_leave(void **state);

/* Skips the test without root or FUSE. Returns whether it took over. */
bool rig_open(struct rig *rig);
void rig_close(struct rig *rig, bool in_use);
/* Waits for a report on the layer that holds the words. */
void rig_await_overdue(struct rig *rig, const struct digest *layer, const char *words);
/* A live helper of that name, or 0. */
pid_t rig_helper(const char *name);
void rig_kill(pid_t pid);

/* Waits for a condition that has no event of its own. */
#define await_true(condition) \
    for (int waited_ms_ = 0; !(condition); waited_ms_++) await_a_moment(waited_ms_, #condition)
void await_a_moment(int waited_ms, const char *condition);

/* Random content in one pack of its own. */
struct test_layer {
    struct digest digest, content;
    uint8_t *bytes;
    size_t size;
    struct chunk *chunks;
    uint32_t chunk_count;
    char pack_path[64];
};

/* A negative size stands for a chunk of zeros. The sizes add up to whole blocks. */
struct test_layer layer_make(const int *sizes, uint32_t count);
struct test_layer layer_make_even(uint32_t count, int size);
/* The same content in another pack. */
struct test_layer layer_repack(const struct test_layer *original);
void layer_fini(struct test_layer *layer);
#define AUTO_LAYER __attribute__((cleanup(layer_fini)))

/* For direct I/O, so that every read reaches the pager. */
int layer_open(struct rig *rig, const struct test_layer *layer);
/* 0 if the right bytes came, -EBADMSG if others did, or the read's error. From any thread. */
int layer_check(int fd, const struct test_layer *layer, size_t offset, size_t size);

/* layer_check on a thread. */
struct reader {
    int fd;
    const struct test_layer *layer;
    size_t offset, size;
    pthread_t thread;
    int result;
};

struct reader *reader_start(int fd, const struct test_layer *layer, size_t offset, size_t size);
int reader_finish(struct reader *take_reader);
