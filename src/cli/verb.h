/* What a verb declares, and what it is given. */
#pragma once

#include "base/quantity.h"
#include "cli/port_list.h"
#include "cli/status.h"

#include <dsec/dsec.h>
#include <limits.h>

/* `items` ends with NULL, or is NULL while there are none. */
struct string_list {
    const char **items;
    size_t count;
};

/* The values of every verb's flags. Zero means that the flag was not given. */
struct options {
    bool help, json, quiet, all, interactive, terminal, detach, merge, outlive, interrupt, close, follow, archive,
        start, no_entrypoint, refresh, dry_run, wait, enter, down, up, history, none, worker, as_layer, keep_leftovers,
        no_leftovers, move, store, keep, ignore_output, once, no_cache;
    const char *backend, *key, *cwd, *user, *name, *state_dir, *path, *platform, *tag, *from_file, *project, *rights,
        *note, *language, *save, *button, *hold, *group, *job, *output, *image, *into, *sort, *heavy, *target;
    const char *max_sandboxes, *max_cpus, *max_memory, *max_nodes;
    uint64_t count, memory_bytes, millicpus, processes, ttl_ms, idle_ms, timeout_ms, output_limit, out_offset,
        err_offset, jobs, queue_ms, scratch_bytes, compile_timeout_ms, compile_memory_bytes, disk_bytes,
        data_disk_bytes, firmware, linger_ms, inodes, open_files, terminals, stored_output_bytes, lease_ms, grace_ms,
        pause_after_ms, max_pause_ms, keep_ms, until, qos, interval_ms, duration_ms, load_millicpus, burst, rows;
    struct string_list layers, labels, env, entrypoint, cmd, constraints, devices, inputs, files, fetch, allow, deny,
        names, protect, exclude, kept, restored, steps;
    struct port_list publish;
    /* dsec-docker's own. */
    const char *network, *entrypoint_text, *gpus, *pull, *signal, *time, *format, *type;
    bool remove, force;
    struct string_list capabilities, filters;
};

enum flag_kind {
    FLAG_SWITCH,
    FLAG_TEXT,
    FLAG_ANY_TEXT, /* which may be empty */
    FLAG_QUANTITY,
    FLAG_LIST,
    FLAG_LABEL,    /* a list of KEY=VALUE */
    FLAG_VARIABLE, /* a list of NAME=VALUE, where NAME alone takes our own value */
    FLAG_PORTS,
};

/* A table of these ends with one that has no name. */
struct flag {
    const char *name;
    char letter;
    enum flag_kind kind;
    size_t offset;
    const char *value_name, *help;
    quantity_parser *parse;
    uint64_t max;
};

#define OPTION(field) offsetof(struct options, field)

struct invocation {
    const struct verb *verb;
    struct options options;
    struct string_list operands;
    dsec_client *client;
};

enum flags_end {
    FLAGS_ANYWHERE,
    FLAGS_BEFORE_FIRST,    /* whatever follows the first operand is an operand */
    FLAGS_BEFORE_OPERANDS, /* the second operand starts a command, and flags precede the first */
    FLAGS_BEFORE_COMMAND,  /* the second operand starts a command, and flags precede that */
};

#define ANY_NUMBER SIZE_MAX

struct verb {
    const char *name, *operands, *summary, *details;
    size_t operands_min, operands_max;
    const struct flag *flags[6];
    enum flags_end flags_end;
    bool relays_status;   /* exits with a command's status, and with STATUS_PLATFORM for its own failures */
    bool explains_status; /* in its details, since it is not simply the command's */
    bool has_no_result;   /* so no --json */
    bool catches_signals; /* see signals.h */
    bool makes_own_client;
    int (*run)(const struct invocation *call);
};

extern const struct verb attach_verb, bench_verb, call_verb, cluster_init_verb, commit_verb, console_verb, cp_verb,
    create_verb, diff_verb, doctor_verb, exec_verb, execs_verb, extend_verb, fork_verb, grade_verb, image_build_verb,
    image_gc_verb, image_prune_verb, image_tag_verb, image_import_verb, image_inspect_verb, image_ls_verb,
    image_pull_verb, image_rm_verb, image_verify_verb, inspect_verb, job_inspect_verb, job_ls_verb, job_open_verb,
    job_renew_verb, key_verb, kill_verb, languages_verb, log_verb, ls_verb, mouse_verb, nodes_drain_verb,
    nodes_fence_verb, nodes_undrain_verb, nodes_verb, pause_verb, port_verb, project_audit_verb, project_create_verb,
    project_ls_verb, project_rm_verb, project_set_verb, publish_verb, replay_verb, restore_verb, resume_verb,
    rules_verb, run_verb, screenshot_verb, shell_verb, signal_verb, snapshot_verb, store_verb, stored_inspect_verb,
    stored_ls_verb, stored_rm_verb, token_create_verb, token_ls_verb, token_revoke_verb, top_verb, type_verb,
    unpublish_verb, wait_verb;

/* Both say it on stderr, and return the verb's exit status for that kind of failure. */
int verb_failed(const struct invocation *call, const dsec_error *err);
int verb_misused(const struct invocation *call, const char *format, ...) __attribute__((format(printf, 2, 3)));

void result_free(void *pointer);
#define AUTO_RESULT __attribute__((cleanup(result_free)))
