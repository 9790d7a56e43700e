#include "image/assembly.h"

#include "base/clock.h"
#include "base/memory.h"
#include "image/config.h"
#include "image/names.h"
#include "image/stored_layer.h"
#include "layer/erofs.h"
#include "layer/layer_build.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

/* Part of every chain's digest. Raise it when the same archive would become a different layer. */
#define CONVERSION "dsec conversion 1"

struct assembly *assembly_new(struct repository *r, const struct warrant *warrant, struct progress *progress) {
    struct assembly *a = must_new(struct assembly);
    a->repository = a->claims.repository = r;
    a->progress = progress;
    a->warrant = warrant;
    lineage_init(&a->lineage, warrant->project);
    a->manifest = must_new(struct manifest);
    file_tree_init(&a->tree);
    a->unpacker = (struct unpacker){&unpack_default_limits, &a->tree, progress};
    packer_init(&a->packer, &a->claims, progress);
    return a;
}

void assembly_free(struct assembly *a) {
    if (!a) return;
    packer_fini(&a->packer);
    claims_fini(&a->claims);
    file_tree_fini(&a->tree);
    while (a->blob_count > 0) blob_fini(&a->blobs[--a->blob_count]);
    manifest_free(a->manifest);
    lineage_fini(&a->lineage);
    free(a);
}

/* One layer on its way into the manifest. */
struct part {
    struct manifest_layer *out;
    struct digest chain;
    uint32_t since;
    char label[48]; /* such as "layer 2 of 5" */
    /* Either the tree has the layer already, with its new files in `spool`; or it comes from the supplier. */
    const struct spool *spool;
    const struct oci_layer *source;
    struct blob_supplier *supplier;
    bool is_missing_from_tree; /* though there is no supplier */
};

static struct digest chain_extend(const struct digest *chain, const char *kind, const char *what) {
    struct hasher *hasher = hasher_new();
    const char *parts[] = {CONVERSION, chain->hex, kind, what};
    for (size_t i = 0; i < COUNT_OF(parts); i++) hasher_add(hasher, parts[i], strlen(parts[i]) + 1);
    struct digest extended;
    hasher_finish(&extended, hasher);
    return extended;
}

static void enter_in_manifest(struct assembly *a, struct manifest_layer *out, const struct stored_layer *layer) {
    const struct layer_view *view = &layer->view;
    *out = (struct manifest_layer){layer->digest, .info = {.size_bytes = view->file_bytes, layer->stored_bytes},
                                   .is_empty = erofs_is_empty(view)};
    layer_content_digest(&out->info.content, view);
    for (uint32_t i = 0; i < view->chunk_count; i++) out->info.stored_bytes += view->chunks[i].stored_size;
    layer_list_objects(&a->manifest->objects, &layer->digest, view);
}

static int try_stored(bool *found, struct assembly *a, const struct part *part, const struct digest *digest,
                      dsec_error *err) {
    AUTO_STORED_LAYER struct stored_layer layer = {0};
    AUTO_KEY_SET struct key_set objects = {0};
    int code = stored_layer_get(&layer, a->repository, digest, err);
    if (code < 0) return code == -ENOENT || code == -EBADMSG ? 0 : code;
    layer_list_objects(&objects, digest, &layer.view);
    if (claim_existing(found, &a->claims, &objects, err) < 0) return error_code(err);
    if (!*found) return 0;
    enter_in_manifest(a, part->out, &layer);
    if (!part->source && !part->is_missing_from_tree) return 0;
    a->unpacker.file_bytes = MIN(a->unpacker.file_bytes + layer.view.file_bytes, a->unpacker.limits->bytes);
    struct blob *blob = &a->blobs[a->blob_count++];
    blob_load(blob, &layer.view);
    return erofs_read(&a->tree, &layer.view, blob, err);
}

/* What follows the layer's digest in a hint's name. The time tells a project from others that have had its path. */
struct supplier_mark {
    char text[SCOPE_MAX + 32];
};

static struct supplier_mark mark_of(const struct assembly *a, const struct level *level) {
    struct supplier_mark mark = {""};
    if (*level->scope.text)
        snprintf(mark.text, sizeof mark.text, "%c%s%c%" PRId64, HINT_SCOPE_SEPARATOR, level->scope.text,
                 HINT_SCOPE_SEPARATOR, warrant_project_made_unix_ms(a->warrant, level->project));
    return mark;
}

