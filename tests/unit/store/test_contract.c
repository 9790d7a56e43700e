/* What store.h promises, of every driver.
 *
 *   no arguments     dir; 3fs, with the test double that LD_LIBRARY_PATH leads to; dir where io_uring is forbidden
 *   URL              that store, which must be empty
 *   URL long         a listing of more than one of S3's pages
 *   URL CODE WORDS   a store that is set up wrongly, and must fail with that errno and those words */
#include "base/memory.h"
#include "base/remove.h"
#include "unit/base/support.h"
#include "unit/store/reads.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static const char *url, *wanted_code, *wanted_words;
static struct store *store;

static int open_store(void **state) {
    (void)state;
    dsec_error err;
    assert_works(store_open(&store, url, 0, &err));
    assert_works(store_create(store, &err));
    return 0;
}

static int close_store(void **state) {
    (void)state;
    store_close(store);
    return 0;
}

static void put_text(const char *key, const char *text) {
    dsec_error err;
    assert_works(store_put(store, key, text, strlen(text), &err));
}

static void assert_holds(const char *key, const void *data, size_t size) {
    dsec_error err;
    AUTO_BUFFER struct buffer got = {0};
    uint64_t stated;
    assert_works(store_get(&got, store, key, size, &err));
    assert_works(store_size(&stated, store, key, &err));
    assert_int_equal(buffer_size(&got), size);
    assert_int_equal(stated, size);
    assert_true(size == 0 || memcmp(buffer_data(&got), data, size) == 0);
}

static void assert_missing(const char *key) {
    dsec_error err;
    AUTO_BUFFER struct buffer got = {0};
    uint64_t size;
    assert_refused(store_get(&got, store, key, 100, &err), -ENOENT, key);
    assert_refused(store_size(&size, store, key, &err), -ENOENT, key);
    assert_refused(read_range(&size, store, key, 0, 1, &err), -ENOENT, key);
    assert_int_equal(buffer_size(&got), 0);
}

/* Each name is followed by a space. */
static void assert_lists(const char *folder, const char *names) {
    dsec_error err;
    AUTO_LISTING struct store_listing listing = {0};
    AUTO_BUFFER struct buffer joined = {0};
    assert_works(store_list(&listing, store, folder, &err));
    for (size_t i = 0; i < listing.count; i++) {
        buffer_append_text(&joined, listing.names[i]);
        buffer_append_text(&joined, " ");
    }
    buffer_append(&joined, "", 1);
    assert_string_equal(buffer_data(&joined), names);
}

static void object_lasts_from_its_put_to_its_removal(void **state) {
    (void)state;
    dsec_error err;
    assert_missing("life/a/b");
    put_text("life/a/b", "text");
    put_text("life/a/b", "text");
    assert_works(store_tidy(store, &err));
    assert_holds("life/a/b", "text", 4);
    assert_works(store_remove(store, "life/a/b", &err));
    assert_works(store_remove(store, "life/a/b", &err));
    assert_missing("life/a/b");
    assert_lists("life/a", "");
}

static void empty_object_is_not_a_missing_one(void **state) {
    (void)state;
    dsec_error err;
    char byte;
    assert_works(store_put(store, "empty/one", NULL, 0, &err));
    assert_holds("empty/one", "", 0);
    assert_lists("empty", "one ");
    assert_refused(read_range(&byte, store, "empty/one", 0, 1, &err), -ENODATA, "empty/one");
}

static void get_appends_and_a_failed_one_adds_nothing(void **state) {
    (void)state;
    dsec_error err;
    static char large[MIB];
    AUTO_BUFFER struct buffer got = {0};
    put_text("get/small", "tail");
    assert_works(store_put(store, "get/large", large, sizeof large, &err));
    buffer_append_text(&got, "head ");
    assert_refused(store_get(&got, store, "get/large", sizeof large - 1, &err), -EFBIG, "get/large");
    assert_works(store_get(&got, store, "get/small", 4, &err));
    assert_int_equal(buffer_size(&got), 9);
    assert_memory_equal(buffer_data(&got), "head tail", 9);
}

