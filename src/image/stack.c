#include "image/stack.h"

#include "base/fd.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"
#include "image/config.h"
#include "image/import.h"
#include "image/legacy.h"
#include "image/lookup.h"
#include "image/pins.h"
#include "image/stack_note.h"
#include "image/top_layer.h"

enum { IMAGE_LAYERS_MAX = STACK_LAYERS_MAX - 1 };

struct plan {
    struct stack *stack;
    const struct stack_context *context;
    struct stack_pulls *pulls;
    const struct stack_footing *footing; /* or NULL */
    size_t footing_count;                /* the first of the chosen layers, which have no manifest */
    struct manifest *manifests[STACK_IMAGES_MAX];
    struct chosen_layer {
        const struct manifest_layer *layer;
        size_t image;
    } chosen[IMAGE_LAYERS_MAX];
    size_t chosen_count;
    struct key_set contents; /* of the layers of lower images; each count says how often one of them has it */
};

void stack_init(struct stack *s, const char *project, const char *const *names, size_t count) {
    *s = (struct stack){
        .project = must_strdup(project), .image_count = count, .images = must_calloc(count, sizeof *s->images)};
    s->view_fd = -1;
    s->shown.view_fd = &s->view_fd;
    for (size_t i = 0; i < count; i++) s->images[i].name = must_strdup(names[i]);
}

size_t stack_layer_count(const struct stack *s) {
    return s->recalled_layers ? s->recalled_count : s->mount_count;
}

const struct digest *stack_layer_digest(const struct stack *s, size_t index) {
    return s->recalled_layers ? &s->recalled_layers[index] : &layer_mount_shape(s->mounts[index])->digest;
}

/* Those that were recalled follow those that were adopted. */
struct layer_mount *stack_layer(const struct stack *s, size_t index) {
    return s->mounts[s->mount_count - stack_layer_count(s) + index];
}

const struct image_config *stack_config(const struct stack *s) {
    static const struct image_config none = {.cwd = "", .user = ""};
    return s->shown.config.cwd ? &s->shown.config : &none;
}

static bool has_legacy_layer(const struct stack *s) {
    for (size_t i = 0; i < s->mount_count; i++)
        if (layer_mount_shape(s->mounts[i])->is_legacy) return true;
    return false;
}

static int find_image(void *context, size_t index, dsec_error *err) {
    struct plan *p = context;
    const struct stack_context *c = p->context;
    const char *project = p->stack->project, *name = p->stack->images[index].name;
    int code = lookup_image(&p->manifests[index], c->repository, project, name, err);
    if (code != -ENOENT || p->footing || !c->registries || !oci_name_is_reference(name)) return code;
    if (!p->pulls) return error_set(err, -EREMOTE, "image %s has to be pulled", name);
    struct pull_request request = {name, "", name, {"", "", ""}, .if_missing = true};
    struct image_info *info;
    if (import_from_registry(&info, c->repository, p->pulls->warrant, c->registries, &request, c->life, err) < 0)
        return error_wrap(err, "no image is named %s, and pulling it failed", name);
    if (info->is_new) p->pulls->made[index] = true;
    image_info_free(info);
    return lookup_image(&p->manifests[index], c->repository, project, name, err);
}

static int choose(struct plan *p, size_t image, const struct manifest_layer *layer, dsec_error *err) {
    if (layer->is_empty) return 0;
    if (p->chosen_count == IMAGE_LAYERS_MAX)
        return error_set(err, -E2BIG, "the images have more than %d layers between them", IMAGE_LAYERS_MAX);
    p->chosen[p->chosen_count++] = (struct chosen_layer){layer, image};
    return 0;
}

/* An image may add a file, delete it, and add it again with an equal layer. So each lower copy stands for just one. */
static void find_shared(bool *is_shared, struct plan *p, const struct manifest *m) {
    AUTO_KEY_SET struct key_set own = {0};
    for (size_t i = 0; i < m->layer_count; i++) {
        size_t copies = ++key_set_add(&own, m->layers[i].info.content.hex)->count;
        struct set_key *lower = key_set_add(&p->contents, m->layers[i].info.content.hex);
        is_shared[i] = copies <= lower->count;
        if (!is_shared[i]) lower->count = copies;
    }
}

