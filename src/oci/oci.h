/* Where OCI and Docker images come from: a registry, or the files of an archive. Nothing here looks inside a layer.
 * Everything blocks. What is the caller's doing fails with -EINVAL (a bad reference, a damaged or unsupported image),
 * -E2BIG, -ENOENT (no such image or platform) or -EACCES (the registry refuses the credentials); the rest, such as a
 * registry that cannot be reached or that keeps sending the wrong bytes, with -EIO or -ENOSPC. */
#pragma once

#include "base/digest.h"
#include "base/progress.h"

enum { OCI_LAYERS_MAX = 128 };

struct oci_words {
    char **items;
    size_t count;
};

/* For words that own their strings. Leaves an empty list. */
void oci_words_fini(struct oci_words *words);

struct oci_layer {
    struct digest diff_id; /* of the uncompressed tar, from the config */
    bool has_digest;       /* the manifest.json of `docker save` states neither of the next two */
    struct digest digest;  /* of the blob as it is stored */
    uint64_t size_bytes;
    char *path; /* of the blob in an archive; NULL for a registry's */
};

/* Strings are never NULL, and are UTF-8 without NUL. Each variable is NAME=VALUE. */
struct oci_image {
    struct oci_words env, entrypoint, cmd;
    char *cwd, *user;
    struct digest origin;     /* of its manifest; for a `docker save` file, of its config */
    struct oci_layer *layers; /* lowest first; there may be none */
    size_t layer_count;
};

/* Accepts a zeroed image. */
void oci_image_fini(struct oci_image *image);
#define AUTO_OCI_IMAGE __attribute__((cleanup(oci_image_fini)))

/* An OCI layout, or what `docker save` writes. */
struct oci_files {
    /* Gives a malloc'ed copy of a regular file, with a NUL after it. -ENOENT if there is none; -E2BIG over `max`. */
    int (*read)(char **out, size_t *size, struct oci_files *files, const char *path, size_t max, dsec_error *err);
};

/* Tells an image's archive from a root filesystem that merely has a file of one of those names. */
bool oci_files_hold_image(struct oci_files *files);
/* `platform` is OS/ARCH[/VARIANT], or "" for this machine's. Where there are several images, `tag` picks one; if that
 * is "", `name` is tried as a tag, and the error lists the choices. */
int oci_files_resolve(struct oci_image *out, struct oci_files *files, const char *platform, const char *tag,
                      const char *name, dsec_error *err);

/* Whether a name can only be meant as a registry reference: it has a registry's host, a tag or a digest. */
bool oci_name_is_reference(const char *name);

struct registry_options {
    const char *mirrors;   /* comma-separated [REGISTRY=]URL, tried first, in order; REGISTRY defaults to Docker Hub */
    const char *insecure;  /* comma-separated hosts that may use plain HTTP, besides loopback ones */
    const char *auth_file; /* Docker's config.json, read at each pull that brings no credentials; may be missing */
};

/* Any may be "". */
struct registry_credentials {
    const char *username, *password, *identity_token;
};

struct registry;

/* Strings are never NULL. */
int registry_options_check(const struct registry_options *options, dsec_error *err);
/* Finds the image. The session borrows everything, and is for one thread at a time. */
int registry_open(struct registry **out, struct oci_image *image, const struct registry_options *options,
                  const char *reference, const char *platform, const struct registry_credentials *credentials,
                  struct progress *progress, dsec_error *err);
/* Fills `fd`, an empty regular file, and succeeds only if its size and digest are right. Reports as `step`. */
int registry_fetch(struct registry *registry, const struct oci_layer *layer, int fd, const char *step, dsec_error *err);
void registry_close(struct registry *registry);