static void listing_is_sorted_and_one_level_deep(void **state) {
    (void)state;
    const char *keys[] = {"list/b", "list/a-1", "list/a/x", "list/a/y/z", "list/B", "listed/not"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) put_text(keys[i], "x");
    assert_lists("list", "B a a-1 b ");
    assert_lists("list/a", "x y ");
    assert_lists("list/nothing", "");
    assert_lists("lis", "");
}

static void every_allowed_character_and_length_works(void **state) {
    (void)state;
    put_text("odd/a+b:c@d/Z_9-.+:@", "plus");
    assert_holds("odd/a+b:c@d/Z_9-.+:@", "plus", 4);
    assert_lists("odd", "a+b:c@d ");
    assert_lists("odd/a+b:c@d", "Z_9-.+:@ ");
    char longest[STORE_KEY_MAX] = "";
    memset(longest, 'k', sizeof longest - 1);
    longest[255] = '/';
    put_text(longest, "long");
    assert_holds(longest, "long", 4);
}

static void bad_keys_and_ranges_are_refused(void **state) {
    (void)state;
    dsec_error err;
    char long_part[257] = "", long_key[STORE_KEY_MAX + 1] = "";
    memset(long_part, 'k', sizeof long_part - 1);
    for (size_t i = 0; i < STORE_KEY_MAX; i++) long_key[i] = i % 100 == 99 ? '/' : 'k';
    const char *keys[] = {"/a", "a/", "a//b", "..", "a/../b", ".incoming/a", "a b", "a?b", "a%41", "é", long_part};
    struct buffer got = {0};
    struct store_listing listing;
    uint64_t size;
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        assert_refused(store_put(store, keys[i], "x", 1, &err), -EINVAL, "cannot be a key");
        assert_refused(store_get(&got, store, keys[i], 1, &err), -EINVAL, "cannot be a key");
        assert_refused(store_size(&size, store, keys[i], &err), -EINVAL, "cannot be a key");
        assert_refused(store_remove(store, keys[i], &err), -EINVAL, "cannot be a key");
        assert_refused(store_list(&listing, store, keys[i], &err), -EINVAL, "cannot be a key");
        assert_refused(read_range(&size, store, keys[i], 0, 1, &err), -EINVAL, "cannot be a key");
    }
    assert_refused(store_remove(store, "", &err), -EINVAL, "cannot be a key");
    assert_refused(store_put(store, long_key, "x", 1, &err), -EINVAL, "at most 511");
    assert_refused(read_range(&size, store, "a", 0, 0, &err), -EINVAL, "1 to");
    assert_refused(read_range(&size, store, "a", 0, STORE_READ_MAX + 1, &err), -EINVAL, "1 to");
    assert_refused(read_range(&size, store, "a", UINT64_MAX, 1, &err), -EINVAL, "offset");
}

static void reads_in_parallel_get_their_own_bytes_and_end_before_close(void **state) {
    enum { SIZE = STORE_READ_MAX + 1000, COUNT = 400 };
    dsec_error err;
    static uint8_t content[SIZE];
    static struct awaited_read reads[COUNT];
    random_fill(content, SIZE);
    assert_works(store_put(store, "reads/large", content, SIZE, &err));
    for (size_t i = 0; i < COUNT; i++) {
        size_t size = i == 0 ? STORE_READ_MAX : 1 + random_below(i % 100 ? 20000 : STORE_READ_MAX);
        uint64_t offset = i % 7 ? random_below(SIZE - size) : SIZE - size;
        read_begin(&reads[i], store, "reads/large", offset, size, must_calloc(size, 1));
    }
    close_store(state);
    open_store(state);
    for (size_t i = 0; i < COUNT; i++) {
        AUTO_FREE void *got = reads[i].read.into;
        assert_int_equal(sem_trywait(&reads[i].ended), 0);
        assert_int_equal(sem_trywait(&reads[i].ended), -1);
        err = reads[i].read.failure;
        assert_works(err.code);
        assert_true(memcmp(got, content + reads[i].read.offset, reads[i].read.size) == 0);
    }
}

