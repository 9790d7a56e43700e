#include "image/repository.h"

#include "base/caller.h"
#include "base/memory.h"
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
static int put_format(struct repository *r, int format, dsec_error *err) {
    char text[16];
    int length = snprintf(text, sizeof text, "%d", format);
    int code = store_put(r->store, object_key(FORMAT_FOLDER, text).text, text, (size_t)length, err);
    return code < 0 ? fault_not_of_request(err) : 0;
}

int repository_check(struct repository *r, bool for_writing, dsec_error *err) {
    if (r->has_our_format) return 0;
    AUTO_LISTING struct store_listing formats = {0};
    if (store_list(&formats, r->store, FORMAT_FOLDER, err) < 0) return fault_not_of_request(err);
    for (size_t i = 0; i < formats.count; i++) {
        uint64_t format;
        if (text_to_number(&format, formats.names[i], UINT64_MAX) && format > STORE_FORMAT_WITH_PROJECTS)
            return error_set(err, -ENOTSUP, "the image store has format %s, which needs a later dsecd",
                             formats.names[i]);
    }
    if (formats.count == 0 && !for_writing) return 0;
    if (formats.count == 0 && put_format(r, IMAGE_FORMAT, err) < 0) return error_code(err);
    r->has_our_format = true;
    return 0;
}

int repository_admit(struct repository *r, const char *project, dsec_error *err) {
    static const char barrier[] = "dsec projects 1\n";
    if (repository_check(r, true, err) < 0) return error_code(err);
    if (r->admits_projects || strcmp(project, PROJECT_ROOT) == 0) return 0;
    if (put_format(r, STORE_FORMAT_WITH_PROJECTS, err) < 0 ||
        store_put(r->store, PINS_FOLDER "/" PROJECTS_BARRIER, barrier, strlen(barrier), err) < 0)
        return fault_not_of_request(err);
    r->admits_projects = true;
    return 0;
}

struct removal {
    struct store *store;
    const char **keys;
};

static int remove_one(void *context, size_t index, dsec_error *err) {
    struct removal *removal = context;
    return store_remove(removal->store, removal->keys[index], err) < 0 ? fault_not_of_request(err) : 0;
}

int objects_remove(struct repository *r, const struct key_set *keys, dsec_error *err) {
    AUTO_FREE const char **texts = must_calloc(key_set_size(keys), sizeof *texts);
    size_t count = 0;
    KEY_SET_EACH (key, keys) texts[count++] = key->text;
    return parallel_each(count, remove_one, &(struct removal){r->store, texts}, err);
}
