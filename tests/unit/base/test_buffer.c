#include "base/buffer.h"
#include "unit/base/support.h"

#include <string.h>

static void a_zeroed_buffer_is_empty_and_usable(void **state) {
    (void)state;
    AUTO_BUFFER struct buffer b = {0};
    buffer_append(&b, NULL, 0);
    buffer_consume(&b, 0);
    assert_int_equal(buffer_size(&b), 0);
    assert_non_null(buffer_reserve(&b, 0));
    buffer_append_text(&b, "abc");
    buffer_consume(&b, 1);
    assert_memory_equal(buffer_data(&b), "bc", 2);
    buffer_fini(&b);
    assert_int_equal(buffer_size(&b), 0);
}

static void bytes_leave_in_the_order_they_came(void **state) {
    (void)state;
    static uint8_t stream[1 << 20];
    random_fill(stream, sizeof stream);
    AUTO_BUFFER struct buffer b = {0};
    for (size_t added = 0, taken = 0; added < sizeof stream - 3000;) {
        size_t size = random_below(3000);
        if (random_below(2)) {
            buffer_append(&b, stream + added, size);
        } else {
            memcpy(buffer_reserve(&b, size + random_below(100)), stream + added, size);
            buffer_commit(&b, size);
        }
        added += size;
        assert_int_equal(buffer_size(&b), added - taken);
        assert_memory_equal(buffer_data(&b), stream + taken, added - taken);
        size_t consumed = random_below(added - taken + 1);
        buffer_consume(&b, consumed);
        taken += consumed;
    }
}

static void a_queue_that_never_empties_stays_small(void **state) {
    (void)state;
    static const char block[100];
    AUTO_BUFFER struct buffer b = {0};
    buffer_append(&b, block, 1);
    for (int i = 0; i < 10000; i++) {
        buffer_append(&b, block, sizeof block);
        buffer_consume(&b, sizeof block);
    }
    assert_in_range(b.capacity, 1, 10 * sizeof block);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_zeroed_buffer_is_empty_and_usable),
        cmocka_unit_test(bytes_leave_in_the_order_they_came),
        cmocka_unit_test(a_queue_that_never_empties_stays_small),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
