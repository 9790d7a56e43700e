#include "quota/ledger_store.h"

#include "base/log.h"
#include "base/memory.h"
#include "quota/quotas.h"

#include <dsec/internal/ledger.pb-c.h>

enum { FORMAT = 1 };

char *quotas_ledger_key(const char *project) {
    size_t size = sizeof KV_LEDGERS_PREFIX + strlen(project);
    char *key = must_realloc(NULL, size);
    snprintf(key, size, KV_LEDGERS_PREFIX "%s", project);
    return key;
}

static int check_format(uint32_t format, const char *key, dsec_error *err) {
    if (format == 0) return error_set(err, -EIO, "the record %.300s is damaged", key);
    if (format <= FORMAT) return 0;
    return error_set(err, -EIO, "the record %.300s is in format %" PRIu32 ", and this version reads up to %d", key,
                     format, FORMAT);
}

static struct amount amount_of(const Dsec__V1__Amount *stored) {
    return stored ? (struct amount){stored->sandboxes, stored->millicpus, stored->memory_bytes} : (struct amount){0};
}

static int decode(struct ledger *out, const struct kv_entry *entry, dsec_error *err) {
    Dsec__Internal__Ledger *stored = dsec__internal__ledger__unpack(NULL, entry->size, entry->value);
    if (!stored) return check_format(0, entry->key, err);
    int code = check_format(stored->format, entry->key, err);
    if (code == 0) {
        *out = (struct ledger){must_calloc(stored->n_leases, sizeof *out->leases), stored->n_leases, stored->asks,
                               stored->settled_revision};
        for (size_t i = 0; i < out->count; i++) {
            const Dsec__Internal__Lease *lease = stored->leases[i];
            out->leases[i] =
                (struct lease){lease->node, lease->epoch, amount_of(lease->leased), amount_of(lease->used)};
        }
    }
    dsec__internal__ledger__free_unpacked(stored, NULL);
    return code;
}

static Dsec__V1__Amount *describe_amount(Dsec__V1__Amount *out, struct amount amount) {
    *out = (Dsec__V1__Amount)DSEC__V1__AMOUNT__INIT;
    out->sandboxes = amount.sandboxes;
    out->millicpus = amount.millicpus;
    out->memory_bytes = amount.memory_bytes;
    return out;
}

static uint8_t *encode(size_t *size, const struct ledger *ledger) {
    AUTO_FREE struct {
        Dsec__Internal__Lease lease;
        Dsec__V1__Amount leased, used;
    } *messages = must_calloc(ledger->count, sizeof *messages);
    AUTO_FREE Dsec__Internal__Lease **leases = must_calloc(ledger->count, sizeof *leases);
    for (size_t i = 0; i < ledger->count; i++) {
        Dsec__Internal__Lease *lease = leases[i] = &messages[i].lease;
        dsec__internal__lease__init(lease);
        lease->node = ledger->leases[i].node;
        lease->epoch = ledger->leases[i].epoch;
        lease->leased = describe_amount(&messages[i].leased, ledger->leases[i].leased);
        lease->used = describe_amount(&messages[i].used, ledger->leases[i].used);
    }
    Dsec__Internal__Ledger stored = DSEC__INTERNAL__LEDGER__INIT;
    stored.format = FORMAT;
    stored.leases = leases;
    stored.n_leases = ledger->count;
    stored.asks = ledger->asks;
    stored.settled_revision = ledger->settled_revision;
    uint8_t *bytes = must_realloc(NULL, dsec__internal__ledger__get_packed_size(&stored));
    *size = dsec__internal__ledger__pack(&stored, bytes);
    return bytes;
}

int ledger_load(struct ledger *out, int64_t *revision, struct kv *kv, const char *project, dsec_error *err) {
    AUTO_FREE char *key = quotas_ledger_key(project);
    AUTO_KV_ENTRIES struct kv_entries found = {0};
    if (kv_get(&found, kv, key, err) < 0) return error_code(err);
    *out = (struct ledger){0};
    *revision = found.count ? found.items[0].revision : 0;
    return found.count ? decode(out, &found.items[0], err) : 0;
}

int quotas_read(struct amount *used, struct amount *leased, struct kv *kv, const char *project, dsec_error *err) {
    AUTO_LEDGER struct ledger ledger = {0};
    int64_t revision;
    if (ledger_load(&ledger, &revision, kv, project, err) < 0) return error_code(err);
    ledger_total(leased, used, &ledger);
    return 0;
}

struct fence {
    char key[sizeof KV_FENCES_PREFIX + sizeof(struct node_id_text)];
    uint64_t first_epoch;
    int64_t revision;
};

static struct fence fence_of(node_id node) {
    struct fence fence = {0};
    snprintf(fence.key, sizeof fence.key, KV_FENCES_PREFIX "%s", node_id_format(node).text);
    return fence;
}

static int fence_load(struct fence *fence, struct kv *kv, dsec_error *err) {
    AUTO_KV_ENTRIES struct kv_entries found = {0};
    if (kv_get(&found, kv, fence->key, err) < 0) return error_code(err);
    if (found.count == 0) return 0;
    Dsec__Internal__Fence *stored = dsec__internal__fence__unpack(NULL, found.items[0].size, found.items[0].value);
    if (!stored) return check_format(0, fence->key, err);
    fence->first_epoch = stored->first_epoch;
    fence->revision = found.items[0].revision;
    int code = check_format(stored->format, fence->key, err);
    dsec__internal__fence__free_unpacked(stored, NULL);
    return code;
}