enum { RACE_BYTES = 100000, RACE_ROUNDS = 25 };

struct racer {
    pthread_t thread;
    char own_key[32];
    dsec_error err;
};

/* The folders come and go under the puts, and the shared object is replaced under the gets. */
static void *race(void *argument) {
    static const char content[RACE_BYTES];
    struct racer *r = argument;
    for (int round = 0; round < RACE_ROUNDS; round++) {
        AUTO_BUFFER struct buffer got = {0};
        if (store_put(store, "race/shared", content, sizeof content, &r->err) < 0 ||
            store_put(store, r->own_key, "x", 1, &r->err) < 0 || store_get(&got, store, r->own_key, 1, &r->err) < 0 ||
            store_remove(store, r->own_key, &r->err) < 0 ||
            store_get(&got, store, "race/shared", sizeof content, &r->err) < 0)
            break;
        if (buffer_size(&got) != 1 + sizeof content) error_describe(&r->err, -EIO, "got part of an object");
    }
    return NULL;
}

static void puts_are_atomic_beside_other_puts_and_removals(void **state) {
    dsec_error err;
    close_store(state);
    assert_works(store_open(&store, url, 60000, &err));
    struct racer racers[3] = {0};
    for (size_t i = 0; i < COUNT_OF(racers); i++) {
        snprintf(racers[i].own_key, sizeof racers[i].own_key, "race/a/b/%zu", i);
        assert_int_equal(pthread_create(&racers[i].thread, NULL, race, &racers[i]), 0);
    }
    for (size_t i = 0; i < COUNT_OF(racers); i++) pthread_join(racers[i].thread, NULL);
    for (size_t i = 0; i < COUNT_OF(racers); i++) check_works(racers[i].err.code, &racers[i].err, __FILE__, __LINE__);
}

enum { MODEL_FOLDERS = 3, MODEL_NAMES = 4, MODEL_BYTES_MAX = 5000, MODEL_STEPS = 300 };

struct model_object {
    bool exists;
    size_t size;
    uint8_t content[MODEL_BYTES_MAX];
};

static void check_random_read(const char *key, const struct model_object *object) {
    dsec_error err;
    uint8_t got[MODEL_BYTES_MAX];
    size_t offset = random_below(object->size + 3), size = 1 + random_below(object->size / 2 + 1);
    int code = (random_below(2) ? read_range : store_read_once)(got, store, key, offset, size, &err);
    assert_int_equal(code, !object->exists ? -ENOENT : offset + size > object->size ? -ENODATA : 0);
    if (code == 0) assert_memory_equal(got, object->content + offset, size);
}

static void random_calls_agree_with_a_model(void **state) {
    (void)state;
    dsec_error err;
    static struct model_object model[MODEL_FOLDERS][MODEL_NAMES];
    for (size_t i = 0; i < (size_t)MODEL_FOLDERS * MODEL_NAMES; i++) {
        struct model_object *object = &model[i / MODEL_NAMES][i % MODEL_NAMES];
        *object = (struct model_object){.size = random_below(random_below(4) ? MODEL_BYTES_MAX : 3)};
        random_fill(object->content, object->size);
    }
    for (int step = 0; step < MODEL_STEPS; step++) {
        int row = (int)random_below(MODEL_FOLDERS), column = (int)random_below(MODEL_NAMES);
        struct model_object *object = &model[row][column];
        char folder[32], key[64], names[64] = "";
        snprintf(folder, sizeof folder, "model/f+%d", row);
        snprintf(key, sizeof key, "%s/n:%d", folder, column);
        uint64_t action = random_below(8);
        if (action < 2) assert_works(store_put(store, key, object->content, object->size, &err));
        if (action == 2) assert_works(store_remove(store, key, &err));
        if (action <= 2) object->exists = action < 2;
        if (action == 3 && object->exists) assert_holds(key, object->content, object->size);
        if (action == 3 && !object->exists) assert_missing(key);
        for (int i = 0; action == 4 && i < MODEL_NAMES; i++)
            if (model[row][i].exists) snprintf(names + strlen(names), sizeof names - strlen(names), "n:%d ", i);
        if (action == 4) assert_lists(folder, names);
        if (action > 4) check_random_read(key, object);
    }
}

