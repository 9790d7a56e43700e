/* dsecd: reads its settings, prepares the host, and runs the daemon or one of its errands. */
#include "backends/container/container.h"
#include "backends/fncall/fncall.h"
#include "backends/fullvm/fullvm.h"
#include "backends/microvm/microvm.h"
#include "base/log.h"
#include "dsecd/daemon.h"
#include "dsecd/host.h"
#include "dsecd/pager_home.h"
#include "dsecd/supervisor.h"
#include "dsecd/vetting.h"
#include "journal/journal.h"

#include <stdlib.h>
#include <unistd.h>

static const struct backend_ops *const backends[] = {&container_backend, &fncall_backend, &microvm_backend,
                                                     &fullvm_backend, NULL};

static int run_with_images(struct node_options *node, struct backend_host *host, struct cgroup_root *cgroups,
                           const struct options *options, const struct state_dir *state, const struct cluster_key *key,
                           dsec_error *err) {
    struct images_options images = {.state_dir = state->path,
                                    .program_dir = host->program_dir,
                                    .node_id = state->node_id,
                                    .store_url = options->store,
                                    .patience_ms = options->store_patience_s * 1000,
                                    .keep_mounted_ms = options->keep_mounted_s * 1000,
                                    .registries = {.mirrors = or_empty(options->registry_mirrors),
                                                   .insecure = or_empty(options->insecure_registries),
                                                   .auth_file = or_empty(options->registry_auth)},
                                    .pulls_on_create = options->pull_on_create && !options->cloud,
                                    .home = pager_home_in(cgroups)};
    if (host_fit_cache(&images.cache_bytes, options->cache_bytes, state->fd, err) < 0 ||
        images_open(&host->images, &images, err) < 0)
        return error_code(err);
    bool in_use = true; /* a node that fails to open may not have found all that is running */
    int code = daemon_run(&in_use, options, state, key, node, err);
    images_close(host->images, in_use);
    return code;
}

static int run_worker(const struct state_dir *state, const struct options *options, const struct cluster_key *key,
                      dsec_error *err) {
    char program_dir[PATH_MAX];
    struct cgroup_root cgroups;
    struct backend_host host = {state->path, program_dir,         state->node_id,
                                state->fd,   .cgroups = &cgroups, .vm = options_vm(options)};
    struct net_settings net = {options->net_range, options->services, options->resolvers};
    struct node_options node = {.host = &host,
                                .net = &net,
                                .backends = backends,
                                .keep_ended_ms = options->keep_ended_s * 1000,
                                .disk_reserve_bytes = options->disk_reserve_bytes,
                                .governor = {options->memory_budget_bytes,
                                             options->memory_reserve_bytes,
                                             {(uint32_t)options->max_memory_use, (uint32_t)options->max_memory_pressure,
                                              (uint32_t)options->max_cpu_pressure},
                                             options->memory_control,
                                             options->cpu_control},
                                .labels = or_empty(options->node_labels),
                                .in_cluster = key != NULL,
                                .cloud = options->cloud};
    if (options->purge) {
        daemon_remove_runtime_files(state);
        if (cgroup_root_purge(state->fd, err) < 0 || node_purge(&node, err) < 0) return error_code(err);
        return journal_purge(state->fd, err);
    }
    node.workers = host_size_workers();
    if (grants_parse(&node.grants, options->open_ranges, options->open_ports, err) < 0 ||
        host_program_dir(program_dir, err) < 0 ||
        host_fit_sandboxes(&node.max_sandboxes, options->max_sandboxes, err) < 0 ||
        host_fit_spares(&node.spares, options->spares, err) < 0 ||
        cgroup_root_open(&cgroups, state->fd, state->node_id, err) < 0)
        return error_code(err);
    cgroups.schedules_cores &= options->cpu_control;
    int code = run_with_images(&node, &host, &cgroups, options, state, key, err);
    cgroup_root_close(&cgroups);
    return code;
}

static int run_front(const struct state_dir *state, const struct options *options, const struct cluster_key *key,
                     dsec_error *err) {
    uint64_t descriptors;
    bool in_use;
    return host_raise_descriptors(&descriptors, err) < 0 ? error_code(err)
                                                         : daemon_run(&in_use, options, state, key, NULL, err);
}

static int move_records(const struct state_dir *state, const struct options *options, dsec_error *err) {
    struct etcd_options etcd = daemon_etcd(options);
    bool to_etcd = strcmp(options->move_records, "to-etcd") == 0;
    if (iam_move(state->path, &etcd, to_etcd, err) < 0) return error_wrap(err, "move the records");
    log_info("the records are now in %s", to_etcd ? "etcd" : state->path);
    return 0;
}

static int run(const struct options *options, dsec_error *err) {
    bool has_sandboxes = options->purge || (!options->front_only && !options->move_records);
    bool in_cluster = options->cluster_key && !options->purge && !options->move_records;
    if (host_enter(err) < 0 || (has_sandboxes && host_enter_as_root(err) < 0)) return error_code(err);
    /* Not for a purge, which must work when those files are gone. */
    if (!options->purge && vet_settings(options, err) < 0) return error_code(err);
    bool needs_state = options->purge || (options->move_records && strcmp(options->move_records, "to-etcd") == 0);
    if (needs_state && access(options->state_dir, F_OK) < 0)
        return error_errno(err, "state directory %s", options->state_dir);
    struct cluster_key key;
    if (in_cluster && cluster_key_load(&key, options->cluster_key, err) < 0) return error_code(err);
    struct state_dir state;
    if (state_dir_open(&state, options->state_dir, err) < 0) return error_code(err);
    int code = options->move_records ? move_records(&state, options, err)
               : has_sandboxes       ? run_worker(&state, options, in_cluster ? &key : NULL, err)
                                     : run_front(&state, options, &key, err);
    state_dir_close(&state);
    return code;
}

static int check_config(const struct options *options) {
    dsec_error err;
    if (vet_settings(options, &err) < 0) {
        fprintf(stderr, "dsecd: %s\n", err.message);
        return 2;
    }
    printf("%s: the settings are valid\n", options->config ? options->config : "dsecd");
    return 0;
}

int main(int argc, char **argv) {
    __attribute__((cleanup(options_fini))) struct options options;
    dsec_error err;
    if (options_parse(&options, argc, argv, &err) < 0) {
        fprintf(stderr, "dsecd: %s\nTry `dsecd --help`.\n", err.message);
        return 2;
    }
    supervisor_init();
    log_set_level((enum log_level)options.log_level);
    setenv(LOG_FORMAT_VARIABLE, options.log_format ? "json" : "text", 1);
    if (options.help) {
        options_print_help(stdout);
    } else if (options.version) {
        puts("dsecd " DSEC_VERSION);
    } else if (options.check_config) {
        return check_config(&options);
    } else if (run(&options, &err) < 0) {
        log_error("%s", err.message);
        return 1;
    }
    return 0;
}
