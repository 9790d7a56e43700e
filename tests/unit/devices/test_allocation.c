#include "unit/devices/rig.h"

#include <stdio.h>
#include <string.h>

#define assert_gives(wants, names) assert_string_equal(device_grant_names(take(wants)), names)

static FILE *begin_file(const char *path, const char *kind) {
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    fprintf(file, "cdiVersion: 0.5.0\nkind: %s\ndevices:\n", kind);
    return file;
}

static void begin_device(FILE *file, const char *name) {
    fprintf(file, "- name: \"%s\"\n  containerEdits:\n    deviceNodes:\n", name);
}

static void add_node(FILE *file, const char *stem, int major, int minor) {
    fprintf(file, "    - {path: /dev/%s%d, type: c, major: %d, minor: %d}\n", stem, minor, major, minor);
}

/* As nvidia-ctk has them: by index, by UUID, and together. The last `sliced` GPUs have slices too. */
static void write_gpus(int count, int sliced, int slices) {
    FILE *file = begin_file("etc/nvidia.yaml", "nvidia.com/gpu");
    char name[32];
    for (int by_uuid = 0; by_uuid < 2; by_uuid++) {
        for (int gpu = 0; gpu < count; gpu++) {
            snprintf(name, sizeof name, by_uuid ? "GPU-a%d" : "%d", gpu);
            begin_device(file, name);
            add_node(file, "nvidia", 195, gpu);
            add_node(file, "dri/card", 226, gpu);
            for (int slice = 0; gpu >= count - sliced && slice < slices; slice++) {
                snprintf(name, sizeof name, by_uuid ? "MIG-a%d-%d" : "%d:%d", gpu, slice);
                begin_device(file, name);
                add_node(file, "nvidia", 195, gpu);
                for (int i = 0; i < 2; i++) add_node(file, "nvidia-caps/nvidia-cap", 511, gpu * 100 + slice * 2 + i);
            }
        }
    }
    begin_device(file, "all");
    for (int gpu = 0; gpu < count; gpu++) add_node(file, "nvidia", 195, gpu);
    fclose(file);
}

static void a_gpu_is_one_device_whatever_it_is_called(void **state) {
    (void)state;
    write_gpus(2, 0, 0);
    FILE *file = begin_file("etc/nvidia.coherent.yaml", "nvidia.com/gpu.coherent");
    begin_device(file, "0");
    add_node(file, "nvidia", 195, 0);
    fclose(file);
    rig_open();
    assert_string_equal(devices_offers(devices), "nvidia.com/gpu=2,nvidia.com/gpu.coherent=1");
    assert_refused(try_to_take("gpu*3"), -ENODEV, "cannot give 3 of gpu; it offers nvidia.com/gpu=2");
    assert_int_equal(try_to_take("gpu@0 gpu@GPU-a0"), -ENODEV);
    assert_int_equal(try_to_take("gpu*2~ gpu.coherent~"), -ENODEV);
    assert_gives("nvidia.com/gpu@GPU-a0", "nvidia.com/gpu@0");
    assert_refused(try_to_take("gpu@0~"), -EAGAIN, "others hold");
    assert_int_equal(try_to_take("gpu.coherent"), -EAGAIN);
    assert_gives("gpu", "nvidia.com/gpu@1");
    assert_int_equal(try_to_take("gpu"), -EAGAIN);
}

static void slices_exclude_their_gpu_and_not_each_other(void **state) {
    (void)state;
    write_gpus(2, 1, 2);
    rig_open();
    assert_string_equal(devices_offers(devices), "nvidia.com/gpu=2,nvidia.com/mig=2");
    struct device_grant *both = take("gpu*2");
    assert_int_equal(try_to_take("mig~"), -EAGAIN);
    devices_release(devices, both);
    assert_gives("gpu@MIG-a1-1", "nvidia.com/gpu@1:1");
    assert_int_equal(try_to_take("gpu@1"), -EAGAIN);
    assert_int_equal(try_to_take("mig@1:1"), -EAGAIN);
    assert_gives("nvidia.com/mig", "nvidia.com/gpu@1:0");
    size_t count;
    char **held = devices_list_held(&count, devices);
    assert_int_equal(count, 2);
    assert_string_equal(held[0], "nvidia.com/gpu=1");
    assert_string_equal(held[1], "nvidia.com/mig=2");
}

