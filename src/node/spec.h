/* Sandbox specifications: their limits, defaults and labels. */
#pragma once

#include "backends/backend.h"
#include "base/protocol.h"
#include "devices/wants.h"
#include "net/net.h"

#include <dsec/v1/sandboxes.pb-c.h>
#include <stdbool.h>

#define BACKEND_DEFAULT "container"
enum { PAUSE_MAX_MS = 7 * 24 * 3600 * 1000 };
enum { SPEC_LAYERS_MAX = 32, SPEC_DIGEST_SIZE = 32 };
#define LIMIT_MEMORY_MIN (8 * MIB)
enum { LIMIT_MILLICPUS_MIN = 10 }; /* the kernel's shortest quota */

/* Of a sandbox or a call. Zero stands for the default. */
int limits_check(uint64_t memory_bytes, uint32_t millicpus, uint32_t max_processes, dsec_error *err);
int spec_check(const Dsec__V1__SandboxSpec *spec, dsec_error *err);
/* With its labels sorted by key and the defaults filled in. A batch shares one copy, so it is never changed. */
Dsec__V1__SandboxSpec *spec_copy(const Dsec__V1__SandboxSpec *spec);
/* These two take only what spec_copy gave, and run on the loop. */
Dsec__V1__SandboxSpec *spec_ref(Dsec__V1__SandboxSpec *spec);
void spec_unref(Dsec__V1__SandboxSpec *spec);
/* Of the spec as it was asked for. The order of its labels does not count. */
void spec_digest(uint8_t out[SPEC_DIGEST_SIZE], const Dsec__V1__SandboxSpec *spec);
/* summary_hash of each of its images, lowest first. Returns how many. */
size_t spec_hash_images(uint64_t out[1 + SPEC_LAYERS_MAX], const Dsec__V1__SandboxSpec *spec);
static inline struct device_wants spec_devices(const Dsec__V1__SandboxSpec *spec) {
    return (struct device_wants){spec->devices, spec->n_devices};
}

/* wishes.c. The first is part of spec_check; the second fails with -ENOTSUP. */
int wishes_check(const Dsec__V1__SandboxSpec *spec, dsec_error *err);
int wishes_check_honoured(const Dsec__V1__SandboxSpec *spec, const struct backend_ops *backend, dsec_error *err);
struct machine_wishes wishes_of(const Dsec__V1__SandboxSpec *spec, const struct machine_ops *machine);
struct wire_configure wishes_for_agent(const struct instance *instance);
/* A bit for each that it adds. */
uint64_t wishes_capabilities(const Dsec__V1__SandboxSpec *spec);

/* network_spec.c. The first is part of spec_check; the second is for a batch of `count`. */
int spec_check_containment(const Dsec__V1__SandboxSpec *spec, dsec_error *err);
int spec_check_ports_for(const Dsec__V1__SandboxSpec *spec, uint32_t count, dsec_error *err);
bool spec_wants_network(const Dsec__V1__SandboxSpec *spec);
/* These three accept NULL. */
int rules_read(struct policy **out, const Dsec__V1__NetworkRules *rules, dsec_error *err);
int port_read(struct net_port *out, const Dsec__V1__PublishedPort *port, dsec_error *err);
static inline bool rules_exist(const Dsec__V1__NetworkRules *rules) {
    return rules && rules->n_allow + rules->n_deny > 0;
}

bool spec_has_main_command(const Dsec__V1__SandboxSpec *spec);
bool spec_has_label(const Dsec__V1__SandboxSpec *spec, const char *key, const char *value);