static bool is_of_lineage(const struct assembly *a, const char *mark) {
    for (unsigned i = 0; i < a->lineage.count; i++)
        if (strcmp(mark_of(a, &a->lineage.levels[i]).text, mark) == 0) return true;
    return false;
}

static int find_stored(bool *found, struct assembly *a, const struct part *part, dsec_error *err) {
    AUTO_LISTING struct store_listing listing = {0};
    if (store_list(&listing, a->repository->store, object_key(CHAINS_FOLDER, part->chain.hex).text, err) < 0)
        return fault_not_of_request(err);
    struct digest digest;
    for (size_t i = 0; i < listing.count && !*found; i++) {
        char *mark = strchrnul(listing.names[i], HINT_SCOPE_SEPARATOR);
        if (!is_of_lineage(a, mark)) continue;
        *mark = '\0';
        if (digest_parse_hex(&digest, listing.names[i]) && try_stored(found, a, part, &digest, err) < 0)
            return error_code(err);
    }
    return 0;
}

static int open_spool(struct spool *out, const struct assembly *a, dsec_error *err) {
    return spool_open(out, a->repository->staging_fd, err) < 0 ? fault_not_of_request(err) : 0;
}

static int unpack_source(struct spool *spool, struct assembly *a, const struct part *part, dsec_error *err) {
    AUTO_SPOOL struct spool scratch = {.fd = -1};
    char fetching[64], unpacking[64];
    snprintf(fetching, sizeof fetching, "fetch %s", part->label);
    snprintf(unpacking, sizeof unpacking, "unpack %s", part->label);
    struct unpack_request request = {.spool = spool, .is_oci_layer = true, .step = unpacking};
    struct digest diff_id;
    if (open_spool(spool, a, err) < 0 || open_spool(&scratch, a, err) < 0 ||
        part->supplier->supply(&request.source, part->supplier, part->source, &scratch, fetching, err) < 0 ||
        unpack_archive(&diff_id, &a->unpacker, &request, err) < 0)
        return error_code(err);
    if (digest_equal(&diff_id, &part->source->diff_id)) return 0;
    return error_set(err, -EINVAL, "it is damaged: its files have digest %.12s, and the config's diff_id is %.12s",
                     diff_id.hex, part->source->diff_id.hex);
}

static struct object_key hint_key(const struct assembly *a, const struct digest *chain, const struct digest *layer) {
    struct object_key key = object_key(object_key(CHAINS_FOLDER, chain->hex).text, layer->hex);
    size_t length = strlen(key.text);
    snprintf(key.text + length, sizeof key.text - length, "%s", mark_of(a, a->lineage.levels).text);
    return key;
}

static int convert(struct assembly *a, const struct part *part, dsec_error *err) {
    AUTO_SPOOL struct spool spool = {.fd = -1};
    AUTO_STORED_LAYER struct stored_layer layer = {0};
    if (part->source && unpack_source(&spool, a, part, err) < 0) return error_code(err);
    char step[64];
    snprintf(step, sizeof step, "store %s", part->label);
    struct layer_build build = {&a->tree,        part->since, part->source ? &spool : part->spool,
                                &a->packer.sink, a->progress, step};
    if (layer_build(&layer.file, &a->blobs[a->blob_count++], &build, err) < 0 || packer_flush(&a->packer, err) < 0 ||
        stored_layer_put(&layer, &a->claims, err) < 0)
        return error_code(err);
    enter_in_manifest(a, part->out, &layer);
    if (!*part->chain.hex) return 0;
    struct object_key hint = hint_key(a, &part->chain, &layer.digest);
    /* After the mark was read, which is therefore not that of a later project. */
    if (warrant_check(a->warrant, err) < 0) return error_code(err);
    return store_put(a->repository->store, hint.text, "\n", 1, err) < 0 ? fault_not_of_request(err) : 0;
}

static int add_part(struct assembly *a, const struct part *part, dsec_error *err) {
    /* For each project, since one whose registry stalls must not hold up another. */
    struct object_key turn = object_key(part->chain.hex, a->lineage.levels->scope.text);
    if (repository_admit(a->repository, assembly_project(a), err) < 0 ||
        progress_report(a->progress, part->label, 0, 0, err) < 0 ||
        turn_take(&a->repository->turns, turn.text, a->progress, err) < 0)
        return error_code(err);
    bool found = false;
    int code = find_stored(&found, a, part, err);
    if (code == 0 && !found) code = convert(a, part, err);
    turn_end(&a->repository->turns, turn.text);
    return code;
}

