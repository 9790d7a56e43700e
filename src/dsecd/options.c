#include "dsecd/options.h"

#include "base/ini_file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/quantity.h"
#include "base/text.h"
#include "node/disk_room.h"

#include <assert.h>
#include <inttypes.h>
#include <pwd.h>
#include <string.h>
#include <unistd.h>

/* A LIST grows when it is repeated. A MODE is a switch that the file can set too, as on or off. A CHOICE is the
 * place of its value among the words of `value_name`. */
enum kind { TEXT, LIST, NUMBER, PERCENT, SECONDS, SIZE, ON_OFF, MODE, SWITCH, CHOICE };

static const struct setting {
    const char *name, *value_name;
    enum kind kind;
    size_t offset;
    const char *help;
    uint64_t min, max;
} settings[] = {
    {"state-dir", "DIR", TEXT, offsetof(struct options, state_dir), "images, sandboxes and dsecd.sock (/var/lib/dsec)"},
    {"socket-owner", "USER[:GROUP]", TEXT, offsetof(struct options, socket_owner), "who may use dsecd.sock (root)"},
    {"listen", "HOST:PORT", TEXT, offsetof(struct options, listen), "also serve TCP, to holders of DIR/admin.token"},
    {"http", "HOST:PORT", TEXT, offsetof(struct options, http),
     "also serve HTTP: /dashboard, /metrics, /run_code and E2B"},
    {"docker-socket", "PATH", TEXT, offsetof(struct options, docker_socket),
     "also serve a part of Docker's Engine API, to those who may use dsecd.sock"},
    {"run-code-image", "NAME", TEXT, offsetof(struct options, run_code_image), "the image that /run_code uses"},
    {"tls-cert", "FILE", TEXT, offsetof(struct options, tls_cert), "PEM certificate chain for both ports"},
    {"tls-key", "FILE", TEXT, offsetof(struct options, tls_key), "its PEM private key"},
    {"max-sandboxes", "N", NUMBER, offsetof(struct options, max_sandboxes),
     "refuse creates beyond this many, queued ones included (16384, or as descriptors allow)", 1, 100000},
    {"spares", "N", NUMBER, offsetof(struct options, spares),
     "sandboxes to keep prepared for bursts (as many as fit in 1% of memory)", 0, 4096},
    {"memory-budget", "SIZE", SIZE, offsetof(struct options, memory_budget_bytes),
     "for all sandboxes together (all but the reserve)", 64 * MIB, UINT64_C(1024) << 40},
    {"memory-reserve", "SIZE", SIZE, offsetof(struct options, memory_reserve_bytes),
     "kept free for the daemon and the rest of the machine (a twentieth, at least 256M)", MIB, UINT64_C(1024) << 40},
    {"max-memory-use", "PERCENT", PERCENT, offsetof(struct options, max_memory_use),
     "refuse creates once this much of the budget is in use (85)", 1, 100},
    {"max-memory-pressure", "PERCENT", PERCENT, offsetof(struct options, max_memory_pressure),
     "or once sandboxes stall for memory for this much of the time (20)", 0, 100},
    {"max-cpu-pressure", "PERCENT", PERCENT, offsetof(struct options, max_cpu_pressure),
     "or wait for processors (100, which is never)", 0, 100},
    {"memory-control", "on|off", ON_OFF, offsetof(struct options, memory_control),
     "refuse, reclaim, freeze and evict as memory runs short (on)"},
    {"cpu-control", "on|off", ON_OFF, offsetof(struct options, cpu_control),
     "put the latency class first, and give projects equal shares (on)"},
    {"disk-reserve", "SIZE", SIZE, offsetof(struct options, disk_reserve_bytes),
     "refuse creates once less of DIR's disk is free (a tenth, at most 2G)", 0, UINT64_C(1024) << 40},
    {"keep-ended", "DURATION", SECONDS, offsetof(struct options, keep_ended_s),
     "how long an ended sandbox can be inspected (1h)", 0, 30 * 24 * 3600},
    {"journal-space", "SIZE", SIZE, offsetof(struct options, journals_bytes),
     "disk for all sandboxes' journals; 0 keeps none, and refuses keys (8G)", 0, UINT64_C(1024) << 40},
    {"journal-size", "SIZE", SIZE, offsetof(struct options, journal_bytes), "of one sandbox's journal (256M)", MIB,
     UINT64_C(1) << 40},
    {"keep-journals", "DURATION", SECONDS, offsetof(struct options, keep_journals_s),
     "how long a journal lasts after its sandbox has ended (1d)", 0, 30 * 24 * 3600},
    {"store", "URL", TEXT, offsetof(struct options, store),
     "where images are: dir:PATH, 3fs:PATH or s3://BUCKET/PREFIX (in DIR)"},
    {"cache-size", "SIZE", SIZE, offsetof(struct options, cache_bytes),
     "of the disk cache for --store, as in 500M or 2T (a quarter of the disk, at most 256G)", CACHE_BYTES_MIN,
     UINT64_C(1024) << 40},
    {"store-patience", "DURATION", SECONDS, offsetof(struct options, store_patience_s),
     "how long to wait for a store that is failing (1m)", 1, 24 * 3600},
    {"keep-mounted", "DURATION", SECONDS, offsetof(struct options, keep_mounted_s),
     "how long an unused layer stays mounted (5m)", 0, 30 * 24 * 3600},
    {"registry-mirror", "LIST", TEXT, offsetof(struct options, registry_mirrors),
     "[REGISTRY=]URL,... to try first; REGISTRY is Docker Hub unless given"},
    {"insecure-registry", "LIST", TEXT, offsetof(struct options, insecure_registries),
     "HOST,... that may use plain HTTP, besides loopback ones"},
    {"registry-auth", "FILE", TEXT, offsetof(struct options, registry_auth),
     "Docker's credentials ($DOCKER_CONFIG/config.json or ~/.docker/config.json)"},
    {"pull-on-create", "on|off", ON_OFF, offsetof(struct options, pull_on_create),
     "pull a registry reference that a create names and the store lacks (on)"},
    {"languages", "FILE", TEXT, offsetof(struct options, languages), "more languages for function calls"},
    {"compile-cache", "SIZE", SIZE, offsetof(struct options, compile_cache_bytes),
     "memory for the programs that calls have compiled (256M)", 0, UINT64_C(1) << 40},
    {"call-slots", "N", NUMBER, offsetof(struct options, call_slots),
     "how many calls may want a processor at once (the daemon's processors)", 1, 4096},
    {"max-workers", "N", NUMBER, offsetof(struct options, max_workers),
     "warm workers for calls, of all projects together (as processors and memory allow)", 1, 16384},
    {"keep-workers", "DURATION", SECONDS, offsetof(struct options, keep_workers_s),
     "how long an idle worker stays (1m)", 0, 24 * 3600},
    {"net-range", "CIDR", TEXT, offsetof(struct options, net_range),
     "where sandboxes' addresses come from (198.19.0.0/16)"},
    {"resolvers", "ADDRESS[:PORT],...", LIST, offsetof(struct options, resolvers),
     "DNS servers to ask for sandboxes (the host's)"},
    {"services", "FILE", TEXT, offsetof(struct options, services), "the named services that rules can allow"},
    {"open-ranges", "CIDR,...", LIST, offsetof(struct options, open_ranges),
     "private addresses that any project's rules may name (none)"},
    {"open-ports", "FIRST-LAST", TEXT, offsetof(struct options, open_ports),
     "the node's ports that any project may publish on, at any address (none)"},
    {"cdi-dir", "DIR,...", LIST, offsetof(struct options, cdi_dirs),
     "the CDI files of devices to offer (/etc/cdi,/var/run/cdi)"},
    {"vm-monitor", "qemu|firecracker", CHOICE, offsetof(struct options, vm_monitor), "what runs microVMs (qemu)"},
    {"vm-monitor-program", "FILE", TEXT, offsetof(struct options, vm_monitor_program),
     "its path, if it is not in a usual place"},
    {"vm-kernel", "DIR", TEXT, offsetof(struct options, vm_kernel),
     "microVMs' kernel: an unpacked package, or a vmlinux (the one from deploy/fetch-kernel)"},
    {"vm-accelerator", "probe|kvm|none", CHOICE, offsetof(struct options, vm_accelerator),
     "use KVM, or emulate (probe: KVM if a guest boots with it)"},
    {"vm-layers", "cheapest|pmem|block", CHOICE, offsetof(struct options, vm_layers),
     "how a microVM gets its layers (cheapest: by the size of each)"},
    {"vm-cold-boot", "", MODE, offsetof(struct options, vm_cold_boot),
     "boot each microVM, instead of cloning a template"},
    {"vm-keep-memory", "", MODE, offsetof(struct options, vm_keep_memory), "let microVMs keep their idle memory"},
    {"gossip", "HOST:PORT", TEXT, offsetof(struct options, gossip),
     "be part of a cluster, on this port for UDP and TCP"},
    {"advertise", "HOST:PORT", TEXT, offsetof(struct options, advertise), "how other nodes reach it (as --gossip)"},
    {"join", "HOST:PORT,...", LIST, offsetof(struct options, join), "the --gossip of nodes that are in the cluster"},
    {"cluster-key", "FILE", TEXT, offsetof(struct options, cluster_key), "its secret, as from `dsec cluster init`"},
    {"front-only", "", MODE, offsetof(struct options, front_only), "serve the cluster's clients, and run no sandboxes"},
    {"node-labels", "K=V,...", LIST, offsetof(struct options, node_labels), "what a create's constraints can ask for"},
    {"cloud", "", MODE, offsetof(struct options, cloud), "take only the overflow, of images in this node's --store"},
    {"cloud-above", "PERCENT", PERCENT, offsetof(struct options, cloud_above_percent),
     "how full the other nodes are before cloud ones are used (80)", 0, 100},
    {"fence-after", "DURATION", SECONDS, offsetof(struct options, fence_after_s),
     "how long a node may be silent before its sandboxes are lost (5m)", 1, 7 * 24 * 3600},
    {"etcd", "URL,...", LIST, offsetof(struct options, etcd), "keep projects, tokens and quotas there (in DIR)"},
    {"etcd-ca", "FILE", TEXT, offsetof(struct options, etcd_ca), "PEM certificates that vouch for etcd (the system's)"},
    {"etcd-cert", "FILE", TEXT, offsetof(struct options, etcd_cert), "PEM certificate to show etcd"},
    {"etcd-key", "FILE", TEXT, offsetof(struct options, etcd_key), "its PEM private key"},
    {"log-format", "text|json", CHOICE, offsetof(struct options, log_format), "of the lines on stderr (text)"},
    {"log-level", "debug|info|warning|error", CHOICE, offsetof(struct options, log_level),
     "the least that is logged; debug adds each sandbox's start and end (info)"},
    {"config", "FILE", TEXT, offsetof(struct options, config), "read the settings above from NAME = VALUE lines"},
    {"check-config", "", SWITCH, offsetof(struct options, check_config),
     "check the settings and the files that they name, and exit (of " CONFIG_OF_SERVICE " if none is given)"},
    {"purge", "", SWITCH, offsetof(struct options, purge),
     "end a stopped daemon's sandboxes and clean up; keeps images"},
    {"move-records", "WAY", TEXT, offsetof(struct options, move_records),
     "copy a stopped daemon's projects and tokens: to-etcd or to-sqlite"},
    {"version", "", SWITCH, offsetof(struct options, version), "print the version"},
    {"help", "", SWITCH, offsetof(struct options, help), "print this"},
};

