#include "base/frame.h"
#include "base/memory.h"
#include "unit/base/support.h"

static void a_frame_parses_back_only_once_it_is_whole(void **state) {
    (void)state;
    for (int round = 0; round < 200; round++) {
        uint8_t bytes[80];
        random_fill(bytes, sizeof bytes);
        struct frame got, sent = {(uint32_t)random_below(1ULL << 32),
                                  (uint16_t)random_below(1 << 16),
                                  bytes,
                                  random_below(41),
                                  bytes + 40,
                                  random_below(41)};
        AUTO_BUFFER struct buffer wire = {0};
        frame_append(&wire, &sent);
        size_t size = buffer_size(&wire);
        buffer_append(&wire, bytes, random_below(20));
        for (size_t part = 0; part < size; part++) assert_int_equal(frame_parse(&got, buffer_data(&wire), part), 0);
        assert_int_equal(frame_parse(&got, buffer_data(&wire), buffer_size(&wire)), size);
        assert_true(got.channel == sent.channel && got.type == sent.type);
        assert_true(got.fixed_size == sent.fixed_size && got.tail_size == sent.tail_size);
        assert_memory_equal(got.fixed, sent.fixed, sent.fixed_size);
        assert_memory_equal(got.tail, sent.tail, sent.tail_size);
    }
}

static void an_oversized_frame_is_refused_from_its_header_alone(void **state) {
    (void)state;
    struct frame frame;
    struct frame_header header = {.tail_size = FRAME_MAX - sizeof header};
    assert_int_equal(frame_parse(&frame, &header, sizeof header), 0);
    header.fixed_size = 1;
    assert_int_equal(frame_parse(&frame, &header, sizeof header), -EBADMSG);
    header.tail_size = UINT32_MAX;
    assert_int_equal(frame_parse(&frame, &header, sizeof header), -EBADMSG);
}

static void a_fixed_part_of_another_version_is_cut_or_padded_with_zeroes(void **state) {
    (void)state;
    char out[] = "xxxx";
    frame_fixed(out, 2, &(struct frame){.fixed = "abcd", .fixed_size = 4});
    assert_string_equal(out, "abxx");
    frame_fixed(out, 3, &(struct frame){.fixed = "cd", .fixed_size = 1});
    assert_memory_equal(out, "c\0\0x", 4);
}

static void a_string_without_its_nul_is_not_handed_out(void **state) {
    (void)state;
    AUTO_BUFFER struct buffer tail = {0};
    frame_add_string(&tail, "one more", 3);
    frame_add_text(&tail, "");
    buffer_append_text(&tail, "cut");
    struct frame frame = {FRAME_TAIL(&tail)};
    assert_string_equal(frame_next_string(&frame), "one");
    assert_string_equal(frame_next_string(&frame), "");
    assert_null(frame_next_string(&frame));
    assert_null(frame_next_string(&(struct frame){0}));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_frame_parses_back_only_once_it_is_whole),
        cmocka_unit_test(an_oversized_frame_is_refused_from_its_header_alone),
        cmocka_unit_test(a_fixed_part_of_another_version_is_cut_or_padded_with_zeroes),
        cmocka_unit_test(a_string_without_its_nul_is_not_handed_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