int assembly_add_root(struct assembly *a, const struct spool *spool, const struct digest *diff_id, const char *path,
                      dsec_error *err) {
    struct manifest *m = a->manifest;
    struct part part = {&m->layers[m->layer_count++], chain_extend(diff_id, "root at", path), 1, "the files", spool};
    return add_part(a, &part, err);
}

int assembly_add_disk(struct assembly *a, const struct spool *spool, const struct digest *digest, dsec_error *err) {
    struct manifest *m = a->manifest;
    struct part part = {&m->layers[m->layer_count++], chain_extend(digest, "disk", ""), 1, "the disk", spool};
    return add_part(a, &part, err);
}

int assembly_add_layer(struct assembly *a, const struct spool *spool, const struct digest *diff_id, dsec_error *err) {
    struct manifest *m = a->manifest;
    struct part part = {&m->layers[m->layer_count++], chain_extend(&a->chain, "layer", diff_id->hex), 1, "the layer",
                        spool};
    return add_part(a, &part, err);
}

int assembly_add_stored(struct assembly *a, const struct digest *digest, bool is_in_tree, dsec_error *err) {
    struct manifest *m = a->manifest;
    struct part part = {&m->layers[m->layer_count++], .is_missing_from_tree = !is_in_tree};
    bool found = false;
    if (progress_check(a->progress, err) < 0 || try_stored(&found, a, &part, digest, err) < 0) return error_code(err);
    return found ? 0 : error_set(err, -EIO, "it is missing from the store, damaged or being collected");
}

int assembly_add_changes(struct assembly *a, const struct spool *spool, dsec_error *err) {
    struct manifest *m = a->manifest;
    struct part part = {&m->layers[m->layer_count++], .since = a->tree.layer, .label = "the new layer", spool};
    return convert(a, &part, err);
}

static int add_merged(struct assembly *a, dsec_error *err) {
    struct manifest *m = a->manifest;
    uint32_t first = a->tree.layer - MERGED_RUN + 1;
    struct part part = {&m->merged[m->merged_count++], chain_extend(&a->chain, "merged", ""), first};
    snprintf(part.label, sizeof part.label, "layers %u to %u", first, a->tree.layer);
    return add_part(a, &part, err) < 0 ? error_wrap(err, "merge %s", part.label) : 0;
}

int assembly_add_image(struct assembly *a, const struct oci_image *image, struct blob_supplier *supplier,
                       dsec_error *err) {
    struct manifest *m = a->manifest;
    struct image_config config = {image->env, image->entrypoint, image->cmd, image->cwd, image->user};
    image_config_overlay(&m->info.config, &config);
    if (image_config_check(&m->info.config, err) < 0) return error_code(err);
    for (const struct oci_layer *layer = image->layers; layer < image->layers + image->layer_count; layer++) {
        a->chain = chain_extend(&a->chain, "layer", layer->diff_id.hex);
        struct part part = {&m->layers[m->layer_count++], a->chain, a->tree.layer + 1, .source = layer, supplier};
        snprintf(part.label, sizeof part.label, "layer %zu of %zu", m->layer_count, image->layer_count);
        if (add_part(a, &part, err) < 0) return error_wrap(err, "%s", part.label);
        if (m->layer_count == UNMERGED_LAYERS + (m->merged_count + 1) * MERGED_RUN && add_merged(a, err) < 0)
            return error_code(err);
    }
    return 0;
}

int assembly_publish(struct image_info **out, struct assembly *a, const char *name, const char *source,
                     const struct image_config *config, dsec_error *err) {
    struct manifest *m = a->manifest;
    m->info.name = must_strdup(name);
    m->info.project = must_strdup(assembly_project(a));
    m->info.is_new = true;
    m->info.source = must_strdup(source);
    m->info.created_unix_ms = clock_unix_ms();
    if (config) image_config_overlay(&m->info.config, config);
    if (image_config_check(&m->info.config, err) < 0) return error_code(err);
    manifest_seal(m);
    if (repository_admit(a->repository, assembly_project(a), err) < 0 || warrant_confirm(a->warrant, err) < 0 ||
        progress_check(a->progress, err) < 0 || names_publish(a->repository, m, err) < 0)
        return error_code(err);
    *out = manifest_describe(m);
    return 0;
}