/* An image that was made of a stack has its merged layers for plain ones. So each form stands for the other. */
static void find_shared_runs(bool *is_shared, struct plan *p, const struct manifest *m) {
    for (size_t run = 0; run < m->merged_count; run++)
        if (key_set_find(&p->contents, m->merged[run].info.content.hex))
            memset(is_shared + UNMERGED_LAYERS + run * MERGED_RUN, true, MERGED_RUN);
    for (size_t run = 0; run < m->merged_count; run++) {
        struct set_key *merged = key_set_add(&p->contents, m->merged[run].info.content.hex);
        if (merged->count == 0) merged->count = 1;
    }
}

/* A merged layer would bring a shared one back above its lowest place, so then its members are used instead. */
static int choose_layers(struct plan *p, size_t image, dsec_error *err) {
    const struct manifest *m = p->manifests[image];
    bool is_shared[OCI_LAYERS_MAX + MERGED_RUN] = {0};
    find_shared(is_shared, p, m);
    find_shared_runs(is_shared, p, m);
    for (size_t i = 0; i < m->layer_count; i++) {
        size_t run = (i - UNMERGED_LAYERS) / MERGED_RUN;
        bool merges = i == UNMERGED_LAYERS + run * MERGED_RUN && run < m->merged_count &&
                      !memchr(is_shared + i, true, MERGED_RUN);
        if (!is_shared[i] && choose(p, image, merges ? &m->merged[run] : &m->layers[i], err) < 0)
            return error_code(err);
        if (merges) i += MERGED_RUN - 1;
    }
    return 0;
}

static int mount_layer(void *context, size_t index, dsec_error *err) {
    struct plan *p = context;
    const struct stack_context *c = p->context;
    const struct chosen_layer *chosen = &p->chosen[index];
    if (index < p->footing_count)
        return layer_mount_stored(c->mounts, p->stack->mounts[index], err) < 0 ? fault_not_of_request(err) : 0;
    const char *name = p->stack->images[chosen->image].name;
    struct layer_mount *mount = p->stack->mounts[index];
    AUTO_FD int fd = -1;
    int code;
    if (!p->manifests[chosen->image]->is_legacy)
        code = layer_mount_stored(c->mounts, mount, err);
    else if ((code = legacy_open_layer(&fd, c->repository->legacy, name_folder(name).text, chosen->layer, err)) == 0)
        code = layer_mount_legacy(c->mounts, mount, fd, err);
    if (code == 0) return 0;
    error_prefix(err, "image %s: layer %.12s", name, chosen->layer->info.content.hex);
    return fault_not_of_request(err);
}

static void describe(struct stack *s, const struct plan *p) {
    struct pager_stack *paged = s->for_pager = must_new(struct pager_stack);
    s->shown.paged = must_calloc(p->chosen_count, sizeof *s->shown.paged);
    struct hasher *content = hasher_new();
    for (size_t image = 0, i = 0; image < s->image_count; image++) {
        const struct manifest *m = p->manifests[image];
        hasher_add(content, m->info.digest.hex, sizeof m->info.digest.hex);
        image_config_overlay(&s->shown.config, &m->info.config);
        for (; i < p->chosen_count && p->chosen[i].image == image; i++) {
            if (!layer_mount_has_blob(s->mounts[i])) continue;
            paged->layers[paged->layer_count].content = p->chosen[i].layer->info.content;
            paged->layers[paged->layer_count++].digest = p->chosen[i].layer->digest;
            s->shown.paged[s->shown.paged_count++] = p->chosen[i].layer->digest;
        }
        if (m->is_legacy) continue;
        paged->images[paged->image_count].digest = m->info.digest;
        paged->images[paged->image_count++].layers_end = paged->layer_count;
    }
    hasher_finish(&s->shown.content, content);
}

