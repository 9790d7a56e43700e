#include "base/text.h"
#include "cli/allocate.h"
#include "cli/density_checks.h"
#include "cli/host_checks.h"
#include "cli/limit_checks.h"
#include "cli/network_checks.h"
#include "cli/output.h"
#include "cli/table.h"
#include "cli/verb.h"
#include "cli/vm_checks.h"

#include <errno.h>
#include <libgen.h>
#include <string.h>
#include <unistd.h>

#define UNIX_PREFIX "unix:"

enum { ANSWER_WITHIN_MS = 5000 };

static const char *socket_path(const char *host) {
    return text_starts_with(host, UNIX_PREFIX) ? host + strlen(UNIX_PREFIX) : NULL;
}

/* Only a warning: the machine may be being checked before the first start. */
static struct finding check_daemon(dsec_client *client) {
    const char *host = dsec_client_host(client), *path = socket_path(host);
    if (path && access(path, W_OK) < 0 && errno == EACCES)
        return finding_new(VERDICT_WARNING, "use sudo, or start dsecd with --socket-owner USER[:GROUP]",
                           "you may not use %s", path);
    AUTO_RESULT dsec_nodes *nodes = NULL;
    dsec_error err;
    if (dsec_node_list(&nodes, client, &err) == 0)
        return finding_new(VERDICT_OK, NULL, "dsecd %s answers at %s", nodes->count ? nodes->items[0]->version : "",
                           dsec_client_host(client));
    const char *remedy = err.code == -ENOKEY ? "set DSEC_TOKEN to what admin.token in its state directory holds"
                                             : "start it with `sudo dsecd`, or point DSEC_HOST at one that runs";
    return finding_new(VERDICT_WARNING, remedy, "%s", err.message);
}

struct report {
    json_t *records; /* NULL for a table */
    struct table table;
    bool lacks_something;
};

static void add(struct report *report, const char *name, struct finding finding) {
    static const char *const verdicts[] = {
        [VERDICT_OK] = "ok", [VERDICT_INFO] = "info", [VERDICT_WARNING] = "warning", [VERDICT_MISSING] = "missing"};
    report->lacks_something |= finding.verdict == VERDICT_MISSING;
    if (report->records) {
        json_array_append_new(report->records,
                              json_pack("{s:s, s:s, s:o, s:s*}", "check", name, "status", verdicts[finding.verdict],
                                        "detail", json_of_text(finding.detail), "remedy", finding.remedy));
        return;
    }
    TABLE_ROW(&report->table, verdicts[finding.verdict], name, finding.detail);
    if (finding.remedy) TABLE_ROW(&report->table, " ", "  remedy:", finding.remedy);
}

static int run(const struct invocation *call) {
    dsec_client_opts opts = DSEC_CLIENT_OPTS_INIT;
    opts.call_timeout_ms = ANSWER_WITHIN_MS;
    opts.project = call->options.project;
    dsec_client *client = NULL;
    dsec_error err;
    dsec_client_new(&client, &opts, &err);
    const char *path = client ? socket_path(dsec_client_host(client)) : NULL;
    AUTO_FREE char *beside = allocate_text("%s", path ? path : socket_path(DSEC_DEFAULT_HOST));
    const char *state_dir = call->options.state_dir ? call->options.state_dir : dirname(beside);

    struct report report = {.records = call->options.json ? json_array() : NULL};
    add(&report, "kernel", check_kernel());
    add(&report, "overlayfs", check_overlayfs());
    add(&report, "erofs", check_erofs());
    add(&report, "fuse", check_fuse());
    add(&report, "loop devices", check_loop_devices());
    add(&report, "user namespaces", check_user_namespaces());
    add(&report, "seccomp", check_seccomp());
    add(&report, "cgroups", check_cgroups());
    add(&report, "state directory", check_state_filesystem(state_dir));
    add(&report, "disk space", check_state_room(state_dir));
    add(&report, "disk limit", check_disk_limit(state_dir));
    add(&report, "descriptors", check_descriptors());
    add(&report, "shared limits", check_shared_limits());
    add(&report, "nftables", check_nftables());
    add(&report, "veth", check_veth());
    add(&report, "pressure", check_pressure());
    add(&report, "swap", check_swap());
    add(&report, "zswap", check_zswap());
    add(&report, "ksm", check_ksm());
    add(&report, "core scheduling", check_core_scheduling());
    add(&report, "tun", check_tun());
    add(&report, "qemu", check_qemu());
    add(&report, "guest kernel", check_guest_kernel());
    add(&report, "mke2fs", check_mke2fs());
    add(&report, "ovmf", check_ovmf());
    add(&report, "kvm", check_kvm());
    add(&report, "daemon",
        client ? check_daemon(client)
               : finding_new(VERDICT_WARNING, "correct DSEC_HOST, DSEC_TOKEN, DSEC_PROJECT or DSEC_TLS_CA", "%s",
                             err.message));
    dsec_client_free(client);
    if (report.records) print_json(report.records);
    table_print(&report.table);
    return report.lacks_something ? STATUS_FAILED : 0;
}

static const struct flag flags[] = {
    {"state-dir", 0, FLAG_TEXT, OPTION(state_dir), "DIR", "The daemon's state directory (default: that of its socket)"},
    {0},
};

const struct verb doctor_verb = {
    .name = "doctor",
    .operands = "",
    .summary = "Say what this machine lacks to run dsecd, and how to get it",
    .details =
        "It changes nothing, and needs neither root nor a daemon. Exits with 1 if anything is missing; warnings, such\n"
        "as a daemon that does not answer, leave the status 0. What only virtual machines lack is `info`.",
    .flags = {flags},
    .makes_own_client = true,
    .run = run,
};