static_assert(COUNT_OF(settings) <= SETTINGS_MAX, "each needs a place for its line");

void options_print_help(FILE *to) {
    fputs("Usage: dsecd [flags]\n\nRuns sandboxes on this machine. It needs root, and stays in the foreground.\n"
          "SIGTERM stops the daemon and leaves its sandboxes running for the next one.\n\n",
          to);
    for (const struct setting *s = settings; s < settings + COUNT_OF(settings); s++)
        fprintf(to, "  --%s %-*s  %s\n", s->name, 28 - (int)strlen(s->name), s->value_name, s->help);
}

static int find_setting(const struct setting **out, const char *name, size_t length, dsec_error *err) {
    for (*out = settings; *out < settings + COUNT_OF(settings); ++*out)
        if (strlen((*out)->name) == length && strncmp((*out)->name, name, length) == 0) return 0;
    return error_set(err, -EINVAL, "unknown option --%.*s", (int)length, name);
}

static bool parse_amount(uint64_t *out, quantity_parser *parse, const char *text, uint64_t min, uint64_t max) {
    *out = 0;
    const char *fault = parse(out, text, max);
    return (!fault || fault == quantity_is_zero) && *out >= min;
}

static bool parse_seconds(uint64_t *out, const char *text, const struct setting *s) {
    uint64_t ms;
    if (!parse_amount(&ms, parse_duration, text, s->min * 1000, s->max * 1000) || ms % 1000) return false;
    *out = ms / 1000;
    return true;
}

