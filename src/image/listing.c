#include "image/listing.h"

#include "base/clock.h"
#include "base/memory.h"
#include "image/names.h"

enum { LISTING_LIFE_S = 60 };

struct page {
    struct repository *repository;
    char **names;
    struct image_info **infos;
};

static int read_info(void *context, size_t index, dsec_error *err) {
    struct page *page = context;
    AUTO_MANIFEST struct manifest *m = NULL;
    int code = names_find(&m, page->repository, page->names[index], err);
    if (code == 0) page->infos[index] = manifest_describe(m);
    if (code == -EBADMSG)
        page->infos[index] =
            manifest_describe(&(struct manifest){{page->names[index], "", .config = {.cwd = "", .user = ""}}});
    return code == -ENOENT || code == -EBADMSG ? 0 : code;
}

static int refresh(struct name_pages *pages, struct repository *r, dsec_error *err) {
    struct store_listing fresh;
    if (names_list(&fresh, r, err) < 0) return error_code(err);
    pthread_mutex_lock(&pages->lock);
    store_listing_fini(&pages->names);
    pages->names = fresh;
    pages->good_until_ns = clock_monotonic_ns() + LISTING_LIFE_S * NS_PER_S;
    pthread_mutex_unlock(&pages->lock);
    return 0;
}

static void copy_names(struct store_listing *out, struct name_pages *pages, const char *after, size_t limit) {
    *out = (struct store_listing){must_calloc(limit, sizeof *out->names)};
    pthread_mutex_lock(&pages->lock);
    for (size_t i = 0; i < pages->names.count && out->count < limit; i++)
        if (strcmp(pages->names.names[i], after) > 0) out->names[out->count++] = must_strdup(pages->names.names[i]);
    pthread_mutex_unlock(&pages->lock);
}

int name_pages_read(struct image_info ***out, size_t *count, struct name_pages *pages, struct repository *r,
                    const char *after, size_t limit, dsec_error *err) {
    if ((!*after || clock_monotonic_ns() > pages->good_until_ns) && refresh(pages, r, err) < 0) return error_code(err);
    struct image_info **infos = must_calloc(limit, sizeof *infos);
    AUTO_FREE char *cursor = must_strdup(after);
    size_t found = 0;
    int code = 0;
    /* A short page means the end, so names that have gone are made up for. */
    while (code == 0 && found < limit) {
        AUTO_LISTING struct store_listing names = {0};
        copy_names(&names, pages, cursor, limit - found);
        if (names.count == 0) break;
        struct page page = {r, names.names, infos + found};
        memset(page.infos, 0, names.count * sizeof *infos);
        code = parallel_each(names.count, read_info, &page, err);
        for (size_t i = 0; i < names.count; i++)
            if (page.infos[i]) infos[found++] = page.infos[i];
        free(cursor);
        cursor = must_strdup(names.names[names.count - 1]);
    }
    if (code < 0) {
        while (found > 0) image_info_free(infos[--found]);
        free(infos);
        return code;
    }
    *out = infos;
    *count = found;
    return 0;
}

void name_pages_fini(struct name_pages *pages) {
    store_listing_fini(&pages->names);
}
