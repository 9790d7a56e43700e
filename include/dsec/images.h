/* The images that sandboxes start from. Included by <dsec/dsec.h>, which states the rules. */
#ifndef DSEC_IMAGES_H
#define DSEC_IMAGES_H

#include <dsec/client.h>

typedef struct dsec_image {
    const char *name;
    const char *digest; /* "sha256:" and 64 hexadecimal digits */
    uint64_t size_bytes;
    int64_t created_unix_ms;
    const char *const *env; /* these three are defaults for its sandboxes */
    const char *cwd, *user;
} dsec_image;

typedef struct dsec_images {
    size_t count;
    const dsec_image *const *items;
} dsec_images;

typedef struct dsec_import_opts {
    uint32_t size, flags;
    const char *const *env;
    const char *cwd, *user;
} dsec_import_opts;

#define DSEC_IMPORT_OPTS_INIT \
    { sizeof(dsec_import_opts), 0, NULL, NULL, NULL }

/* Makes an image of a root filesystem, which this process reads with its own rights. `path` is a tar archive (plain,
 * gzip, bzip2, xz or zstd) or a directory. A directory keeps its owners, modes, links, extended attributes and devices;
 * its sockets, and the contents of filesystems mounted beneath it, are left out. The name points to the new image only
 * once that is whole. */
DSEC_API int dsec_image_import(dsec_image **out, dsec_client *client, const char *name, const char *path,
                               const dsec_import_opts *opts, dsec_error *err);
/* The same, reading an archive from `fd` to its end. Does not close it. */
DSEC_API int dsec_image_import_fd(dsec_image **out, dsec_client *client, const char *name, int fd,
                                  const dsec_import_opts *opts, dsec_error *err);

/* Every image, by name. */
DSEC_API int dsec_image_list(dsec_images **out, dsec_client *client, dsec_error *err);
/* Sandboxes already running from the image go on. */
DSEC_API int dsec_image_remove(dsec_client *client, const char *name, dsec_error *err);

#endif