static bool parse_number(uint64_t *out, const char *text, const struct setting *s) {
    size_t length = strspn(text, "0123456789");
    AUTO_FREE char *digits = must_copy(text, length);
    bool has_sign = s->kind == PERCENT && strcmp(text + length + (text[length] == ' '), "%") == 0;
    return (has_sign || !text[length]) && text_to_number(out, digits, s->max) && *out >= s->min;
}

static bool parse_switch(bool *out, const char *text) {
    static const char *const words[] = {"off", "on", "no", "yes", "false", "true", "0", "1"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strcasecmp(text, words[i]) == 0) return *out = i % 2, true;
    return false;
}

static bool parse_choice(uint64_t *out, const char *text, const char *words) {
    for (uint64_t place = 0;; place++) {
        size_t length = strcspn(words, "|");
        if (strlen(text) == length && strncmp(text, words, length) == 0) return *out = place, true;
        if (!words[length]) return false;
        words += length + 1;
    }
}

static char *join(const char *first, const char *second, const char *third) {
    char *text = must_realloc(NULL, strlen(first) + strlen(second) + strlen(third) + 1);
    stpcpy(stpcpy(stpcpy(text, first), second), third);
    return text;
}

static char **text_of(struct options *options, const struct setting *s) {
    return (char **)((char *)options + s->offset);
}

