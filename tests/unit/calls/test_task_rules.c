#include "base/memory.h"
#include "calls/task_rules.h"
#include "unit/base/support.h"

#include <stdio.h>
#include <string.h>

static Dsec__V1__Task task;
static Dsec__V1__CallLimits limits;
static dsec_error err;

static void reset(void) {
    dsec__v1__task__init(&task);
    dsec__v1__call_limits__init(&limits);
    task.image = "base";
}

static void give_files(char *const *paths, size_t count) {
    static Dsec__V1__CallFile files[1025], *list[1025];
    for (size_t i = 0; i < count; i++) {
        dsec__v1__call_file__init(list[i] = &files[i]);
        files[i].path = paths[i];
    }
    task.files = list;
    task.n_files = count;
}

static int check_file(char *path) {
    give_files(&path, 1);
    return task_check(&task, &err);
}

/* The second value is refused with those words, and the first accepted. */
#define assert_boundary(field, good, bad, code, words)        \
    do {                                                      \
        (field) = (bad);                                      \
        assert_refused(task_check(&task, &err), code, words); \
        (field) = (good);                                     \
        assert_works(task_check(&task, &err));                \
    } while (0)

static void limits_have_defaults_and_exact_bounds(void **state) {
    (void)state;
    reset();
    Dsec__V1__CallLimits run = task_run_limits(&task, AMOUNT_NO_LIMIT);
    assert_true(run.timeout_ms == 10000 && task_compile_limits(&task, AMOUNT_NO_LIMIT).timeout_ms == 60000);
    assert_true(run.memory_bytes == 2 * GIB && run.scratch_bytes == GIB && run.output_bytes == 16 * MIB);
    assert_true(run.max_processes == 1024 && run.millicpus == 0);
    task.run_limits = &limits;
    assert_boundary(limits.timeout_ms, 3600000, 3600001, -EINVAL, "run limits: the timeout");
    assert_boundary(limits.scratch_bytes, GIB, GIB + 1, -EINVAL, "half of the memory");
    assert_boundary(limits.output_bytes, 64 * MIB, 64 * MIB + 1, -EINVAL, "output limit");
    assert_boundary(limits.millicpus, 10, 9, -EINVAL, "CPU limit");
    assert_boundary(limits.max_processes, 1, UINT32_MAX, -EINVAL, "processes");
    reset();
    task.compile_limits = &limits;
    assert_boundary(limits.memory_bytes, 8 * MIB, 8 * MIB - 1, -EINVAL, "compile limits: a memory limit");
    assert_int_equal(task_compile_limits(&task, AMOUNT_NO_LIMIT).scratch_bytes, 4 * MIB);
}

static void counts_and_sizes_have_exact_bounds(void **state) {
    (void)state;
    static char names[1025][8], *paths[1025];
    static uint8_t text[64 * KIB];
    static ProtobufCBinaryData words[10001];
    reset();
    for (unsigned i = 0; i < COUNT_OF(paths); i++) sprintf(paths[i] = names[i], "%u", i);
    give_files(paths, COUNT_OF(paths));
    assert_boundary(task.n_files, 1024, 1025, -E2BIG, "1024 files");
    task.fetch = paths;
    assert_boundary(task.n_fetch, 256, 257, -E2BIG, "256 paths");
    task.inputs = task.args = task.env = words;
    assert_boundary(task.n_inputs, 10000, 10001, -E2BIG, "10000 inputs");
    words[0].data = memset(text, 'a', sizeof text);
    task.n_args = 2;
    assert_boundary(words[0].len, 64 * KIB - 2, 64 * KIB - 1, -E2BIG, "64 KiB");
    assert_boundary(text[9], 'a', 0, -EINVAL, "NUL");
    assert_boundary(task.n_env, 0, 1, -EINVAL, "NAME=VALUE");
    assert_boundary(task.image, "base", "", -EINVAL, "no image");
    task.constraints = paths;
    task.n_constraints = 1;
    assert_boundary(paths[0], "zone=a", "=a", -EINVAL, "=a");
    Dsec__V1__DeviceRequest device = DSEC__V1__DEVICE_REQUEST__INIT, *devices[] = {&device};
    task.devices = devices;
    task.n_devices = 1;
    assert_boundary(device.kind, "gpu", "", -EINVAL, "device");
}

static void paths_stay_clear_of_what_is_not_the_steps(void **state) {
    (void)state;
    static char *const good[] = {"a", "./a", "a/./b", "/etc/a", "..a/b..", "...", "dev/a", "/devil", "é \n*"};
    static char *const bad[][2] = {{"", "is empty"},       {"../a", "\"..\""},         {"a/..", "\"..\""},
                                   {"a//b", "empty name"}, {"a/", "directory"},        {".", "directory"},
                                   {"/", "directory"},     {"/./proc/1/mem", "/proc"}, {"/sys", "/sys"},
                                   {"/dev/shm/a", "/dev"}};
    reset();
    for (size_t i = 0; i < COUNT_OF(good); i++) assert_works(check_file(good[i]));
    for (size_t i = 0; i < COUNT_OF(bad); i++) assert_refused(check_file(bad[i][0]), -EINVAL, bad[i][1]);
    static char path[5000];
    assert_works(check_file(memset(path, 'a', 255)));
    assert_refused(check_file(memset(path, 'a', 256)), -EINVAL, "255 bytes");
    for (size_t i = 0; i < 4086; i++) path[i] = i % 100 == 50 ? '/' : 'a';
    assert_works(check_file(path));
    path[4086] = 'a';
    assert_refused(check_file(path), -EINVAL, "4086 bytes");

    reset();
    char *fetched;
    task.fetch = &fetched;
    task.n_fetch = 1;
    assert_boundary(fetched, ".", "/.", -EINVAL, "whole root");
    assert_boundary(fetched, "out/", "/proc/", -EINVAL, "fetch: the path");
}

/* "a-" and "a0" sort on either side of "a/". */
static void files_are_refused_exactly_when_two_clash(void **state) {
    (void)state;
    static const char *const starts[] = {"", "./", "/sandbox/", "/./sandbox/./"}, *const names[] = {"a", "a-", "a0",
                                                                                                    "b"};
    unsigned clashes = 0;
    reset();
    for (int round = 0; round < 2000; round++) {
        char text[4][64], *paths[4];
        uint64_t chosen[4][3], depths[4];
        bool clash = false;
        for (size_t i = 0; i < 4; i++) {
            char *end = stpcpy(paths[i] = text[i], starts[random_below(4)]);
            depths[i] = 1 + random_below(3);
            for (size_t level = 0; level < depths[i]; level++)
                end = stpcpy(stpcpy(end, level ? "/" : ""), names[chosen[i][level] = random_below(4)]);
            for (size_t j = 0; j < i; j++) {
                size_t shared = depths[i] < depths[j] ? depths[i] : depths[j];
                bool these_clash = memcmp(chosen[i], chosen[j], shared * sizeof **chosen) == 0;
                assert_int_equal(task_paths_clash(paths[i], paths[j]), these_clash);
                clash |= these_clash;
            }
        }
        give_files(paths, 4);
        assert_int_equal(task_check(&task, &err), clash ? -EINVAL : 0);
        clashes += clash;
    }
    assert_in_range(clashes, 200, 1800);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(limits_have_defaults_and_exact_bounds),
        cmocka_unit_test(counts_and_sizes_have_exact_bounds),
        cmocka_unit_test(paths_stay_clear_of_what_is_not_the_steps),
        cmocka_unit_test(files_are_refused_exactly_when_two_clash),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
