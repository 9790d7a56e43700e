#include "agent/ring.h"
#include "base/fd.h"
#include "base/memory.h"
#include "unit/base/support.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* The model is the whole stream: this pattern over and over. Its size is a prime, so it shares no period with a ring.
 */
static uint8_t pattern[300007];

static void feed(struct ring *ring, size_t size) {
    if (ring->end == 0) random_fill(pattern, sizeof pattern);
    AUTO_FD int fd = memfd_create("stream", MFD_CLOEXEC);
    assert_int_equal(fd_write_all(fd, pattern, sizeof pattern), 0);
    for (uint64_t end = ring->end, goal = end + size; end < goal;) {
        lseek(fd, (off_t)(end % sizeof pattern), SEEK_SET);
        ssize_t got = ring_fill(ring, fd);
        assert_in_range(got, 1, RING_LEAD);
        end += (uint64_t)got;
        assert_int_equal(ring->end, end);
    }
}

static void assert_holds_the_last_bytes(const struct ring *ring, size_t limit) {
    assert_int_equal(ring_kept_start(ring), ring->end > limit ? ring->end - limit : 0);
    assert_true(ring->start <= ring_kept_start(ring));
    assert_true(ring->start == 0 || ring->end - ring->start >= 2 * RING_LEAD);
    for (uint64_t offset = ring->start; offset < ring->end;) {
        const uint8_t *data;
        size_t max = 1 + random_below(sizeof pattern - offset % sizeof pattern);
        size_t size = ring_peek(&data, ring, offset, max);
        assert_in_range(size, 1, max < ring->end - offset ? max : ring->end - offset);
        assert_int_equal(memcmp(data, pattern + offset % sizeof pattern, size), 0);
        offset += size;
    }
}

static void a_ring_holds_the_end_of_its_stream_and_hands_it_on(void **state) {
    (void)state;
    static const size_t limits[] = {1, 70000, 4 * MIB, 5 * MIB + 3};
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        struct ring first, second;
        ring_init(&first, limits[i]);
        ring_init(&second, limits[i]);
        while (first.end < 11 * MIB) {
            feed(&first, 1 + random_below(3 * MIB));
            assert_holds_the_last_bytes(&first, limits[i]);
        }
        uint64_t end = first.end;
        ring_take(&second, &first);
        assert_true(second.end == end && first.end == 0 && !first.memory);
        feed(&second, 1);
        assert_holds_the_last_bytes(&second, limits[i]);
        end = second.end;
        ring_forget(&second);
        assert_true(second.end == end && ring_kept_start(&second) == end);
    }
}

static void a_silent_stream_takes_no_memory(void **state) {
    (void)state;
    AUTO_FD int fd = memfd_create("empty", MFD_CLOEXEC);
    struct ring ring;
    ring_init(&ring, MIB);
    assert_int_equal(ring_fill(&ring, fd), 0);
    assert_int_equal(ring_fill(&ring, -1), -1);
    assert_true(ring.end == 0 && !ring.memory);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_ring_holds_the_end_of_its_stream_and_hands_it_on),
        cmocka_unit_test(a_silent_stream_takes_no_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