static int assign(struct options *options, const struct setting *s, const char *value, dsec_error *err) {
    void *field = (char *)options + s->offset;
    if (s->kind == SWITCH || (s->kind == MODE && !value)) {
        *(bool *)field = true;
        return value ? error_set(err, -EINVAL, "--%s takes no value", s->name) : 0;
    }
    if (!value || !*value) return error_set(err, -EINVAL, "--%s needs a value: %s", s->name, s->value_name);
    if (s->kind == TEXT) {
        free(*(char **)field);
        *(char **)field = must_strdup(value);
    } else if (s->kind == LIST) {
        AUTO_FREE char *earlier = *(char **)field;
        *(char **)field = earlier ? join(earlier, ",", value) : must_strdup(value);
    } else if (s->kind == ON_OFF || s->kind == MODE) {
        if (!parse_switch(field, value))
            return error_set(err, -EINVAL, "--%s: \"%.100s\" is neither on nor off", s->name, value);
    } else if (s->kind == CHOICE) {
        if (!parse_choice(field, value, s->value_name))
            return error_set(err, -EINVAL, "--%s: \"%.100s\" is not one of %s", s->name, value, s->value_name);
    } else if (s->kind == SIZE) {
        if (!parse_amount(field, parse_size, value, s->min, s->max))
            return error_set(err, -EINVAL,
                             "--%s: \"%.100s\" is not a size, such as 512M or 1.5G, from %" PRIu64 "M to %" PRIu64 "T",
                             s->name, value, s->min >> 20, s->max >> 40);
    } else if (s->kind == SECONDS) {
        if (!parse_seconds(field, value, s))
            return error_set(err, -EINVAL,
                             "--%s: \"%.100s\" is not a duration in whole seconds, such as 90s or 1h30m, from %" PRIu64
                             "s to %s",
                             s->name, value, s->min, format_duration(s->max * 1000).text);
    } else if (!parse_number(field, value, s)) {
        return error_set(err, -EINVAL, "--%s: \"%.100s\" is not a whole number from %" PRIu64 " to %" PRIu64, s->name,
                         value, s->min, s->max);
    }
    return 0;
}

