#include "base/memory.h"
#include "base/text.h"
#include "rpc/message.h"
#include "unit/base/support.h"

#include <dsec/v1/files.pb-c.h>
#include <dsec/v1/sandboxes.pb-c.h>
#include <string.h>

/* A CreateRequest: {spec: {image: "é", labels: {"k": "v"}, env: ["A=\xff"], millicpus: 300}, key: "id"}. */
static const char sample[] =
    "\x0a\x14\x0a\x02\xc3\xa9\x28\xac\x02\x4a\x06\x0a\x01k\x12\x01v\x52\x03\x41=\xff\x1a\x02id";
enum { SAMPLE_SIZE = sizeof sample - 1, AT_IMAGE = 4, AT_LABEL_VALUE = 16, AT_KEY = 24 };

static Dsec__V1__CreateRequest *request;
static dsec_error err;

/* Into `request`, from one slice or from two that meet at a random place. */
static int decode(const char *bytes, size_t size) {
    if (request) protobuf_c_message_free_unpacked(&request->base, NULL);
    size_t cut = random_below(2) ? size : random_below(size + 1);
    grpc_slice slices[] = {grpc_slice_from_static_buffer(bytes, cut),
                           grpc_slice_from_static_buffer(bytes + cut, size - cut)};
    grpc_byte_buffer *buffer = grpc_raw_byte_buffer_create(slices, cut < size ? 2 : 1);
    ProtobufCMessage *message = NULL;
    int code = rpc_decode(&message, &dsec__v1__create_request__descriptor, buffer, &err);
    grpc_byte_buffer_destroy(buffer);
    request = (Dsec__V1__CreateRequest *)message;
    return code;
}

static int decode_changed(size_t at, char byte) {
    char bytes[SAMPLE_SIZE];
    memcpy(bytes, sample, sizeof bytes);
    bytes[at] = byte;
    return decode(bytes, sizeof bytes);
}

static void a_message_decodes_and_encodes_to_the_same_bytes(void **state) {
    (void)state;
    assert_works(decode("", 0));
    assert_works(decode(sample, SAMPLE_SIZE));
    assert_string_equal(request->spec->image, "\xc3\xa9");
    grpc_byte_buffer *encoded = rpc_encode(request);
    assert_int_equal(grpc_byte_buffer_length(encoded), SAMPLE_SIZE);
    assert_memory_equal(GRPC_SLICE_START_PTR(encoded->data.raw.slice_buffer.slices[0]), sample, SAMPLE_SIZE);
    grpc_byte_buffer_destroy(encoded);
}

static void a_bad_string_is_refused_by_name_at_any_depth(void **state) {
    (void)state;
    assert_refused(decode_changed(AT_KEY, '\0'), -EINVAL, "\"key\" in dsec.v1.CreateRequest must be UTF-8");
    assert_refused(decode_changed(AT_IMAGE, '\xc0'), -EINVAL, "\"image\"");
    assert_refused(decode_changed(AT_LABEL_VALUE, '\xff'), -EINVAL, "\"labels\"");
    static const char after_unknown_fields[] = "\x7d####\x79########\x7a\x01\xff\x1a\x03\xed\xa0\x80";
    assert_refused(decode(after_unknown_fields, sizeof after_unknown_fields - 1), -EINVAL, "\"key\"");
    assert_refused(decode(sample, SAMPLE_SIZE - 1), -EINVAL, "not a valid dsec.v1.CreateRequest");
}

static void assert_clean(const char *text) {
    assert_true(text_is_clean(text, strlen(text)));
}

static void damaged_and_random_bytes_never_yield_a_bad_string(void **state) {
    (void)state;
    int accepted = 0;
    for (int round = 0; round < 20000; round++) {
        char bytes[2 * SAMPLE_SIZE];
        for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = sample[i % SAMPLE_SIZE];
        for (size_t left = round % 10 ? 1 + random_below(3) : 200; left > 0; left--)
            random_fill(bytes + random_below(sizeof bytes), 1);
        size_t size = random_below(4) ? sizeof bytes : random_below(sizeof bytes);
        AUTO_FREE char *exact = must_copy(bytes, size);
        if (decode(exact, size) < 0) continue;
        accepted++;
        assert_clean(request->key);
        if (!request->spec) continue;
        assert_clean(request->spec->image);
        for (size_t i = 0; i < request->spec->n_labels; i++) assert_clean(request->spec->labels[i]->value);
    }
    assert_in_range(accepted, 1000, 19000);
}

static void an_error_without_a_status_of_its_own_is_internal(void **state) {
    (void)state;
    assert_int_equal(rpc_status_of(0), GRPC_STATUS_OK);
    assert_int_equal(rpc_status_of(-E2BIG), GRPC_STATUS_INVALID_ARGUMENT);
    assert_int_equal(rpc_status_of(-ESRCH), GRPC_STATUS_NOT_FOUND);
    assert_int_equal(rpc_status_of(-EAGAIN), GRPC_STATUS_RESOURCE_EXHAUSTED);
    assert_int_equal(rpc_status_of(-EIO), GRPC_STATUS_INTERNAL);
    for (int code = 1; code < 200; code++) assert_int_not_equal(rpc_status_of(-code), GRPC_STATUS_OK);
}

static void bulk_data_decodes_alike_wherever_it_is_cut(void **state) {
    (void)state;
    enum { DATA_SIZE = 300 };
    uint8_t data[DATA_SIZE], packed[DATA_SIZE + 8];
    for (size_t i = 0; i < DATA_SIZE; i++) data[i] = (uint8_t)random_below(256);
    Dsec__V1__DownloadResponse sent = DSEC__V1__DOWNLOAD_RESPONSE__INIT;
    sent.response_case = DSEC__V1__DOWNLOAD_RESPONSE__RESPONSE_DATA;
    sent.data = (ProtobufCBinaryData){DATA_SIZE, data};
    size_t size = dsec__v1__download_response__pack(&sent, packed);
    for (size_t cut = 1; cut < size - 1; cut++) {
        for (size_t missing = 0; missing < 2; missing++) {
            grpc_slice slices[] = {grpc_slice_from_static_buffer(packed, cut),
                                   grpc_slice_from_static_buffer(packed + cut, size - cut - missing)};
            grpc_byte_buffer *buffer = grpc_raw_byte_buffer_create(slices, 2);
            ProtobufCMessage *message = NULL;
            assert_int_equal(rpc_decode(&message, sent.base.descriptor, buffer, &err), missing ? -EINVAL : 0);
            grpc_byte_buffer_destroy(buffer);
            if (!message) continue;
            const Dsec__V1__DownloadResponse *got = (Dsec__V1__DownloadResponse *)message;
            assert_int_equal(got->response_case, sent.response_case);
            assert_int_equal(got->data.len, DATA_SIZE);
            assert_memory_equal(got->data.data, data, DATA_SIZE);
            protobuf_c_message_free_unpacked(message, NULL);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_message_decodes_and_encodes_to_the_same_bytes),
        cmocka_unit_test(a_bad_string_is_refused_by_name_at_any_depth),
        cmocka_unit_test(damaged_and_random_bytes_never_yield_a_bad_string),
        cmocka_unit_test(bulk_data_decodes_alike_wherever_it_is_cut),
        cmocka_unit_test(an_error_without_a_status_of_its_own_is_internal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
