#include "base/memory.h"
#include "pager/spans.h"
#include "unit/base/support.h"

static void neighbours_merge_but_not_across_gaps_packs_or_the_limit(void **state) {
    (void)state;
    struct span spans[] = {{{"b"}, 40, 10}, {{"a"}, 10, 10}, {{"a"}, 30, 10}, {{"a"}, 0, 10}};
    spans_sort(spans, COUNT_OF(spans));
    assert_int_equal(spans_run(spans, 4, 100), 2);
    assert_int_equal(spans_run(spans + 2, 2, 100), 1);
    assert_int_equal(spans_run(spans, 4, 19), 1);
    assert_int_equal(spans_run(spans, 4, 5), 1);
}

static void runs_cover_exactly_their_spans_and_could_not_be_longer(void **state) {
    (void)state;
    for (int round = 0; round < 300; round++) {
        struct span spans[60];
        uint32_t ends[3] = {0};
        for (size_t i = 0; i < COUNT_OF(spans); i++) {
            size_t pack = random_below(COUNT_OF(ends)), other = random_below(i + 1);
            ends[pack] += random_below(5) == 0;
            spans[i] = (struct span){{{(char)('a' + pack)}}, ends[pack], 1 + (uint32_t)random_below(50)};
            ends[pack] += spans[i].size;
            struct span moved = spans[other];
            spans[other] = spans[i];
            spans[i] = moved;
        }
        uint64_t limit = 1 + random_below(300);
        spans_sort(spans, COUNT_OF(spans));
        for (size_t done = 0, run; done < COUNT_OF(spans); done += run) {
            const struct span *first = &spans[done];
            run = spans_run(first, COUNT_OF(spans) - done, limit);
            uint64_t bytes = 0;
            for (size_t i = 0; i < run; bytes += first[i++].size)
                assert_true(first[i].pack.digits[0] == first->pack.digits[0] &&
                            first[i].offset == first->offset + bytes);
            assert_true(run == 1 || bytes <= limit);
            for (const struct span *other = spans; other < spans + COUNT_OF(spans); other++)
                if (other->pack.digits[0] == first->pack.digits[0] && other->offset == first->offset + bytes)
                    assert_true(bytes + other->size > limit);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(neighbours_merge_but_not_across_gaps_packs_or_the_limit),
        cmocka_unit_test(runs_cover_exactly_their_spans_and_could_not_be_longer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