static int read_flags(struct options *options, int argc, char *const *argv, dsec_error *err) {
    for (int i = 1; i < argc; i++) {
        const char *word = strcmp(argv[i], "-h") == 0 ? "--help" : argv[i];
        if (*word != '-' && strcmp(argv[i - 1], "--check-config") == 0) {
            free(options->config);
            options->config = must_strdup(word);
            continue;
        }
        if (strncmp(word, "--", 2) != 0) return error_set(err, -EINVAL, "unexpected argument \"%.100s\"", word);
        size_t length = strcspn(word += 2, "=");
        const struct setting *s;
        if (find_setting(&s, word, length, err) < 0) return error_code(err);
        bool value_follows = *s->value_name && i + 1 < argc && strncmp(argv[i + 1], "--", 2) != 0;
        const char *value = word[length] ? word + length + 1 : value_follows ? argv[++i] : NULL;
        if (assign(options, s, value, err) < 0) return error_code(err);
        options->lines[s - settings] = 0;
    }
    return 0;
}

/* Without its quotes, or the "#" comment that inih leaves on it. NULL if the quotes do not enclose it. */
static char *bare_value(const char *value) {
    if (*value == '"' || *value == '\'') {
        const char *close = strchr(value + 1, *value);
        if (!close || !strchr("#", close[1 + strspn(close + 1, " \t")])) return NULL;
        return must_copy(value + 1, (size_t)(close - value - 1));
    }
    size_t length = 0;
    for (size_t gap; value[length]; length++)
        if ((gap = strspn(value + length, " \t")) && value[length + gap] == '#') break;
    return must_copy(value, length);
}

static int on_config_value(void *context, const struct ini_entry *entry, dsec_error *err) {
    struct options *options = context;
    const struct setting *s;
    const char *name = entry->name;
    if (*entry->section && strcmp(entry->section, "dsecd") != 0)
        return error_set(err, -EINVAL, "unknown section [%s]", entry->section);
    if (find_setting(&s, name, strlen(name), err) < 0) return error_code(err);
    if (s->kind == SWITCH || s->offset == offsetof(struct options, config) ||
        s->offset == offsetof(struct options, move_records))
        return error_set(err, -EINVAL, "%s can only be a flag", name);
    AUTO_FREE char *bare = bare_value(entry->value);
    if (!bare) return error_set(err, -EINVAL, "%s has unmatched quotes; \" ;\" starts a comment even in them", name);
    options->lines[s - settings] = entry->line;
    return assign(options, s, bare, err);
}

int options_blame(const struct options *options, const char *name, dsec_error *err) {
    const struct setting *s;
    int found = find_setting(&s, name, strlen(name), NULL);
    assert(found == 0);
    if (!text_starts_with(err->message, "--")) error_prefix(err, "--%s", name);
    int line = options->lines[s - settings];
    if (line) error_prefix(err, "%s, line %d", options->config, line);
    return error_code(err);
}

