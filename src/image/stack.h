/* One stack of images: from their names to mounted layers. */
#pragma once

#include "image/mounts.h"
#include "image/volume_table.h"

struct stack_context {
    struct repository *repository;
    struct mounts *mounts;
    struct pager *pager;
    struct volume_table *volumes;
    const struct registry_options *registries; /* NULL if a missing image is not pulled */
    struct progress *life;                     /* abandoned when the daemon stops */
};

struct stack {
    struct image_stack shown;
    char *project;
    size_t image_count, mount_count;
    struct stack_image {
        char *name;
        char *owner;                         /* the project in which it was found */
        char version[MANIFEST_VERSION_SIZE]; /* "" for a legacy image */
    } * images;
    struct layer_mount **mounts;
    char *top_path;
    atomic_int view_fd;
    struct pager_stack *for_pager;
    struct volume_holder volumes;
    struct digest *recalled_layers; /* all that an adopted stack had, if it has been told */
    size_t recalled_count;
    uint8_t image_of[STACK_LAYERS_MAX]; /* for each layer: a number that is the same for those of one image */
    struct key_set transient;           /* the objects in the store that exist for it alone */
};

/* What a stack starts from, instead of from names alone. */
struct stack_footing {
    const struct stack *other;
    size_t layer_count;           /* its lowest are used */
    const struct digest *changes; /* one more layer, or NULL */
};

/* Never blocks. */
void stack_init(struct stack *s, const char *project, const char *const *names, size_t count);
/* -ESTALE if a name changed meanwhile, so that its layers may not have been pinned in time. */
int stack_mount(struct stack *s, const struct stack_context *c, struct stack_pulls *pulls, dsec_error *err);
/* The same, but the named images, if there are any, go above the footing, and none is pulled. */
int stack_mount_above(struct stack *s, const struct stack_context *c, const struct stack_footing *footing,
                      dsec_error *err);
int stack_adopt(struct stack *s, const struct stack_context *c, const struct digest *paged, size_t count,
                dsec_error *err);
/* -ESTALE if a name no longer points where it did. */
int stack_check_names(const struct stack *s, const struct stack_context *c, dsec_error *err);
/* Also for after a failure. */
void stack_fini(struct stack *s, const struct stack_context *c);

/* These hold for a recalled stack too. The layers are lowest first, and without the platform's. */
size_t stack_layer_count(const struct stack *s);
const struct digest *stack_layer_digest(const struct stack *s, size_t index);
struct layer_mount *stack_layer(const struct stack *s, size_t index);
const struct image_config *stack_config(const struct stack *s);
