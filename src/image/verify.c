#include "base/fd.h"
#include "base/memory.h"
#include "image/legacy.h"
#include "image/lookup.h"
#include "image/stored_layer.h"
#include "image/upkeep.h"

#include <stdio.h>

enum { READ_TRIES = 4, RETRY_MS = 500 };

struct verification {
    struct repository *repository;
    struct progress *progress;
    struct verify_report *report;
    uint64_t total_bytes;
    char label[48];         /* of the layer in hand */
    struct key_set damaged; /* packs, so that each is one problem */
    uint8_t stored[STORE_READ_MAX], content[CHUNK_MAX];
};

static void note_problem(struct verification *v, const char *what) {
    struct verify_report *report = v->report;
    if (report->problem_count < VERIFY_PROBLEMS_MAX &&
        asprintf(&report->problems[report->problem_count], "%s: %s", v->label, what) < 0)
        abort();
    report->problem_count++;
}

/* The mark keeps later imports from relying on the pack, so importing the image again repairs it. */
static int note_damaged_pack(struct verification *v, const struct pack_id *pack, const char *how, dsec_error *err) {
    struct pack_key key = pack_key(pack);
    if (key_set_find(&v->damaged, key.text)) return 0;
    key_set_add(&v->damaged, key.text);
    char what[128];
    snprintf(what, sizeof what, "%s %s", key.text, how);
    note_problem(v, what);
    int code =
        store_put(v->repository->store, object_key(DAMAGED_FOLDER, strchr(key.text, '/') + 1).text, "\n", 1, err);
    return code < 0 && code != -EACCES ? fault_not_of_request(err) : 0;
}

static int read_range(struct verification *v, const struct pack_id *pack, uint64_t offset, size_t size,
                      dsec_error *err) {
    for (int tries = 1;; tries++) {
        int code = store_read_once(v->stored, v->repository->store, pack_key(pack).text, offset, size, err);
        if (code == 0 || code == -ENOENT || code == -ENODATA) return code;
        if (tries == READ_TRIES || progress_pause(v->progress, RETRY_MS, err) < 0) return fault_not_of_request(err);
    }
}

/* The chunks lie one after the other in a pack. */
static int check_run(struct verification *v, const struct pack_id *pack, const struct chunk *chunks, size_t count,
                     size_t size, dsec_error *err) {
    int code = read_range(v, pack, chunks[0].pack_offset, size, err);
    if (code == -ENOENT) return note_damaged_pack(v, pack, "is missing", err);
    if (code == -ENODATA) return note_damaged_pack(v, pack, "is too short", err);
    for (const struct chunk *c = chunks; code == 0 && c < chunks + count; c++)
        if (!chunk_decode(v->content, c, v->stored + (c->pack_offset - chunks[0].pack_offset), c->stored_size))
            return note_damaged_pack(v, pack, "has a corrupt chunk", err);
    return code;
}

static int check_chunks(struct verification *v, const struct layer_view *layer, dsec_error *err) {
    const struct chunk *end = layer->chunks + layer->chunk_count;
    for (const struct chunk *first = layer->chunks, *next; first < end; first = next) {
        size_t size = first->stored_size;
        for (next = first + 1; size > 0 && next < end; size += next++->stored_size)
            if (next->stored_size == 0 || next->pack != first->pack || next->pack_offset != first->pack_offset + size ||
                size + next->stored_size > STORE_READ_MAX)
                break;
        if (size > 0 && check_run(v, &layer->packs[first->pack], first, (size_t)(next - first), size, err) < 0)
            return error_code(err);
        if (progress_report(v->progress, v->label, v->report->checked_bytes += size, v->total_bytes, err) < 0)
            return error_code(err);
    }
    return 0;
}

static int check_layer(struct verification *v, const struct manifest_layer *listed, dsec_error *err) {
    AUTO_STORED_LAYER struct stored_layer layer = {0};
    int code = stored_layer_get(&layer, v->repository, &listed->digest, err);
    v->report->checked_bytes += layer.stored_bytes;
    return code < 0 ? code : check_chunks(v, &layer.view, err);
}

static int check_legacy_layer(struct verification *v, const char *name, const struct manifest_layer *listed,
                              dsec_error *err) {
    AUTO_FD int fd = -1;
    struct digest digest;
    if (legacy_open_layer(&fd, v->repository->legacy, name_folder(name).text, listed, err) < 0 ||
        digest_of_file(&digest, fd, err) < 0)
        return error_code(err);
    v->report->checked_bytes += listed->info.size_bytes;
    return digest_equal(&digest, &listed->digest) ? 0 : error_set(err, -EBADMSG, "its file is corrupt");
}

/* A merged layer may have its own copies of the chunks, so it is checked in full too. */
static int check_layers(struct verification *v, const char *name, const struct manifest *m, dsec_error *err) {
    v->total_bytes = m->info.stored_bytes;
    for (size_t i = 0; i < m->merged_count; i++) v->total_bytes += m->merged[i].info.stored_bytes;
    for (size_t i = 0; i < m->layer_count + m->merged_count; i++) {
        bool is_merged = i >= m->layer_count;
        size_t index = is_merged ? i - m->layer_count : i;
        snprintf(v->label, sizeof v->label, "%slayer %zu", is_merged ? "merged " : "", index + 1);
        const struct manifest_layer *layer = is_merged ? &m->merged[index] : &m->layers[index];
        int code = m->is_legacy ? check_legacy_layer(v, name, layer, err) : check_layer(v, layer, err);
        if (code == -ENOENT || code == -EBADMSG)
            note_problem(v, err->message);
        else if (code < 0)
            return fault_not_of_request(err);
    }
    return 0;
}

int verify_image(struct verify_report *out, struct repository *r, const char *project, const char *name,
                 struct progress *progress, dsec_error *err) {
    *out = (struct verify_report){0};
    AUTO_MANIFEST struct manifest *m = NULL;
    int code = lookup_image(&m, r, project, name, err);
    if (code == -EBADMSG) out->problems[out->problem_count++] = must_strdup(err->message);
    if (code < 0) return code == -EBADMSG ? 0 : code;
    AUTO_FREE struct verification *v = must_new(struct verification);
    v->repository = r;
    v->progress = progress;
    v->report = out;
    code = check_layers(v, name, m, err);
    key_set_fini(&v->damaged);
    return code;
}
