#include "unit/devices/rig.h"

#include "base/text.h"

#include <string.h>

struct devices *devices;
dsec_error err;

int rig_enter(void **state) {
    int code = scratch_enter(state);
    assert_int_equal(mkdir("etc", 0755), 0);
    assert_int_equal(mkdir("run", 0755), 0);
    return code;
}

static void rig_close(void) {
    if (devices) devices_close(devices);
    devices = NULL;
}

int rig_leave(void **state) {
    rig_close();
    return scratch_leave(state);
}

void rig_open(void) {
    rig_close();
    devices = devices_open("etc,missing,run");
}

struct device_wants wants_of(const char *text) {
    static char words[512];
    static Dsec__V1__DeviceRequest requests[DEVICE_WANTS_MAX + 1], *items[DEVICE_WANTS_MAX + 1];
    assert_true(text_copy(words, sizeof words, text));
    size_t count = 0;
    for (char *rest = words, *word; (word = strsep(&rest, " ")); count++) {
        const char *star = strchr(word, '*');
        requests[count] = (Dsec__V1__DeviceRequest){.kind = word,
                                                    .count = star ? (uint32_t)strtoul(star + 1, NULL, 10) : 0,
                                                    .shared = strchr(word, '~') != NULL};
        word[strcspn(word, "*~")] = '\0';
        items[count] = &requests[count];
    }
    return (struct device_wants){items, count};
}

struct device_grant *take(const char *wants) {
    struct device_grant *grant;
    assert_works(devices_acquire(&grant, devices, wants_of(wants), &err));
    return grant;
}

int try_to_take(const char *wants) {
    struct device_grant *grant;
    int code = devices_acquire(&grant, devices, wants_of(wants), &err);
    devices_release(devices, grant);
    return code;
}
