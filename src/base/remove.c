#include "base/remove.h"

#include "base/file.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

/* A workload can nest directories without limit. Below this depth a directory is renamed into the top one and emptied
 * from there, which bounds both the stack and the open descriptors. */
enum { DEPTH_MAX = 24 };

struct removal {
    int top_fd;
    unsigned long hoisted;
    dsec_error *err;
};

static int hoist(struct removal *r, int dir_fd, const char *name) {
    for (;;) {
        char spare[32];
        snprintf(spare, sizeof spare, ".deep-%lu", r->hoisted++);
        if (renameat2(dir_fd, name, r->top_fd, spare, RENAME_NOREPLACE) == 0) return 0;
        if (errno != EEXIST) return error_errno(r->err, "move %s", name);
    }
}

static int remove_entry(struct removal *r, int dir_fd, const char *name, unsigned char type, int depth) {
    if (type != DT_DIR) {
        if (unlinkat(dir_fd, name, 0) == 0 || errno == ENOENT) return 0;
        if (errno != EISDIR) return error_errno(r->err, "remove %s", name);
    }
    if (unlinkat(dir_fd, name, AT_REMOVEDIR) == 0 || errno == ENOENT) return 0;
    if (errno != ENOTEMPTY) return error_errno(r->err, "remove %s", name);
    if (depth == DEPTH_MAX) return hoist(r, dir_fd, name);

    AUTO_DIR DIR *listing = directory_list(dir_fd, name);
    if (!listing) return error_errno(r->err, "open %s", name);
    if (depth == 0) r->top_fd = dirfd(listing);
    for (;;) {
        unsigned long hoisted = r->hoisted;
        for (struct dirent *entry; (entry = directory_next(listing));) {
            int code = remove_entry(r, dirfd(listing), entry->d_name, entry->d_type, depth + 1);
            if (code < 0) return code;
        }
        if (depth > 0 || hoisted == r->hoisted) break;
        rewinddir(listing);
    }
    if (unlinkat(dir_fd, name, AT_REMOVEDIR) < 0) return error_errno(r->err, "remove %s", name);
    return 0;
}

int remove_tree(int dir_fd, const char *name, dsec_error *err) {
    struct removal r = {.top_fd = -1, .err = err};
    return remove_entry(&r, dir_fd, name, DT_UNKNOWN, 0);
}
