#include "devices/devices.h"

#include "base/log.h"
#include "base/memory.h"
#include "devices/choice.h"

#include <stdio.h>
#include <string.h>
#include <utlist.h>

/* A node's offers share a datagram with its labels. */
enum { OFFERS_TEXT_MAX = 400 };

struct device_grant {
    char *names; /* separated by commas */
    struct device_grant *prev, *next;
    size_t count;
    Dsec__Internal__HeldDevice *items[]; /* in the order of their names */
};

struct devices {
    struct catalog catalog;
    struct use uses[UNITS_MAX];
    bool is_counted[UNITS_MAX]; /* it overlaps no earlier one of its kind */
    char *offered[UNITS_MAX], *held[UNITS_MAX];
    size_t kind_count;
    char offers_text[OFFERS_TEXT_MAX];
    struct device_grant *grants;
};

/* `kind` goes on with '='. */
static bool is_of_kind(const struct unit *unit, const char *kind) {
    size_t length = strlen(unit->kind);
    return strncmp(unit->kind, kind, length) == 0 && kind[length] == '=';
}

static char *describe_kind(const struct devices *d, const char *kind, bool only_held) {
    size_t count = 0;
    for (size_t i = 0; i < d->catalog.unit_count; i++)
        count += d->is_counted[i] && is_of_kind(&d->catalog.units[i], kind) &&
                 (!only_held || d->uses[i].owners || d->uses[i].sharers);
    char text[512];
    snprintf(text, sizeof text, "%.*s=%zu", (int)strcspn(kind, "="), kind, count);
    return must_strdup(text);
}

static void offer_kind(struct devices *d, const char *bare_kind) {
    char kind[512];
    snprintf(kind, sizeof kind, "%s=", bare_kind);
    char *offer = describe_kind(d, kind, false);
    size_t used = strlen(d->offers_text);
    if (used + strlen(offer) + 2 > sizeof d->offers_text) {
        log_warning("devices %s are not advertised, as the list would be longer than %d bytes", offer, OFFERS_TEXT_MAX);
        free(offer);
        return;
    }
    snprintf(d->offers_text + used, sizeof d->offers_text - used, "%s%s", used ? "," : "", offer);
    d->offered[d->kind_count++] = offer;
}

static void count_offers(struct devices *d) {
    const struct unit *units = d->catalog.units;
    bool is_first[UNITS_MAX] = {0};
    for (size_t i = 0; i < d->catalog.unit_count; i++) {
        is_first[i] = d->is_counted[i] = true;
        for (size_t j = 0; j < i; j++) {
            if (strcmp(units[i].kind, units[j].kind) != 0) continue;
            is_first[i] = false;
            if (d->is_counted[j] && hardware_overlaps(&units[i].hardware, &units[j].hardware)) d->is_counted[i] = false;
        }
    }
    for (size_t i = 0; i < d->catalog.unit_count; i++)
        if (is_first[i]) offer_kind(d, units[i].kind);
}

struct devices *devices_open(const char *cdi_dirs) {
    struct devices *d = must_new(struct devices);
    catalog_read(&d->catalog, cdi_dirs);
    count_offers(d);
    if (d->kind_count > 0) log_info("devices on offer: %s", d->offers_text);
    return d;
}

void devices_close(struct devices *d) {
    while (d->grants) devices_release(d, d->grants);
    for (size_t i = 0; i < d->kind_count; i++) {
        free(d->offered[i]);
        free(d->held[i]);
    }
    catalog_fini(&d->catalog);
    free(d);
}

const char *devices_offers(const struct devices *d) {
    return d->offers_text;
}

char **devices_list_offered(size_t *count, const struct devices *d) {
    *count = d ? d->kind_count : 0;
    return d ? (char **)d->offered : NULL;
}

char **devices_list_held(size_t *count, struct devices *d) {
    *count = d ? d->kind_count : 0;
    for (size_t i = 0; i < *count; i++)
        if (!d->held[i]) d->held[i] = describe_kind(d, d->offered[i], true);
    return d ? d->held : NULL;
}

int devices_check_offered(const struct devices *d, struct device_wants wants, dsec_error *err) {
    static const struct use idle[UNITS_MAX];
    struct choice choice;
    if (wants.count == 0) return 0;
    if (device_wants_check(wants, err) < 0) return error_code(err);
    if (choice_make(&choice, &d->catalog, idle, wants)) return 0;
    AUTO_BUFFER struct buffer text = {0};
    device_wants_describe(&text, wants);
    return error_set(err, -ENODEV, "this node cannot give %.200s; it offers %.200s", (const char *)buffer_data(&text),
                     *d->offers_text ? d->offers_text : "no devices");
}

static void count_use(struct devices *d, const struct device_grant *grant, int change) {
    for (size_t i = 0; i < grant->count; i++) {
        const Dsec__Internal__HeldDevice *item = grant->items[i];
        for (size_t unit = 0; unit < d->catalog.unit_count; unit++)
            if (hardware_overlaps(item, &d->catalog.units[unit].hardware))
                *(item->is_shared ? &d->uses[unit].sharers : &d->uses[unit].owners) += (uint32_t)change;
    }
    for (size_t i = 0; i < d->kind_count; i++) {
        free(d->held[i]);
        d->held[i] = NULL;
    }
}