static void a_control_node_under_every_device_does_not_make_them_one(void **state) {
    (void)state;
    FILE *file = begin_file("etc/amd.yaml", "amd.com/gpu");
    for (int gpu = 0; gpu < 2; gpu++) {
        begin_device(file, gpu ? "1" : "0");
        add_node(file, "kfd", 235, 0);
        add_node(file, "dri/renderD", 226, 128 + gpu);
    }
    fclose(file);
    rig_open();
    assert_gives("gpu", "amd.com/gpu@0");
    assert_gives("gpu", "amd.com/gpu@1");
}

static void what_is_adopted_stays_held_when_the_names_change(void **state) {
    (void)state;
    write_gpus(2, 0, 0);
    rig_open();
    size_t count;
    Dsec__Internal__HeldDevice **items = device_grant_items(&count, take("gpu@1"));
    FILE *file = begin_file("etc/nvidia.yaml", "nvidia.com/gpu");
    begin_device(file, "0");
    add_node(file, "nvidia", 195, 1);
    fclose(file);
    struct devices *earlier = devices;
    devices = NULL;
    rig_open();
    struct device_grant *adopted = devices_adopt(devices, items, count);
    devices_close(earlier);
    assert_int_equal(try_to_take("gpu~"), -EAGAIN);
    devices_release(devices, adopted);
    assert_gives("gpu", "nvidia.com/gpu@0");
}

