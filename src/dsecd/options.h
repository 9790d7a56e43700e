/* The daemon's settings, from its flags and its configuration file. Flags win. */
#pragma once

#include "backends/vm/settings.h"
#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#define SPARES_DERIVED UINT64_MAX
#define CONFIG_OF_SERVICE "/etc/dsec/dsecd.conf"
#define SETTINGS_MAX 96
#define CACHE_BYTES_MIN (UINT64_C(4) << 20)

struct options {
    char *state_dir, *config, *listen, *tls_cert, *tls_key, *socket_owner; /* NULL where not given */
    char *http, *run_code_image, *docker_socket;                           /* likewise */
    uint64_t max_sandboxes;                                                /* 0 to derive it */
    uint64_t spares;                                                       /* SPARES_DERIVED unless given */
    uint64_t memory_budget_bytes, memory_reserve_bytes;                    /* 0 to derive them */
    uint64_t max_memory_use, max_memory_pressure, max_cpu_pressure;
    bool memory_control, cpu_control;
    uint64_t disk_reserve_bytes; /* DISK_RESERVE_DERIVED unless given */
    uint64_t keep_ended_s;
    uint64_t journals_bytes, journal_bytes, keep_journals_s;
    char *store, *registry_mirrors, *insecure_registries; /* NULL where not given; a store's path is absolute */
    char *registry_auth;                                  /* absolute, or NULL if the daemon has no home */
    uint64_t cache_bytes;                                 /* 0 to derive it */
    uint64_t store_patience_s, keep_mounted_s;
    bool pull_on_create;
    char *languages;                  /* NULL where not given */
    uint64_t call_slots, max_workers; /* 0 to derive them */
    uint64_t compile_cache_bytes, keep_workers_s;
    char *vm_monitor_program, *vm_kernel; /* absolute, or NULL where not given */
    uint64_t vm_monitor, vm_accelerator, vm_layers;
    bool vm_cold_boot, vm_keep_memory;
    char *net_range, *services, *resolvers, *open_ranges, *open_ports; /* NULL where not given */
    /* NULL where not given. Lists are separated by commas. With `cluster_key`, the daemon is part of a cluster. */
    char *gossip, *advertise, *join, *cluster_key, *node_labels, *cdi_dirs;
    char *etcd, *etcd_ca, *etcd_cert, *etcd_key, *move_records;
    uint64_t cloud_above_percent, fence_after_s;
    bool front_only, cloud;
    uint64_t log_format, log_level;
    bool check_config, purge, help, version;
    int lines[SETTINGS_MAX]; /* where the file set each, or 0 */
};

static inline const char *or_empty(const char *setting) {
    return setting ? setting : "";
}

/* `out` needs options_fini even after a failure. */
int options_parse(struct options *out, int argc, char *const *argv, dsec_error *err);
/* Whether the settings are well-formed and go together. options_parse ends with this. */
int options_check(const struct options *options, dsec_error *err);
/* Adds to a failure the setting that caused it, and its line if it came from the file. Returns the code. */
int options_blame(const struct options *options, const char *name, dsec_error *err);
/* It borrows from the options. */
struct vm_settings options_vm(const struct options *options);
void options_fini(struct options *options);
void options_print_help(FILE *to);
