#include "base/fd.h"
#include "base/file.h"
#include "base/memory.h"
#include "pager/cache.h"
#include "unit/base/support.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum { LIMIT = 256 * KIB, ITEM_MAX = 1000 };

/* Stands for a stored chunk, and follows from its number. */
struct item {
    uint8_t hash[DIGEST_BYTES], bytes[ITEM_MAX];
    uint32_t size;
};

static struct item item_of(uint32_t number) {
    struct item item = {.size = 1 + number * 7919 % ITEM_MAX};
    digest_raw(item.hash, &number, sizeof number);
    for (size_t i = 0; i < item.size; i++) item.bytes[i] = item.hash[i % DIGEST_BYTES];
    return item;
}

static struct cache *open_cache(uint64_t limit) {
    struct cache *cache = NULL;
    dsec_error err;
    assert_works(cache_open(&cache, AT_FDCWD, "cache", limit, &err));
    return cache;
}

static void put(struct cache *cache, uint32_t number) {
    struct item item = item_of(number);
    dsec_error err;
    assert_works(cache_write(cache, item.hash, item.bytes, item.size, &err));
}

enum outcome { ABSENT, WRONG, RIGHT, AGING };

static enum outcome get(struct cache *cache, uint32_t number) {
    struct item item = item_of(number);
    struct cache_hit hit;
    if (!cache_read(&hit, cache, item.hash)) return ABSENT;
    bool right = hit.size == item.size && memcmp(hit.bytes, item.bytes, item.size) == 0;
    free(hit.bytes);
    return !right ? WRONG : hit.aging ? AGING : RIGHT;
}

static uint64_t bytes_on_disk(void) {
    AUTO_DIR DIR *listing = directory_list(AT_FDCWD, "cache");
    uint64_t bytes = 0;
    struct stat status;
    for (struct dirent *entry; (entry = directory_next(listing));)
        if (fstatat(dirfd(listing), entry->d_name, &status, 0) == 0) bytes += (uint64_t)status.st_size;
    return bytes;
}

static void it_stays_in_bounds_and_keeps_the_newest_across_restarts(void **state) {
    (void)state;
    struct cache *cache = open_cache(LIMIT);
    for (uint32_t number = 0; number < 3000; number++) {
        put(cache, number);
        assert_true(cache_size_bytes(cache) <= LIMIT);
        assert_int_not_equal(get(cache, (uint32_t)random_below(3000)), WRONG);
        if (random_below(200) > 0) continue;
        assert_int_equal(cache_size_bytes(cache), bytes_on_disk());
        cache_close(cache);
        cache = open_cache(LIMIT);
        for (uint32_t back = 0; back <= number && back < 100; back++)
            assert_int_equal(get(cache, number - back), RIGHT);
    }
    assert_int_equal(get(cache, 0), ABSENT);
    cache_close(cache);
    cache = open_cache(LIMIT / 4);
    assert_in_range(bytes_on_disk(), 1, LIMIT / 4);
    assert_int_equal(get(cache, 2999), RIGHT);
    cache_close(cache);
}

static void what_is_written_again_when_it_ages_is_never_evicted(void **state) {
    (void)state;
    struct cache *cache = open_cache(LIMIT);
    put(cache, 0);
    int renewals = 0;
    for (uint32_t number = 1; number < 2000; number++) {
        put(cache, number);
        enum outcome outcome = get(cache, 0);
        assert_in_range(outcome, RIGHT, AGING);
        if (outcome == AGING) put(cache, 0);
        renewals += outcome == AGING;
    }
    assert_in_range(renewals, 3, 6);
    cache_forget(cache, item_of(0).hash);
    assert_false(cache_has(cache, item_of(0).hash));
    cache_close(cache);
}

/* A simulation of lost power: files are cut short, scribbled on or missing. */
static void damage_files(void) {
    AUTO_DIR DIR *listing = directory_list(AT_FDCWD, "cache");
    for (struct dirent *entry; (entry = directory_next(listing));) {
        AUTO_FD int fd = openat(dirfd(listing), entry->d_name, O_WRONLY | O_CLOEXEC);
        off_t at = (off_t)random_below((uint64_t)lseek(fd, 0, SEEK_END) + 1);
        uint8_t garbage[64];
        random_fill(garbage, sizeof garbage);
        uint64_t kind = random_below(6);
        if (kind == 0) assert_int_equal(ftruncate(fd, at), 0);
        if (kind == 1) assert_int_equal(pwrite(fd, garbage, sizeof garbage, at), sizeof garbage);
        if (kind == 2) assert_int_equal(unlinkat(dirfd(listing), entry->d_name, 0), 0);
    }
}

static void it_opens_and_works_whatever_became_of_its_files(void **state) {
    (void)state;
    for (int round = 0; round < 20; round++) {
        struct cache *cache = open_cache(LIMIT);
        assert_int_equal(cache_size_bytes(cache), bytes_on_disk());
        for (uint32_t number = 0; number < 200; number++) {
            if (get(cache, number) < RIGHT) put(cache, number);
            assert_in_range(get(cache, number), RIGHT, AGING);
        }
        assert_true(bytes_on_disk() <= LIMIT);
        cache_close(cache);
        damage_files();
        put_file("cache/stray", "not ours");
    }
}

static void a_failed_write_loses_nothing_else(void **state) {
    (void)state;
    struct cache *cache = open_cache(LIMIT);
    put(cache, 1);
    dsec_error err;
    static const uint8_t large[LIMIT];
    assert_refused(cache_write(cache, item_of(2).hash, large, LIMIT, &err), -E2BIG, "larger than the whole cache");
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){2 * KIB, usual.rlim_max});
    int code = cache_write(cache, item_of(2).hash, large, 4 * KIB, &err);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_refused(code, -EFBIG, "write to the cache");
    put(cache, 3);
    assert_true(get(cache, 1) == RIGHT && get(cache, 2) == ABSENT && get(cache, 3) == RIGHT);
    cache_close(cache);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(it_stays_in_bounds_and_keeps_the_newest_across_restarts),
        scratch_test(what_is_written_again_when_it_ages_is_never_evicted),
        scratch_test(it_opens_and_works_whatever_became_of_its_files),
        scratch_test(a_failed_write_loses_nothing_else),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
