#include "base/memory.h"
#include "pager/prefetch_list.h"
#include "unit/base/support.h"

#include <string.h>
#include <zstd.h>

enum { LAYERS = 4, ENTRIES = 100 };

struct sample {
    struct digest layers[LAYERS];
    struct prefetch_entry entries[ENTRIES];
    struct prefetch_list list;
    struct buffer stored;
};

static void sample_init(struct sample *sample) {
    *sample = (struct sample){.list = {sample->entries, 1 + (uint32_t)random_below(ENTRIES)}};
    for (uint32_t i = 0; i < LAYERS; i++) digest_of_bytes(&sample->layers[i], &i, sizeof i);
    for (uint32_t i = 0; i < sample->list.count; i++)
        sample->entries[i] = (struct prefetch_entry){(uint32_t)random_below(LAYERS), (uint32_t)random_below(1 << 20)};
    prefetch_list_encode(&sample->stored, &sample->list, sample->layers, LAYERS);
}

static void a_list_keeps_its_order_on_a_stack_with_other_layers(void **state) {
    (void)state;
    for (int round = 0; round < 50; round++) {
        struct sample sample;
        sample_init(&sample);
        const struct digest stack[] = {{"another"}, sample.layers[3], sample.layers[1]};
        struct prefetch_list list;
        assert_true(prefetch_list_decode(&list, buffer_data(&sample.stored), buffer_size(&sample.stored), stack, 3));
        uint32_t count = 0;
        for (const struct prefetch_entry *entry = sample.entries; entry < sample.entries + sample.list.count; entry++) {
            if (entry->layer % 2 == 0) continue;
            assert_true(count < list.count);
            assert_int_equal(list.entries[count].layer, entry->layer == 3 ? 1 : 2);
            assert_int_equal(list.entries[count++].chunk, entry->chunk);
        }
        assert_int_equal(list.count, count);
        free(list.entries);
        buffer_fini(&sample.stored);
    }
}

static void a_damaged_list_is_refused_or_unchanged(void **state) {
    (void)state;
    for (int round = 0; round < 500; round++) {
        struct sample sample;
        sample_init(&sample);
        uint8_t *bytes = buffer_data(&sample.stored);
        size_t size = buffer_size(&sample.stored);
        struct prefetch_list list = {0};
        assert_false(prefetch_list_decode(&list, bytes, random_below(size), sample.layers, LAYERS));
        bytes[random_below(size)] ^= 1 << random_below(8);
        if (prefetch_list_decode(&list, bytes, size, sample.layers, LAYERS)) {
            assert_int_equal(list.count, sample.list.count);
            assert_memory_equal(list.entries, sample.entries, list.count * sizeof *list.entries);
        }
        free(list.entries);
        buffer_fini(&sample.stored);
    }
}

static void a_sound_frame_with_wrong_content_names_no_layer_outside_the_stack(void **state) {
    (void)state;
    enum { HEADER_BYTES = 20 };
    for (int round = 0; round < 500; round++) {
        struct sample sample;
        sample_init(&sample);
        uint8_t plain[2048], frame[4096];
        size_t size = ZSTD_decompress(plain, sizeof plain, buffer_data(&sample.stored), buffer_size(&sample.stored));
        size_t at = random_below(round % 2 ? size : HEADER_BYTES);
        plain[at] ^= 1 + random_below(255);
        struct prefetch_list list = {0};
        size = ZSTD_compress(frame, sizeof frame, plain, size, 1);
        assert_int_equal(prefetch_list_decode(&list, frame, size, sample.layers, LAYERS), at >= HEADER_BYTES);
        for (uint32_t i = 0; i < list.count; i++) assert_true(list.entries[i].layer < LAYERS);
        free(list.entries);
        buffer_fini(&sample.stored);
    }
}

static void lists_take_turns(void **state) {
    (void)state;
    struct prefetch_entry a[] = {{0, 1}, {0, 2}, {0, 3}}, b[] = {{1, 1}}, both[] = {{0, 1}, {1, 1}, {0, 2}, {0, 3}};
    struct prefetch_list all = prefetch_lists_interleave((struct prefetch_list[]){{a, 3}, {0}, {b, 1}}, 3);
    assert_int_equal(all.count, 4);
    assert_memory_equal(all.entries, both, sizeof both);
    free(all.entries);
}

static void a_list_is_worth_publishing_for_over_a_twentieth_of_new_bytes(void **state) {
    (void)state;
    struct prefetch_entry entries[] = {{0, 7}, {1, 7}, {1, 8}};
    struct prefetch_list list = {entries, 3}, others[] = {{entries + 1, 1}, {entries, 1}};
    assert_false(prefetch_list_adds_much(&list, (uint32_t[]){90, 5, 5}, others, 2));
    assert_true(prefetch_list_adds_much(&list, (uint32_t[]){90, 4, 6}, others, 2));
    assert_true(prefetch_list_adds_much(&list, (uint32_t[]){90, 5, 5}, others, 0));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_list_keeps_its_order_on_a_stack_with_other_layers),
        cmocka_unit_test(a_damaged_list_is_refused_or_unchanged),
        cmocka_unit_test(a_sound_frame_with_wrong_content_names_no_layer_outside_the_stack),
        cmocka_unit_test(lists_take_turns),
        cmocka_unit_test(a_list_is_worth_publishing_for_over_a_twentieth_of_new_bytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