static int compare_names(const void *left, const void *right) {
    return strcmp((*(Dsec__Internal__HeldDevice *const *)left)->name,
                  (*(Dsec__Internal__HeldDevice *const *)right)->name);
}

struct device_grant *devices_adopt(struct devices *d, Dsec__Internal__HeldDevice *const *items, size_t count) {
    if (count == 0) return NULL;
    struct device_grant *grant = must_calloc(1, sizeof *grant + count * sizeof *grant->items);
    for (; grant->count < count; grant->count++) {
        const Dsec__Internal__HeldDevice *item = items[grant->count];
        Dsec__Internal__HeldDevice *copy = grant->items[grant->count] = must_copy(item, sizeof *item);
        copy->base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(item->base.descriptor);
        copy->name = must_strdup(item->name);
        copy->nodes = must_copy(item->nodes, item->n_nodes * sizeof *item->nodes);
    }
    qsort(grant->items, count, sizeof *grant->items, compare_names);
    AUTO_BUFFER struct buffer names = {0};
    for (size_t i = 0; i < count; i++) buffer_printf(&names, "%s%s", i ? "," : "", grant->items[i]->name);
    grant->names = must_copy(buffer_data(&names), buffer_size(&names));
    count_use(d, grant, 1);
    DL_APPEND(d->grants, grant);
    return grant;
}

int devices_acquire(struct device_grant **out, struct devices *d, struct device_wants wants, dsec_error *err) {
    *out = NULL;
    if (wants.count == 0) return 0;
    if (devices_check_offered(d, wants, err) < 0) return error_code(err);
    struct choice choice;
    if (!choice_make(&choice, &d->catalog, d->uses, wants)) {
        AUTO_BUFFER struct buffer text = {0};
        device_wants_describe(&text, wants);
        return error_set(err, -EAGAIN, "the node cannot give %.300s now, as others hold its devices",
                         (const char *)buffer_data(&text));
    }
    Dsec__Internal__HeldDevice held[DEVICES_PER_HOLDER_MAX], *items[DEVICES_PER_HOLDER_MAX];
    for (size_t i = 0; i < choice.count; i++) {
        held[i] = choice.picks[i].unit->hardware;
        held[i].is_shared = choice.picks[i].is_shared;
        items[i] = &held[i];
    }
    *out = devices_adopt(d, items, choice.count);
    return 0;
}

void devices_release(struct devices *d, struct device_grant *take_grant) {
    if (!take_grant) return;
    count_use(d, take_grant, -1);
    DL_DELETE(d->grants, take_grant);
    for (size_t i = 0; i < take_grant->count; i++) {
        free(take_grant->items[i]->name);
        free(take_grant->items[i]->nodes);
        free(take_grant->items[i]);
    }
    free(take_grant->names);
    free(take_grant);
}

Dsec__Internal__HeldDevice **device_grant_items(size_t *count, const struct device_grant *grant) {
    *count = grant ? grant->count : 0;
    return grant ? (Dsec__Internal__HeldDevice **)grant->items : NULL;
}

const char *device_grant_names(const struct device_grant *grant) {
    return grant ? grant->names : "";
}

static int merge(struct edits *out, const struct edits *more, dsec_error *err) {
    for (size_t i = 0; i < more->node_count; i++) {
        const struct edit_node *node = &more->nodes[i];
        size_t at = 0;
        while (at < out->node_count && strcmp(out->nodes[at].path, node->path) != 0) at++;
        if (at == out->node_count)
            edits_add_node(out, node->path, node->mode, node->device);
        else if (out->nodes[at].device != node->device)
            return error_set(err, -EINVAL, "two of the devices would both be %.200s", node->path);
    }
    for (size_t i = 0; i < more->mount_count; i++)
        edits_add_mount(out, more->mounts[i].host_path, more->mounts[i].path);
    for (size_t i = 0; i < more->link_count; i++) edits_add_link(out, more->links[i].path, more->links[i].target);
    for (size_t i = 0; i < more->env_count; i++) edits_add_variable(out, more->env[i]);
    if (out->mount_count <= CDI_MOUNTS_MAX) return 0;
    return error_set(err, -E2BIG, "the devices bring more than %d files", CDI_MOUNTS_MAX);
}

int devices_edits(struct edits *out, const struct devices *d, const char *names, dsec_error *err) {
    *out = (struct edits){0};
    AUTO_FREE char *list = must_strdup(names);
    const struct edits *last_common = NULL;
    for (char *rest, *name = strtok_r(list, ",", &rest); name; name = strtok_r(NULL, ",", &rest)) {
        const struct unit *unit = catalog_find(&d->catalog, name);
        if (!unit) return error_set(err, -ENODEV, "this node has no device %.200s", name);
        if ((unit->common != last_common && merge(out, unit->common, err) < 0) || merge(out, unit->own, err) < 0)
            return error_code(err);
        last_common = unit->common;
    }
    return 0;
}