static void malformed_wants_are_named(void **state) {
    (void)state;
    static const char *const cases[][2] = {{"", "is not like"},
                                           {"/gpu", "is not like"},
                                           {"a/b/c", "is not like"},
                                           {"gpu=1", "is not like"},
                                           {"gpu@", "is not like"},
                                           {"gpu,fpga", "is not like"},
                                           {"gpu@all", "is not one device"},
                                           {"gpu@0*2", "names one device"},
                                           {"gpu*64 gpu", "limit of 64"},
                                           {"gpu*4294967295 gpu*2", "limit of 64"},
                                           {"a b c d e f g h i j k l m n o p q", "more than 16"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(device_wants_check(wants_of(cases[i][0]), &err), -EINVAL, cases[i][1]);
}

static void a_large_node_answers_what_only_just_fits_and_what_does_not(void **state) {
    (void)state;
    write_gpus(8, 8, 7);
    rig_open();
    assert_works(try_to_take("mig*55 mig@0:0"));
    assert_works(try_to_take("mig*28 gpu*4"));
    assert_int_equal(try_to_take("mig*29 gpu*4"), -ENODEV);
    assert_int_equal(try_to_take("mig*28 mig*29"), -ENODEV);
}

/* The model has a bit for each of three parts of each GPU. The last two GPUs offer their parts as slices. */
enum { GPUS = 4, SLICED = 2, PARTS = 3, HOLDERS = 8 };

struct holder {
    struct device_grant *grant;
    unsigned owned, shared;
};

static unsigned parts_of(const char *name) {
    const char *digits = strchr(name, '@') + 1;
    return (digits[1] ? 1U << (digits[2] - '0') : (1U << PARTS) - 1) << PARTS * (digits[0] - '0');
}

/* Tries every set of whole GPUs. */
static bool model_fits(unsigned gpus, unsigned closed_to_gpus, unsigned slices, unsigned closed_to_slices) {
    for (unsigned set = 0; set < 1U << GPUS; set++) {
        unsigned parts = 0, sliced = ((1U << PARTS * SLICED) - 1) << PARTS * (GPUS - SLICED);
        for (int gpu = 0; gpu < GPUS; gpu++) parts |= set >> gpu & 1 ? ((1U << PARTS) - 1) << PARTS * gpu : 0;
        if ((unsigned)__builtin_popcount(set) == gpus && !(parts & closed_to_gpus) &&
            (unsigned)__builtin_popcount(sliced & ~parts & ~closed_to_slices) >= slices)
            return true;
    }
    return false;
}

static void ask_at_random(struct holder *holder, unsigned owned, unsigned shared) {
    unsigned gpus = (unsigned)random_below(4), slices = (unsigned)random_below(4) + (gpus == 0);
    bool shares_gpus = random_below(2), shares_slices = random_below(2);
    char text[64];
    snprintf(text, sizeof text, "gpu*%u%s mig*%u%s", gpus, shares_gpus ? "~" : "", slices, shares_slices ? "~" : "");
    struct device_wants wants = wants_of(text);
    wants = (struct device_wants){wants.items + (gpus == 0), (gpus > 0) + (slices > 0)};
    bool fits = model_fits(gpus, owned | (shares_gpus ? 0 : shared), slices, owned | (shares_slices ? 0 : shared));
    assert_int_equal(devices_acquire(&holder->grant, devices, wants, &err), fits                             ? 0
                                                                            : model_fits(gpus, 0, slices, 0) ? -EAGAIN
                                                                                                             : -ENODEV);
    size_t count;
    Dsec__Internal__HeldDevice **items = device_grant_items(&count, holder->grant);
    assert_int_equal(count, fits ? gpus + slices : 0);
    for (size_t i = 0; i < count; i++) {
        unsigned parts = parts_of(items[i]->name);
        bool is_slice = __builtin_popcount(parts) == 1, shares = is_slice ? shares_slices : shares_gpus;
        slices -= is_slice;
        assert_false(parts & (owned | holder->owned | holder->shared | (shares ? 0 : shared)));
        *(shares ? &holder->shared : &holder->owned) |= parts;
    }
    assert_true(!fits || slices == 0);
}

static void random_holders_get_exactly_what_a_model_allows(void **state) {
    (void)state;
    write_gpus(GPUS, SLICED, PARTS);
    rig_open();
    struct holder holders[HOLDERS] = {0};
    for (int round = 0; round < 5000; round++) {
        struct holder *holder = &holders[random_below(HOLDERS)];
        devices_release(devices, holder->grant);
        *holder = (struct holder){0};
        unsigned owned = 0, shared = 0;
        for (size_t i = 0; i < HOLDERS; i++) {
            owned |= holders[i].owned;
            shared |= holders[i].shared;
        }
        if (random_below(3)) ask_at_random(holder, owned, shared);
    }
    for (size_t i = 0; i < HOLDERS; i++) devices_release(devices, holders[i].grant);
    assert_works(try_to_take("gpu*4"));
}

static void a_sharer_always_gets_a_least_used_device(void **state) {
    (void)state;
    write_gpus(GPUS, 0, 0);
    rig_open();
    struct device_grant *grants[30] = {0};
    int users[GPUS] = {0};
    for (int round = 0; round < 1000; round++) {
        struct device_grant **grant = &grants[random_below(COUNT_OF(grants))];
        bool was_held = *grant;
        if (!was_held) *grant = take("gpu~");
        int gpu = strchr(device_grant_names(*grant), '@')[1] - '0';
        for (int other = 0; other < GPUS && !was_held; other++) assert_true(users[gpu] <= users[other]);
        users[gpu] += was_held ? -1 : 1;
        if (!was_held) continue;
        devices_release(devices, *grant);
        *grant = NULL;
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        devices_test(a_gpu_is_one_device_whatever_it_is_called),
        devices_test(slices_exclude_their_gpu_and_not_each_other),
        devices_test(a_control_node_under_every_device_does_not_make_them_one),
        devices_test(what_is_adopted_stays_held_when_the_names_change),
        devices_test(malformed_wants_are_named),
        devices_test(a_large_node_answers_what_only_just_fits_and_what_does_not),
        devices_test(random_holders_get_exactly_what_a_model_allows),
        devices_test(a_sharer_always_gets_a_least_used_device),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
