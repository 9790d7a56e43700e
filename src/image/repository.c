#include "image/repository.h"

#include "base/text.h"
#include "image/images.h"

#include <stdio.h>

#define FORMAT_FOLDER "format"

struct object_key object_key(const char *folder, const char *name) {
    struct object_key key;
    snprintf(key.text, sizeof key.text, "%s/%s", folder, name);
    return key;
}

int fault_not_of_request(dsec_error *err) {
    if (images_blames_request(err->code)) err->code = -EIO;
    return error_code(err);
}

/* Objects never change, so the format is in a name, and a later version adds its own. */
int repository_check(struct repository *r, bool for_writing, dsec_error *err) {
    if (r->has_our_format) return 0;
    AUTO_LISTING struct store_listing formats = {0};
    if (store_list(&formats, r->store, FORMAT_FOLDER, err) < 0) return fault_not_of_request(err);
    for (size_t i = 0; i < formats.count; i++) {
        uint64_t format;
        if (text_to_number(&format, formats.names[i], UINT64_MAX) && format > IMAGE_FORMAT)
            return error_set(err, -ENOTSUP, "the image store has format %s, which needs a later dsecd",
                             formats.names[i]);
    }
    if (formats.count == 0) {
        char ours[16];
        int length = snprintf(ours, sizeof ours, "%d", IMAGE_FORMAT);
        if (!for_writing) return 0;
        if (store_put(r->store, object_key(FORMAT_FOLDER, ours).text, ours, (size_t)length, err) < 0)
            return fault_not_of_request(err);
    }
    r->has_our_format = true;
    return 0;
}
