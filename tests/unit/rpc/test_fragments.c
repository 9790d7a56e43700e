#include "base/memory.h"
#include "rpc/fragments.h"
#include "unit/base/support.h"

#include <string.h>
#include <sys/param.h>

static dsec_error err;

struct sample {
    Dsec__V1__CallRequest request;
    Dsec__V1__Task task, *tasks[1];
};

static void sample_init(struct sample *s, uint8_t *code, size_t size) {
    dsec__v1__call_request__init(&s->request);
    dsec__v1__task__init(s->tasks[0] = &s->task);
    s->request.tasks = s->tasks;
    s->request.n_tasks = 1;
    s->task.code = (ProtobufCBinaryData){size, code};
}

static int add(ProtobufCMessage **out, struct joiner *joiner, const void *data, size_t size, uint64_t total_size) {
    Dsec__V1__Fragment fragment = DSEC__V1__FRAGMENT__INIT;
    fragment.data = (ProtobufCBinaryData){size, (uint8_t *)data};
    fragment.total_size = total_size;
    Dsec__V1__CallRequest carrier = DSEC__V1__CALL_REQUEST__INIT;
    carrier.fragment = &fragment;
    return joiner_add(out, joiner, &carrier, &err);
}

static void assert_has_code(ProtobufCMessage *take_message, const uint8_t *code, size_t size) {
    assert_non_null(take_message);
    const Dsec__V1__CallRequest *request = (Dsec__V1__CallRequest *)take_message;
    assert_true(request && request->tasks[0]->code.len == size &&
                memcmp(request->tasks[0]->code.data, code, size) == 0);
    protobuf_c_message_free_unpacked(take_message, NULL);
}

static void only_what_is_over_the_limit_is_cut_and_it_joins_again(void **state) {
    (void)state;
    enum { FRAMING = 10 };
    AUTO_FREE uint8_t *code = must_calloc(6, MIB);
    for (size_t at = 0; at < 6 * MIB; at += 4096) random_fill(code + at, 8);
    const size_t sizes[] = {4 * MIB, 4 * MIB + 1, 5 * MIB, 5 * MIB + 1 + random_below(MIB - 1)};
    struct joiner joiner = {0};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct sample s;
        sample_init(&s, code, sizes[i] - FRAMING);
        assert_int_equal(dsec__v1__call_request__get_packed_size(&s.request), sizes[i]);
        AUTO_CUTTER struct cutter cutter;
        assert_int_equal(cutter_init(&cutter, &s.request, &err), sizes[i] > 4 * MIB);
        ProtobufCMessage *whole = NULL;
        for (Dsec__V1__Fragment f; cutter_next(&f, &cutter);) {
            assert_in_range(f.data.len, 1, FRAGMENT_BYTES);
            assert_works(add(&whole, &joiner, f.data.data, f.data.len, f.total_size));
            assert_int_equal(whole == NULL, cutter_has_more(&cutter));
        }
        if (sizes[i] > 4 * MIB)
            assert_has_code(whole, code, sizes[i] - FRAMING);
        else
            assert_int_equal(joiner_add(&whole, &joiner, &s.request, &err), 1);
    }
}

static void fragments_of_any_sizes_join(void **state) {
    (void)state;
    struct joiner joiner = {0};
    for (int round = 0; round < 300; round++) {
        uint8_t code[1000], bytes[1100];
        random_fill(code, sizeof code);
        struct sample s;
        sample_init(&s, code, 1 + random_below(sizeof code));
        size_t total = dsec__v1__call_request__pack(&s.request, bytes), most = 1 + random_below(total);
        ProtobufCMessage *whole = NULL;
        for (size_t at = 0, size; at < total; at += size) {
            assert_null(whole);
            size = 1 + random_below(MIN(most, total - at));
            assert_works(add(&whole, &joiner, bytes + at, size, total));
        }
        assert_has_code(whole, code, s.task.code.len);
    }
}

static void a_message_beyond_the_largest_is_not_cut(void **state) {
    (void)state;
    struct sample s;
    sample_init(&s, (uint8_t *)"", FRAGMENTED_BYTES_MAX);
    AUTO_CUTTER struct cutter cutter;
    assert_refused(cutter_init(&cutter, &s.request, &err), -E2BIG, "128 MiB");
}

static void fragments_that_do_not_fit_together_are_refused(void **state) {
    (void)state;
    static const struct {
        size_t size, total_size;
        int code;
        const char *words;
    } seconds[] = {{1, 11, -EINVAL, "disagree"},
                   {0, 10, -EINVAL, "no data"},
                   {7, 10, -EINVAL, "more than"},
                   {1, FRAGMENTED_BYTES_MAX + 1, -E2BIG, "128 MiB"}};
    ProtobufCMessage *whole;
    struct joiner joiner = {0};
    for (size_t i = 0; i < COUNT_OF(seconds); i++) {
        assert_works(add(&whole, &joiner, "abcd", 4, 10));
        assert_refused(add(&whole, &joiner, "1234567", seconds[i].size, seconds[i].total_size), seconds[i].code,
                       seconds[i].words);
        joiner_fini(&joiner);
    }
    assert_refused(add(&whole, &joiner, "a", 1, 0), -EINVAL, "more than");

    Dsec__V1__CallRequest other = DSEC__V1__CALL_REQUEST__INIT;
    other.queue_ms = 1;
    assert_works(add(&whole, &joiner, "abcd", 4, 10));
    assert_refused(joiner_add(&whole, &joiner, &other, &err), -EINVAL, "amid");
    joiner_fini(&joiner);
    other.fragment = &(Dsec__V1__Fragment)DSEC__V1__FRAGMENT__INIT;
    assert_refused(joiner_add(&whole, &joiner, &other, &err), -EINVAL, "nothing else");
}

static void what_is_joined_is_checked_as_any_request_is(void **state) {
    (void)state;
    static const struct {
        const char *bytes;
        int code;
        const char *words;
    } cases[] = {{"\x0a\x03\x0a\x01\xff", -EINVAL, "UTF-8"},
                 {"\x0a\x03\xa0\x06\x01", -ENOTSUP, "field 100"},
                 {"\x0a\x7f\x01", -EINVAL, "not a valid"},
                 {"\x7a\x02\x10\x01", -EINVAL, "fragment itself"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ProtobufCMessage *whole;
        struct joiner joiner = {0};
        size_t size = strlen(cases[i].bytes);
        assert_works(add(&whole, &joiner, cases[i].bytes, 1, size));
        assert_refused(add(&whole, &joiner, cases[i].bytes + 1, size - 1, size), cases[i].code, cases[i].words);
        assert_null(whole);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_what_is_over_the_limit_is_cut_and_it_joins_again),
        cmocka_unit_test(fragments_of_any_sizes_join),
        cmocka_unit_test(a_message_beyond_the_largest_is_not_cut),
        cmocka_unit_test(fragments_that_do_not_fit_together_are_refused),
        cmocka_unit_test(what_is_joined_is_checked_as_any_request_is),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
