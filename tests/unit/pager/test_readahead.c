/* Against a simulated node, where a fetch arrives at once. */
#include "base/memory.h"
#include "pager/readahead.h"
#include "unit/base/support.h"

enum { COUNT = 1000 };

struct node {
    struct chunk chunks[COUNT];
    uint8_t marks[COUNT];
    bool has[COUNT], touched[COUNT];
    struct readahead ahead;
    uint64_t fetched_bytes, touched_bytes;
    uint32_t misses, guessing_reads;
};

static bool has(void *context, uint32_t index) {
    assert_true(index < COUNT);
    return ((struct node *)context)->has[index];
}

static void fetch(void *context, uint32_t index) {
    struct node *node = context;
    assert_true(!has(node, index) && node->chunks[index].stored_size > 0);
    node->has[index] = true;
    node->fetched_bytes += node->chunks[index].stored_size;
}

/* Without a size, the chunks have random ones, and some are zeros. */
static struct node *node_new(uint32_t stored_size) {
    struct node *node = must_new(struct node);
    for (size_t i = 0; i < COUNT; i++)
        node->chunks[i].stored_size = stored_size ? stored_size : (uint32_t)random_below(1 << random_below(21));
    node->ahead = (struct readahead){node->chunks, COUNT, node->marks};
    return node;
}

static void read_chunks(struct node *node, uint32_t first, uint32_t last) {
    bool worth_guessing = false;
    for (uint32_t i = first; i <= last; i++) {
        if (node->chunks[i].stored_size == 0) continue;
        if (!node->touched[i]) node->touched_bytes += node->chunks[i].stored_size;
        node->touched[i] = true;
        worth_guessing |= readahead_touch(&node->ahead, i, !node->has[i]);
        if (node->has[i]) continue;
        node->misses++;
        fetch(node, i);
    }
    uint64_t before = node->fetched_bytes;
    if (worth_guessing) readahead_guess(&node->ahead, first, last, &(struct readahead_world){has, fetch, node});
    node->guessing_reads += node->fetched_bytes > before;
}

static void no_pattern_fetches_half_as_much_again_as_it_touches(void **state) {
    (void)state;
    for (int round = 0; round < 200; round++) {
        AUTO_FREE struct node *node = node_new(0);
        for (size_t i = 0; round % 2 && i < COUNT; i++) node->has[i] = random_below(4) == 0;
        for (int burst = 0; burst < 40; burst++) {
            uint32_t at = (uint32_t)random_below(COUNT), width = (uint32_t)random_below(3);
            uint32_t step = (uint32_t)random_below(7) - 2;
            for (uint64_t left = 1 + random_below(1 << random_below(6)); left > 0 && at < COUNT - width; left--) {
                read_chunks(node, at, at + width);
                assert_true(2 * node->fetched_bytes <= 3 * node->touched_bytes);
                at += step;
            }
        }
    }
}

static void a_reader_that_goes_straight_on_is_met_by_few_large_fetches(void **state) {
    (void)state;
    AUTO_FREE struct node *node = node_new(100 * KIB);
    for (uint32_t i = 0; i < COUNT / 2; i++) read_chunks(node, i, i);
    assert_in_range(node->misses, 1, 4);
    assert_in_range(node->fetched_bytes - node->touched_bytes, 4 * MIB, READAHEAD_WINDOW_MAX + 100 * KIB);
    assert_in_range(node->guessing_reads, 1, COUNT / 2 / 4);
}

static void what_was_cached_earns_no_guesses(void **state) {
    (void)state;
    AUTO_FREE struct node *node = node_new(100 * KIB);
    for (uint32_t i = 0; i < 100; i++) node->has[i] = true;
    for (uint32_t i = 0; i <= 100; i++) read_chunks(node, i, i);
    assert_int_equal(node->fetched_bytes, 100 * KIB);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_pattern_fetches_half_as_much_again_as_it_touches),
        cmocka_unit_test(a_reader_that_goes_straight_on_is_met_by_few_large_fetches),
        cmocka_unit_test(what_was_cached_earns_no_guesses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