/* A list in the flags replaces the file's, instead of adding to it. */
static int read_config_under_flags(struct options *options, int argc, char *const *argv, dsec_error *err) {
    bool is_flag[COUNT_OF(settings)];
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        is_flag[i] = settings[i].kind == LIST && *text_of(options, &settings[i]);
    if (ini_file_read(options->config, on_config_value, options, err) < 0) return error_code(err);
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        if (!is_flag[i]) continue;
        free(*text_of(options, &settings[i]));
        *text_of(options, &settings[i]) = NULL;
    }
    return read_flags(options, argc, argv, err);
}

/* The pager and the worker threads have working directories of their own. The path follows `scheme` in the text. */
static int make_absolute(char **text, const char *scheme, dsec_error *err) {
    if (!*text || strncmp(*text, scheme, strlen(scheme)) != 0) return 0;
    const char *path = *text + strlen(scheme);
    if (!*path || *path == '/') return 0;
    AUTO_FREE char *cwd = getcwd(NULL, 0);
    if (!cwd) return error_errno(err, "find the directory that \"%.100s\" is relative to", path);
    AUTO_FREE char *absolute = join(cwd, strcmp(cwd, "/") == 0 ? "" : "/", path);
    free(*text);
    *text = join(scheme, absolute, "");
    return 0;
}

static char *default_registry_auth(void) {
    const char *folder = getenv("DOCKER_CONFIG"), *home = getenv("HOME");
    if (folder && *folder) return join(folder, "/config.json", "");
    const struct passwd *account = home && *home ? NULL : getpwuid(geteuid()); /* systemd sets no HOME */
    if (account) home = account->pw_dir;
    return home && *home ? join(home, "/.docker/config.json", "") : NULL;
}

int options_parse(struct options *out, int argc, char *const *argv, dsec_error *err) {
    *out = (struct options){.state_dir = must_strdup("/var/lib/dsec"),
                            .spares = SPARES_DERIVED,
                            .max_memory_use = 85,
                            .max_memory_pressure = 20,
                            .max_cpu_pressure = 100,
                            .memory_control = true,
                            .cpu_control = true,
                            .keep_ended_s = 3600,
                            .journals_bytes = 8 * GIB,
                            .journal_bytes = 256 * MIB,
                            .keep_journals_s = 24 * 3600,
                            .store_patience_s = 60,
                            .keep_mounted_s = 300,
                            .compile_cache_bytes = 256 * MIB,
                            .keep_workers_s = 60,
                            .cloud_above_percent = 80,
                            .fence_after_s = 300,
                            .disk_reserve_bytes = DISK_RESERVE_DERIVED,
                            .log_level = LOG_LEVEL_INFO,
                            .pull_on_create = true};
    if (read_flags(out, argc, argv, err) < 0) return error_code(err);
    if (out->check_config && argc == 2) out->config = must_strdup(CONFIG_OF_SERVICE);
    if (out->config && read_config_under_flags(out, argc, argv, err) < 0) return error_code(err);
    if (!out->registry_auth) out->registry_auth = default_registry_auth();
    if (make_absolute(&out->store, "dir:", err) < 0 || make_absolute(&out->store, "3fs:", err) < 0 ||
        make_absolute(&out->registry_auth, "", err) < 0 || make_absolute(&out->vm_kernel, "", err) < 0 ||
        make_absolute(&out->vm_monitor_program, "", err) < 0)
        return error_code(err);
    return options_check(out, err);
}

struct vm_settings options_vm(const struct options *options) {
    return (struct vm_settings){.monitor = options->vm_monitor ? "firecracker" : "qemu",
                                .monitor_program = options->vm_monitor_program,
                                .kernel = options->vm_kernel,
                                .accelerator = (enum vm_accelerator)options->vm_accelerator,
                                .layers = (enum vm_layers)options->vm_layers,
                                .boots_cold = options->vm_cold_boot,
                                .keeps_memory = options->vm_keep_memory,
                                .store_patience_ms = options->store_patience_s * 1000};
}

void options_fini(struct options *options) {
    for (const struct setting *s = settings; s < settings + COUNT_OF(settings); s++)
        if (s->kind == TEXT || s->kind == LIST) free(*text_of(options, s));
}