static void long_listing_is_whole(void **state) {
    (void)state;
    enum { COUNT = 1010 };
    dsec_error err;
    char key[32];
    for (int i = 0; i < COUNT; i++) {
        snprintf(key, sizeof key, "l+/%04d+:@%s", i, i % 100 == 99 ? "/inner" : "");
        put_text(key, "");
    }
    AUTO_LISTING struct store_listing listing = {0};
    assert_works(store_list(&listing, store, "l+", &err));
    assert_int_equal(listing.count, COUNT);
    for (int i = 0; i < COUNT; i++) {
        snprintf(key, sizeof key, "%04d+:@", i);
        assert_string_equal(listing.names[i], key);
    }
}

static void unusable_store_is_not_taken_for_an_empty_one(void **state) {
    (void)state;
    dsec_error err;
    struct buffer got = {0};
    struct store_listing listing;
    uint64_t size;
    int code = error_from_name(wanted_code);
    assert_refused(store_get(&got, store, "a/b", 1, &err), code, wanted_words);
    assert_refused(store_size(&size, store, "a/b", &err), code, wanted_words);
    assert_refused(store_list(&listing, store, "a", &err), code, wanted_words);
    assert_refused(read_range(&size, store, "a/b", 0, 1, &err), code, wanted_words);
    print_message("%s\n", err.message);
}

#define store_test(function) cmocka_unit_test_setup_teardown(function, open_store, close_store)

static int test_store(const char *name, const char *its_url) {
    const struct CMUnitTest tests[] = {
        store_test(object_lasts_from_its_put_to_its_removal),
        store_test(empty_object_is_not_a_missing_one),
        store_test(get_appends_and_a_failed_one_adds_nothing),
        store_test(listing_is_sorted_and_one_level_deep),
        store_test(every_allowed_character_and_length_works),
        store_test(bad_keys_and_ranges_are_refused),
        store_test(reads_in_parallel_get_their_own_bytes_and_end_before_close),
        store_test(puts_are_atomic_beside_other_puts_and_removals),
        store_test(random_calls_agree_with_a_model),
    };
    url = its_url;
    print_message("%s\n", name);
    return cmocka_run_group_tests_name(name, tests, NULL, NULL);
}

int main(int argc, char **argv) {
    if (argc == 2) return test_store("the given store", argv[1]);
    if (argc > 2) {
        const struct CMUnitTest long_tests[] = {store_test(long_listing_is_whole)};
        const struct CMUnitTest unusable_tests[] = {store_test(unusable_store_is_not_taken_for_an_empty_one)};
        url = argv[1], wanted_code = argv[2], wanted_words = argv[3];
        return wanted_words ? cmocka_run_group_tests(unusable_tests, NULL, NULL)
                            : cmocka_run_group_tests(long_tests, NULL, NULL);
    }
    char scratch[] = "/tmp/dsec-unit-XXXXXX";
    if (!mkdtemp(scratch) || chdir(scratch) < 0 || make_3fs_mount("mount") < 0) return 1;
    int failed = test_store("dir", "dir:ring") + test_store("3fs, with a test double", "3fs:mount/store");
    if (count_usrbio_reads("mount") == 0) print_error("no read reached the double\n"), failed++;
    failed += forbid_system_call(SYS_io_uring_setup) < 0 || test_store("dir without io_uring", "dir:threads");
    return remove_tree(AT_FDCWD, scratch, NULL) < 0 || failed;
}
