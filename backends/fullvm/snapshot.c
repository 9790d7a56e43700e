#include "backends/fullvm/snapshot.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

enum { VERSION = 1, CPUS_MAX = 255 };

char *snapshot_encode(const struct snapshot *s) {
    const struct machine_shape *shape = &s->shape;
    const uint8_t *mac = s->mac;
    json_auto_t *root = json_pack("{s:i, s:I, s:s, s:s, s:I, s:I, s:[iiiiii]}", "version", VERSION, "depth",
                                  (json_int_t)s->depth, "firmware", shape->kind == KIND_FULL_UEFI ? "uefi" : "bios",
                                  "accelerator", shape->accelerator == ACCELERATOR_KVM ? "kvm" : "none", "memory_bytes",
                                  (json_int_t)shape->memory_bytes, "cpus", (json_int_t)shape->cpus, "mac", mac[0],
                                  mac[1], mac[2], mac[3], mac[4], mac[5]);
    char *text = json_dumps(root, JSON_COMPACT);
    if (!text) abort();
    return text;
}

static bool is_either(const char *text, const char *one, const char *other) {
    return strcmp(text, one) == 0 || strcmp(text, other) == 0;
}

static bool take_mac(uint8_t out[6], const int mac[6]) {
    for (size_t i = 0; i < 6; i++)
        if ((out[i] = (uint8_t)mac[i]) != mac[i]) return false;
    return !(out[0] & 1); /* no group address */
}

/* Returns what is wrong, or NULL. */
static const char *decode(struct snapshot *out, json_t *root) {
    json_int_t depth, memory_bytes, cpus;
    const char *firmware, *accelerator;
    int mac[6];
    if (json_unpack(root, "{s:I, s:s, s:s, s:I, s:I, s:[iiiiii!]}", "depth", &depth, "firmware", &firmware,
                    "accelerator", &accelerator, "memory_bytes", &memory_bytes, "cpus", &cpus, "mac", &mac[0], &mac[1],
                    &mac[2], &mac[3], &mac[4], &mac[5]) < 0)
        return "fields";
    if (depth < 1 || depth > SNAPSHOT_DEPTH_MAX) return "depth";
    if (!is_either(firmware, "bios", "uefi")) return "firmware";
    if (!is_either(accelerator, "kvm", "none")) return "accelerator";
    if (memory_bytes < (json_int_t)FULLVM_MEMORY_MIN || (uint64_t)memory_bytes % FULLVM_MEMORY_STEP)
        return "memory_bytes";
    if (cpus < 1 || cpus > CPUS_MAX) return "cpus";
    *out =
        (struct snapshot){.shape = {.kind = strcmp(firmware, "uefi") == 0 ? KIND_FULL_UEFI : KIND_FULL_BIOS,
                                    .accelerator = strcmp(accelerator, "kvm") == 0 ? ACCELERATOR_KVM : ACCELERATOR_NONE,
                                    .memory_bytes = (uint64_t)memory_bytes,
                                    .cpus = (uint32_t)cpus},
                          .depth = (uint32_t)depth};
    return take_mac(out->mac, mac) ? NULL : "mac";
}

int snapshot_decode(struct snapshot *out, const char *text, size_t size, dsec_error *err) {
    json_auto_t *root = json_loadb(text, size, JSON_REJECT_DUPLICATES, NULL);
    json_int_t version = json_integer_value(json_object_get(root, "version"));
    if (version > VERSION) return error_set(err, MACHINE_UNFIT, "the snapshot was made by a later version of dsecd");
    const char *wrong = !root ? "JSON" : version < 1 ? "version" : decode(out, root);
    return wrong ? error_set(err, MACHINE_UNFIT, "the snapshot is damaged: its description is wrong in its %s", wrong)
                 : 0;
}
