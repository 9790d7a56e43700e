#include "pager/blob_links.h"

#include "pager/pager.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define TARGET_PREFIX "../" PAGER_LAYERS_FOLDER "/"
enum { INODE_DIGITS = 16, TARGET_BYTES = sizeof TARGET_PREFIX + sizeof(struct digest) };

struct link_path {
    char text[sizeof BLOB_LINKS_FOLDER "/" + INODE_DIGITS];
};

static struct link_path link_path(uint64_t inode) {
    struct link_path path;
    snprintf(path.text, sizeof path.text, BLOB_LINKS_FOLDER "/%016" PRIx64, inode);
    return path;
}

uint64_t blob_inode(const struct digest *layer) {
    char digits[INODE_DIGITS + 1] = {0};
    memcpy(digits, layer->hex, INODE_DIGITS);
    return strtoull(digits, NULL, 16) | UINT64_C(1) << 63; /* never 0, or the root's 1 */
}

int blob_link_read(struct digest *out, int images_fd, uint64_t inode, dsec_error *err) {
    struct link_path path = link_path(inode);
    char target[TARGET_BYTES] = {0};
    if (readlinkat(images_fd, path.text, target, sizeof target - 1) < 0) return error_errno(err, "read %s", path.text);
    if (!digest_parse_hex(out, target + strlen(TARGET_PREFIX))) return error_set(err, -EIO, "%s is damaged", path.text);
    return 0;
}

int blob_link_make(int images_fd, const struct digest *layer, dsec_error *err) {
    char target[TARGET_BYTES];
    snprintf(target, sizeof target, TARGET_PREFIX "%s", layer->hex);
    struct link_path path = link_path(blob_inode(layer));
    mkdirat(images_fd, BLOB_LINKS_FOLDER, 0700);
    if (symlinkat(target, images_fd, path.text) == 0) return 0;
    if (errno != EEXIST) return error_errno(err, "make %s", path.text);
    struct digest other;
    if (blob_link_read(&other, images_fd, blob_inode(layer), err) < 0) return error_code(err);
    return digest_equal(&other, layer) ? 0 : error_set(err, -EIO, "layer %s has the same inode number", other.hex);
}

void blob_link_remove(int images_fd, const struct digest *layer) {
    struct digest linked;
    dsec_error ignored;
    if (blob_link_read(&linked, images_fd, blob_inode(layer), &ignored) == 0 && digest_equal(&linked, layer))
        unlinkat(images_fd, link_path(blob_inode(layer)).text, 0);
}
