#include "devices/wants.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { VENDOR_MAX = 253, CLASS_MAX = 63, DEVICE_NAME_MAX = 255 };

static bool is_word(const char *text, size_t length, size_t max, const char *marks) {
    for (size_t i = 0; i < length; i++)
        if (!isalnum((unsigned char)text[i]) && (i == 0 || i == length - 1 || !strchr(marks, text[i]))) return false;
    return length > 0 && length <= max;
}

bool device_kind_is_valid(const char *kind, size_t length, bool needs_vendor) {
    const char *slash = memchr(kind, '/', length), *class = slash ? slash + 1 : kind;
    return (slash ? is_word(kind, (size_t)(slash - kind), VENDOR_MAX, "._-") : !needs_vendor) &&
           is_word(class, length - (size_t)(class - kind), CLASS_MAX, "._-");
}

bool device_name_is_valid(const char *name) {
    return is_word(name, strlen(name), DEVICE_NAME_MAX, "._-:");
}

const char *device_want_name(const Dsec__V1__DeviceRequest *want) {
    const char *sign = strchr(want->kind, '@');
    return sign ? sign + 1 : NULL;
}

static bool kinds_match(const char *wanted, const char *kind) {
    size_t length = strcspn(wanted, "@"), vendor_length = strcspn(kind, "/");
    if (!memchr(wanted, '/', length) && kind[vendor_length] == '/') kind += vendor_length + 1;
    return strcspn(kind, "=@") == length && memcmp(kind, wanted, length) == 0;
}

bool device_want_has_kind(const Dsec__V1__DeviceRequest *want, const char *kind) {
    return kinds_match(want->kind, kind);
}

static int check_one(const Dsec__V1__DeviceRequest *want, dsec_error *err) {
    const char *name = device_want_name(want);
    if (!device_kind_is_valid(want->kind, strcspn(want->kind, "@"), false) || (name && !device_name_is_valid(name)))
        return error_set(err, -EINVAL, "device \"%.200s\" is not like \"gpu\", \"nvidia.com/gpu\" or \"%s\"",
                         want->kind, "nvidia.com/gpu@0");
    if (name && strcmp(name, "all") == 0)
        return error_set(err, -EINVAL, "\"%.200s\" is not one device; ask for its kind, with a count", want->kind);
    if (name && want->count > 1)
        return error_set(err, -EINVAL, "\"%.200s\" names one device, so there cannot be %" PRIu32 " of it", want->kind,
                         want->count);
    return 0;
}

int device_wants_check(struct device_wants wants, dsec_error *err) {
    if (wants.count > DEVICE_WANTS_MAX)
        return error_set(err, -EINVAL, "there are more than %d requests for devices", DEVICE_WANTS_MAX);
    uint64_t total = 0;
    for (size_t i = 0; i < wants.count; i++) {
        if (check_one(wants.items[i], err) < 0) return error_code(err);
        total += device_want_count(wants.items[i]);
    }
    if (total <= DEVICES_PER_HOLDER_MAX) return 0;
    return error_set(err, -EINVAL, "%" PRIu64 " devices are more than the limit of %d", total, DEVICES_PER_HOLDER_MAX);
}

/* A name may be that of a slice, which is advertised under another class than its file's. */
static uint64_t count_offered(const Dsec__V1__DeviceRequest *want, const char *offers) {
    uint64_t count = 0;
    for (const char *sign; (sign = strchr(offers, '=')); offers = sign + strcspn(sign, ",")) {
        offers += *offers == ',';
        if (device_want_has_kind(want, offers) || (device_want_name(want) && kinds_match(SLICE_CLASS, offers)))
            count += strtoul(sign + 1, NULL, 10);
    }
    return count;
}

bool device_wants_may_fit(struct device_wants wants, const char *offers) {
    for (size_t i = 0; i < wants.count; i++) {
        uint64_t needed = 0;
        for (size_t j = 0; j <= i; j++)
            if (strcmp(wants.items[j]->kind, wants.items[i]->kind) == 0) needed += device_want_count(wants.items[j]);
        if (count_offered(wants.items[i], offers) < needed) return false;
    }
    return true;
}

void device_wants_describe(struct buffer *out, struct device_wants wants) {
    for (size_t i = 0; i < wants.count; i++)
        buffer_printf(out, "%s%" PRIu32 " of %s", i ? " and " : "", device_want_count(wants.items[i]),
                      wants.items[i]->kind);
    buffer_append(out, "", 1);
}
