#include "base/memory.h"
#include "node/command_rules.h"
#include "node/spec.h"
#include "unit/base/support.h"

#include <stdio.h>
#include <string.h>

static Dsec__V1__SandboxSpec spec;
static dsec_error err;

/* Makes `spec` a valid one, with the labels 00=00, 01=01... in a random order. */
static void reset(size_t label_count) {
    static Dsec__V1__SandboxSpec__LabelsEntry entries[65], *labels[65];
    static char keys[65][4];
    for (size_t i = 0; i < label_count; i++) {
        snprintf(keys[i], sizeof *keys, "%02u", (uint8_t)i);
        dsec__v1__sandbox_spec__labels_entry__init(&entries[i]);
        entries[i].key = entries[i].value = keys[i];
        size_t place = random_below(i + 1);
        labels[i] = labels[place];
        labels[place] = &entries[i];
    }
    dsec__v1__sandbox_spec__init(&spec);
    spec.image = "base";
    spec.labels = label_count ? labels : NULL;
    spec.n_labels = label_count;
}

/* The first value is accepted, and the second refused with those words. */
#define assert_boundary(field, good, bad, words)                 \
    do {                                                         \
        spec.field = (bad);                                      \
        assert_refused(spec_check(&spec, &err), -EINVAL, words); \
        spec.field = (good);                                     \
        assert_works(spec_check(&spec, &err));                   \
    } while (0)

static void each_limit_is_exact_and_named(void **state) {
    (void)state;
    char *layers[SPEC_LAYERS_MAX + 1], text[1026] = "";
    for (size_t i = 0; i < COUNT_OF(layers); i++) layers[i] = "layer";
    memset(text, 'x', 1025);
    reset(65);
    spec.layers = layers;
    assert_boundary(n_labels, 64, 65, "more than 64 labels");
    assert_boundary(n_layers, 32, 33, "more than 32 layers");
    assert_boundary(layers[31], "a/b:1", "../b", "not an image name");
    assert_boundary(image, "base", "", "no image");
    assert_boundary(image, "base", "two words", "not an image name");
    assert_boundary(memory_bytes, 8 * MIB, 8 * MIB - 1, "memory limit");
    assert_boundary(memory_bytes, 64ULL << 40, (64ULL << 40) + 1, "memory limit");
    assert_boundary(millicpus, 10, 9, "0.009 cores");
    assert_boundary(millicpus, 4096000, 4096001, "CPU limit");
    assert_boundary(max_processes, 4 << 20, (4 << 20) + 1, "processes");
    assert_boundary(ttl_ms, DURATION_MAX_MS, DURATION_MAX_MS + 1, "lifetime");
    assert_boundary(idle_ms, DURATION_MAX_MS, DURATION_MAX_MS + 1, "idle timeout");
    assert_boundary(cwd, "/work", "work", "absolute");
    assert_boundary(labels[0]->value, text + 1, text, "longer than 1024");
    assert_boundary(labels[0]->key, text + 1025 - 128, text + 1025 - 129, "label key");
    assert_boundary(labels[0]->key, "a", "a=b", "label key");
    assert_boundary(labels[0]->key, "a", "", "label key");
    assert_boundary(labels[63]->key, "A", "a", "given twice");
    assert_refused(spec_check(NULL, &err), -EINVAL, "no image");
}

static void a_copy_fills_in_only_what_was_left_out(void **state) {
    (void)state;
    reset(0);
    spec.max_processes = 5;
    Dsec__V1__SandboxSpec *copy = spec_copy(&spec);
    assert_string_equal(copy->backend, "container");
    assert_true(copy->memory_bytes == 2 * GIB && copy->ttl_ms == 3600000 && copy->max_processes == 5);
    assert_true(copy->millicpus == 0 && copy->idle_ms == 0);
    spec_unref(copy);
}

static void the_order_of_labels_does_not_count_but_their_values_do(void **state) {
    (void)state;
    for (size_t count = 1; count <= 64; count++) {
        uint8_t first[SPEC_DIGEST_SIZE], second[SPEC_DIGEST_SIZE];
        reset(count);
        spec_digest(first, &spec);
        reset(count);
        spec_digest(second, &spec);
        assert_memory_equal(first, second, sizeof first);
        Dsec__V1__SandboxSpec *copy = spec_copy(&spec);
        for (size_t i = 0; i < count; i++) assert_int_equal(strtol(copy->labels[i]->key, NULL, 10), i);
        assert_true(spec_has_label(copy, "00", "00"));
        assert_false(spec_has_label(copy, "00", "01") || spec_has_label(copy, "0", "00"));
        spec_unref(copy);
        spec.labels[random_below(count)]->value = "other";
        spec_digest(second, &spec);
        assert_memory_not_equal(first, second, sizeof first);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_limit_is_exact_and_named),
        cmocka_unit_test(a_copy_fills_in_only_what_was_left_out),
        cmocka_unit_test(the_order_of_labels_does_not_count_but_their_values_do),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