/* Nothing is prefetched for it, since the pager keeps its lists by image. */
static void describe_above(struct stack *s, const struct plan *p) {
    image_config_overlay(&s->shown.config, stack_config(p->footing->other));
    for (size_t image = 0; image < s->image_count; image++)
        image_config_overlay(&s->shown.config, &p->manifests[image]->info.config);
    s->shown.paged = must_calloc(p->chosen_count, sizeof *s->shown.paged);
    struct hasher *content = hasher_new();
    for (size_t i = 0; i < p->chosen_count; i++) {
        const struct digest *digest = &layer_mount_shape(s->mounts[i])->digest;
        hasher_add(content, digest->hex, sizeof digest->hex);
        if (layer_mount_has_blob(s->mounts[i])) s->shown.paged[s->shown.paged_count++] = *digest;
    }
    hasher_finish(&s->shown.content, content);
}

static int add_top_layer(struct stack *s, const struct plan *p, dsec_error *err) {
    struct stacked_layer layers[IMAGE_LAYERS_MAX];
    size_t first_named = p->footing_count ? s->image_of[p->footing_count - 1] + 1U : 0;
    s->shown.layer_paths = must_calloc(p->chosen_count + 1, sizeof *s->shown.layer_paths);
    for (size_t i = 0; i < p->chosen_count; i++) {
        bool is_of_footing = p->footing && i < p->footing_count;
        if (!is_of_footing) s->image_of[i] = (uint8_t)(first_named + p->chosen[i].image);
        layers[i] = (struct stacked_layer){layer_mount_path(s->mounts[i]), s->image_of[i],
                                           is_of_footing ? "beneath" : s->images[p->chosen[i].image].name,
                                           .yields = is_of_footing && i == p->footing->layer_count};
        s->shown.layer_paths[s->shown.layer_count++] = layer_mount_path(s->mounts[i]);
    }
    s->shown.layer_paths[s->shown.layer_count++] = s->top_path = mounts_new_path(p->context->mounts);
    return top_layer_make(s->top_path, layers, p->chosen_count, err);
}

int stack_check_names(const struct stack *s, const struct stack_context *c, dsec_error *err) {
    for (const struct stack_image *image = s->images; image < s->images + s->image_count; image++) {
        bool is_current;
        if (lookup_is_current(&is_current, c->repository, s->project, image->name, image->owner, image->version, err) <
            0)
            return error_code(err);
        if (!is_current) return error_set(err, -ESTALE, "image %s keeps changing", image->name);
    }
    return 0;
}

static int note_contents(struct plan *p, struct layer_mount *layer, dsec_error *err) {
    AUTO_MAPPED_LAYER struct mapped_layer mapped = {0};
    struct digest content;
    if (layer_mount_map(&mapped, p->context->mounts, layer, err) < 0) return fault_not_of_request(err);
    layer_content_digest(&content, &mapped.view);
    key_set_add(&p->contents, content.hex)->count++;
    return 0;
}

static int choose_footing(struct plan *p, dsec_error *err) {
    const struct stack_footing *f = p->footing;
    p->chosen_count = p->footing_count = f->layer_count + (f->changes != NULL);
    if (p->chosen_count > IMAGE_LAYERS_MAX)
        return error_set(err, -E2BIG, "the images and the changes have more than %d layers", IMAGE_LAYERS_MAX);
    uint8_t *image_of = memcpy(p->stack->image_of, f->other->image_of, f->layer_count);
    if (f->changes) image_of[f->layer_count] = f->layer_count ? image_of[f->layer_count - 1] + 1 : 0;
    for (size_t i = 0; i < f->layer_count && p->stack->image_count > 0; i++)
        if (note_contents(p, stack_layer(f->other, i), err) < 0) return error_code(err);
    return 0;
}

static const struct digest *digest_of_chosen(const struct plan *p, size_t index) {
    if (index >= p->footing_count) return &p->chosen[index].layer->digest;
    return index < p->footing->layer_count ? stack_layer_digest(p->footing->other, index) : p->footing->changes;
}

