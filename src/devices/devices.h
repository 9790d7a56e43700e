/* The node's devices, and who holds them. Used on the loop. */
#pragma once

#include "devices/wants.h"
#include "jail/edits.h"

#include <dsec/internal/record.pb-c.h>

#define CDI_DIRS_DEFAULT "/etc/cdi,/var/run/cdi"

struct devices;
struct device_grant;

/* Blocks while it reads the CDI files in the directories, which are separated by commas. It logs what is wrong with
 * any, and goes on without it. */
struct devices *devices_open(const char *cdi_dirs);
/* Frees the grants that are left. */
void devices_close(struct devices *devices);

/* "KIND=COUNT,...", for other nodes. */
const char *devices_offers(const struct devices *devices);
/* KIND=COUNT for each kind: how many there are, or how many of them somebody holds. Good until the next change. */
char **devices_list_offered(size_t *count, const struct devices *devices);
char **devices_list_held(size_t *count, struct devices *devices);

/* -ENODEV if this node could not grant them even when idle. */
int devices_check_offered(const struct devices *devices, struct device_wants wants, dsec_error *err);

/* All or nothing; -EAGAIN while others hold them. With no wants, `out` is NULL. */
int devices_acquire(struct device_grant **out, struct devices *devices, struct device_wants wants, dsec_error *err);
/* Only once no process of the holder is left. Accepts NULL. */
void devices_release(struct devices *devices, struct device_grant *take_grant);

/* For a record, and back. What is adopted is held whatever the node offers by now. NULL stands for none. */
Dsec__Internal__HeldDevice **device_grant_items(size_t *count, const struct device_grant *grant);
struct device_grant *devices_adopt(struct devices *devices, Dsec__Internal__HeldDevice *const *items, size_t count);

/* Equal for grants of the same devices; "" for NULL. */
const char *device_grant_names(const struct device_grant *grant);
/* On any thread. `out` needs edits_fini even after a failure. -ENODEV for a name that the node does not have. */
int devices_edits(struct edits *out, const struct devices *devices, const char *names, dsec_error *err);