static void note_revision(struct ledger_store *store, int64_t revision) {
    if (revision < store->revision) store->has_gone_back = true;
    store->revision = revision;
}

static int commit(struct ledger_store *store, const struct kv_step *steps, size_t count, dsec_error *err) {
    int64_t revision;
    int code = kv_commit_revision(&revision, store->kv, steps, count, err);
    if (code == 0) note_revision(store, revision);
    return code;
}

int ledger_store_poll(struct ledger_store *store, dsec_error *err) {
    struct fence fence = fence_of(store->self);
    AUTO_KV_ENTRIES struct kv_entries found = {0};
    int code = kv_get(&found, store->kv, fence.key, err);
    if (code == 0) note_revision(store, found.revision);
    return code;
}

static int fence_commit(const struct fence *fence, struct ledger_store *store, dsec_error *err) {
    Dsec__Internal__Fence stored = DSEC__INTERNAL__FENCE__INIT;
    stored.format = FORMAT;
    stored.first_epoch = fence->first_epoch;
    uint8_t bytes[32];
    struct kv_step steps[] = {
        {KV_EXPECT, fence->key, fence->revision},
        {KV_PUT, fence->key, .value = bytes, .size = dsec__internal__fence__pack(&stored, bytes)}};
    return commit(store, steps, COUNT_OF(steps), err);
}

int ledger_store_check_fence(struct ledger_store *store, bool afresh, dsec_error *err) {
    struct fence fence = fence_of(store->self);
    bool is_first = store->fence_revision == 0;
    if (!is_first && !afresh) return 0;
    if (is_first && (fence_load(&fence, store->kv, err) < 0 || fence_commit(&fence, store, err) < 0))
        return error_code(err);
    if (fence_load(&fence, store->kv, err) < 0) return error_code(err);
    store->fence_revision = fence.revision;
    store->first_epoch = fence.first_epoch;
    return 0;
}

int ledger_store_commit(struct ledger_store *store, const char *project, const struct ledger *ledger, int64_t revision,
                        const struct kv_step *expect_project, dsec_error *err) {
    AUTO_FREE char *key = quotas_ledger_key(project);
    struct fence fence = fence_of(store->self);
    size_t size;
    AUTO_FREE uint8_t *bytes = encode(&size, ledger);
    struct kv_step steps[] = {*expect_project,
                              {KV_EXPECT, fence.key, store->fence_revision},
                              {KV_EXPECT, key, revision},
                              {KV_PUT, key, .value = bytes, .size = size}};
    return commit(store, steps, COUNT_OF(steps), err);
}

/* One that cannot be read stops creates in its own project alone. */
static bool decode_or_pass(struct ledger *out, const struct kv_entry *entry) {
    dsec_error err;
    if (decode(out, entry, &err) == 0) return true;
    log_error("%s", err.message);
    return false;
}

int ledger_store_survey(struct buffer *projects, struct buffer *leases, struct ledger_store *store, bool any,
                        dsec_error *err) {
    AUTO_KV_ENTRIES struct kv_entries all = {0};
    if (ledger_store_check_fence(store, false, err) < 0 ||
        kv_range(&all, store->kv, KV_LEDGERS_PREFIX "/", "", 0, err) < 0)
        return error_code(err);
    for (size_t i = 0; i < all.count; i++) {
        AUTO_LEDGER struct ledger ledger = {0};
        const char *project = all.items[i].key + strlen(KV_LEDGERS_PREFIX);
        if (decode_or_pass(&ledger, &all.items[i]) &&
            (any ? ledger.count > 0 : ledger_find(&ledger, store->self) != NULL))
            buffer_append(projects, project, strlen(project) + 1);
        if (leases && ledger.count) buffer_append(leases, ledger.leases, ledger.count * sizeof *ledger.leases);
    }
    return 0;
}

static int reclaim_from(struct ledger_store *store, const struct kv_entry *entry, node_id node, uint32_t epoch,
                        dsec_error *err) {
    AUTO_LEDGER struct ledger ledger = {0};
    if (!decode_or_pass(&ledger, entry) || !ledger_reclaim(&ledger, node, epoch)) return 0;
    size_t size;
    AUTO_FREE uint8_t *bytes = encode(&size, &ledger);
    struct kv_step steps[] = {{KV_EXPECT, entry->key, entry->revision},
                              {KV_PUT, entry->key, .value = bytes, .size = size}};
    return commit(store, steps, COUNT_OF(steps), err);
}

/* The fence goes first, so that every lease the node will ever have made in these epochs is there to be found. */
int ledger_store_reclaim(struct ledger_store *store, node_id node, uint32_t epoch, dsec_error *err) {
    struct fence fence = fence_of(node);
    if (fence_load(&fence, store->kv, err) < 0) return error_code(err);
    if (fence.first_epoch <= epoch) {
        fence.first_epoch = (uint64_t)epoch + 1;
        if (fence_commit(&fence, store, err) < 0) return error_code(err);
    }
    AUTO_KV_ENTRIES struct kv_entries all = {0};
    if (kv_range(&all, store->kv, KV_LEDGERS_PREFIX "/", "", 0, err) < 0) return error_code(err);
    int result = 0;
    for (size_t i = 0; i < all.count; i++) {
        int code = reclaim_from(store, &all.items[i], node, epoch, err);
        if (code < 0 && code != -EAGAIN) return code;
        if (code < 0) result = error_set(err, -EAGAIN, "a ledger has changed");
    }
    return result;
}