static int carry_out(struct plan *p, dsec_error *err) {
    struct stack *s = p->stack;
    const struct stack_context *c = p->context;
    if (p->footing && choose_footing(p, err) < 0) return error_code(err);
    if (parallel_each(s->image_count, find_image, p, err) < 0) return error_code(err);
    for (size_t i = 0; i < s->image_count; i++) {
        text_copy(s->images[i].version, sizeof s->images[i].version, p->manifests[i]->version);
        s->images[i].owner = must_strdup(p->manifests[i]->info.project);
        if (choose_layers(p, i, err) < 0) return error_code(err);
    }
    s->mounts = must_calloc(p->chosen_count, sizeof *s->mounts);
    for (; s->mount_count < p->chosen_count; s->mount_count++)
        s->mounts[s->mount_count] = mounts_hold(c->mounts, digest_of_chosen(p, s->mount_count));
    if (parallel_each(p->chosen_count, mount_layer, p, err) < 0) return error_code(err);
    (p->footing ? describe_above : describe)(s, p);
    if (add_top_layer(s, p, err) < 0) return error_code(err);
    if (s->for_pager) pager_prefetch(c->pager, s->for_pager);
    if (!s->transient.first && !has_legacy_layer(s)) s->shown.note = stack_note(s);
    /* A node may have the right only to read its store. It then runs unprotected, which can cost a sandbox its life
     * but never gives it wrong data. */
    if (pins_post(c->repository->pins, err) < 0)
        log_warning("pin the layers of %s: %s", s->image_count ? s->images->name : "a sandbox", err->message);
    return stack_check_names(s, c, err);
}

static int follow_plan(struct plan plan, dsec_error *err) {
    int code = carry_out(&plan, err);
    for (size_t i = 0; i < plan.stack->image_count; i++) manifest_free(plan.manifests[i]);
    key_set_fini(&plan.contents);
    return code;
}

int stack_mount(struct stack *s, const struct stack_context *c, struct stack_pulls *pulls, dsec_error *err) {
    return follow_plan((struct plan){s, c, pulls}, err);
}

int stack_mount_above(struct stack *s, const struct stack_context *c, const struct stack_footing *footing,
                      dsec_error *err) {
    return follow_plan((struct plan){s, c, .footing = footing}, err);
}

int stack_adopt(struct stack *s, const struct stack_context *c, const struct digest *paged, size_t count,
                dsec_error *err) {
    s->shown.paged = must_copy(paged, count * sizeof *paged);
    s->shown.paged_count = count;
    s->mounts = must_calloc(count, sizeof *s->mounts);
    for (size_t i = 0; i < count; i++) {
        s->mounts[s->mount_count++] = mounts_hold(c->mounts, &paged[i]);
        if (layer_mount_adopt(c->mounts, s->mounts[i], err) < 0) return error_wrap(err, "layer %.12s", paged[i].hex);
    }
    volume_table_adopt(c->volumes, &s->volumes, paged, count);
    return 0;
}

void stack_fini(struct stack *s, const struct stack_context *c) {
    fd_close(&(int){s->view_fd});
    volume_table_release(c->volumes, &s->volumes);
    while (s->mount_count > 0) mounts_drop(c->mounts, s->mounts[--s->mount_count]);
    if (s->top_path) mounts_remove_path(c->mounts, s->top_path);
    /* What stays is a collection's to find. */
    if (s->transient.first && !mounts_are_left_in_use(c->mounts))
        objects_remove(c->repository, &s->transient, &(dsec_error){0});
    key_set_fini(&s->transient);
    free(s->shown.note);
    for (size_t i = 0; i < s->image_count; i++) {
        free(s->images[i].name);
        free(s->images[i].owner);
    }
    image_config_fini(&s->shown.config);
    free(s->shown.layer_paths);
    free(s->shown.paged);
    free(s->project);
    free(s->images);
    free(s->mounts);
    free(s->top_path);
    free(s->for_pager);
    free(s->recalled_layers);
}
