/* Each file appears whole or not at all, and a key before its certificate, so a run that was cut short can be repeated.
 */
#include "base/fd.h"
#include "base/file.h"
#include "base/random.h"
#include "cli/allocate.h"
#include "cli/certificates.h"
#include "cli/output.h"
#include "cli/verb.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { CLUSTER_KEY_DIGITS = 64, PEM_MAX = 64 << 10, SECRET_MODE = 0600, PUBLIC_MODE = 0644, DIRECTORY_MODE = 0700 };

struct run {
    const char *directory;
    json_t *made, *kept; /* NULL unless they are wanted */
};

static void report(const struct run *r, const char *path, bool is_new) {
    if (r->made)
        json_array_append_new(is_new ? r->made : r->kept, json_of_text(path));
    else
        print_line("%s %s", is_new ? "made" : "kept", path);
}

static int sync_parent(const char *path) {
    AUTO_FREE char *parent = allocate_text("%.*s/", (int)(strrchr(path, '/') - path), path);
    AUTO_FD int fd = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? -1 : fsync(fd);
}

/* Unlike rename, link never replaces a file. */
static int write_new(const struct run *r, const char *path, const char *text, mode_t mode, dsec_error *err) {
    AUTO_FREE char *temporary = allocate_text("%.*s/.new-XXXXXX", (int)(strrchr(path, '/') - path), path);
    AUTO_FD int fd = mkostemp(temporary, O_CLOEXEC);
    if (fd < 0) return error_errno(err, "create %s", path);
    bool is_written = fchmod(fd, mode) == 0 && fd_write_all(fd, text, strlen(text)) == 0 && fsync(fd) == 0 &&
                      link(temporary, path) == 0 && sync_parent(path) == 0;
    int code = is_written ? 0 : error_errno(err, "write %s", path);
    unlink(temporary);
    if (is_written) report(r, path, true);
    return code;
}

static int ensure_cluster_key(const struct run *r, dsec_error *err) {
    AUTO_FREE char *path = allocate_text("%s/cluster.key", r->directory);
    if (access(path, F_OK) == 0) {
        report(r, path, false);
        return 0;
    }
    char key[CLUSTER_KEY_DIGITS + sizeof "\n"] = {0};
    random_hex(key, CLUSTER_KEY_DIGITS);
    key[CLUSTER_KEY_DIGITS] = '\n';
    return write_new(r, path, key, SECRET_MODE, err);
}

static char *path_of(const struct run *r, const char *stem, enum identity_part part) {
    return allocate_text("%s/%s.%s", r->directory, stem, part == PART_KEY ? "key" : "crt");
}

/* A file that is not there leaves its part NULL. */
static int load(const struct run *r, struct identity *identity, const char *stem, enum identity_part part,
                dsec_error *err) {
    AUTO_FREE char *path = path_of(r, stem, part), *pem = allocate(PEM_MAX);
    if (file_read(pem, PEM_MAX, AT_FDCWD, path, err) < 0) return err->code == -ENOENT ? 0 : error_code(err);
    if (!identity_read_pem(identity, part, pem))
        return error_set(err, -EINVAL, "%.400s holds no %s", path,
                         part == PART_KEY ? "PEM key without a password" : "PEM certificate");
    report(r, path, false);
    return 0;
}

static int save(const struct run *r, const struct identity *identity, const char *stem, enum identity_part part,
                dsec_error *err) {
    AUTO_FREE char *path = path_of(r, stem, part), *pem = NULL;
    int code = identity_write_pem(&pem, identity, part, err);
    return code < 0 ? code : write_new(r, path, pem, part == PART_KEY ? SECRET_MODE : PUBLIC_MODE, err);
}

/* For the authority itself, `host` is NULL. A certificate without its key is left so: the key may have been moved to
 * where it is needed, or to a safer place. */
static int ensure_identity(const struct run *r, struct identity *identity, const struct host_name *host,
                           const struct identity *authority, dsec_error *err) {
    AUTO_FREE char *stem = host ? allocate_text("hosts/%s", host->text) : allocate_text("ca"),
                   *path = path_of(r, stem, PART_CERTIFICATE);
    int code = load(r, identity, stem, PART_KEY, err);
    if (code == 0) code = load(r, identity, stem, PART_CERTIFICATE, err);
    if (code < 0) return code;
    if (identity->certificate) {
        dsec_error fault;
        code = identity_check(identity, authority, &fault);
        return code < 0
                   ? error_set(err, code, "%.300s %.100s; move it away to have a new one made", path, fault.message)
                   : 0;
    }
    if (host && !authority->key)
        return error_set(err, -ENOENT, "a certificate for %s needs %.200s/ca.key, which is missing", host->text,
                         r->directory);
    if (!identity->key) {
        code = identity_make_key(identity, err);
        if (code == 0) code = save(r, identity, stem, PART_KEY, err);
    }
    if (code == 0)
        code = host ? identity_certify_host(identity, host, authority, err) : identity_certify_authority(identity, err);
    return code < 0 ? code : save(r, identity, stem, PART_CERTIFICATE, err);
}

static int initialise(const struct run *r, const struct host_name *hosts, size_t count, dsec_error *err) {
    AUTO_FREE char *hosts_path = allocate_text("%s/hosts", r->directory);
    if (directory_make_all(hosts_path, DIRECTORY_MODE, (uid_t)-1, (gid_t)-1, err) < 0) return error_code(err);
    /* Two runs at once must not both find that there is no authority. */
    AUTO_FD int lock = open(r->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock < 0) return error_errno(err, "open %s", r->directory);
    flock(lock, LOCK_EX); /* where a filesystem cannot, the second run fails instead of waiting */
    AUTO_IDENTITY struct identity authority = {0};
    int code = ensure_cluster_key(r, err);
    if (code == 0) code = ensure_identity(r, &authority, NULL, &authority, err);
    for (size_t i = 0; code == 0 && i < count; i++) {
        AUTO_IDENTITY struct identity identity = {0};
        code = ensure_identity(r, &identity, &hosts[i], &authority, err);
    }
    return code;
}

static int run(const struct invocation *call) {
    const char *directory = call->operands.items[0], **names = call->operands.items + 1;
    if (!*directory) return verb_misused(call, "DIR is empty");
    size_t count = call->operands.count - 1;
    AUTO_FREE struct host_name *hosts = allocate(count * sizeof *hosts);
    for (size_t i = 0; i < count; i++) {
        const char *fault = parse_host_name(&hosts[i], names[i]);
        if (fault) return verb_misused(call, "\"%s\" %s", names[i], fault);
    }
    json_auto_t *made = call->options.json ? json_array() : NULL, *kept = call->options.json ? json_array() : NULL;
    dsec_error err;
    if (initialise(&(struct run){directory, made, kept}, hosts, count, &err) < 0) return verb_failed(call, &err);
    if (made) print_json(json_pack("{s:O, s:O}", "made", made, "kept", kept));
    return 0;
}

const struct verb cluster_init_verb = {
    .name = "cluster init",
    .operands = "DIR HOST...",
    .summary = "Make a cluster's key, a certificate authority, and a certificate for each host",
    .details =
        "It needs no daemon, and never overwrites a file. Run it again to add hosts. A HOST is the name or IP address\n"
        "by which others will reach a machine.\n"
        "\n"
        "  DIR/cluster.key            Secret; the same on every node\n"
        "  DIR/ca.crt                 For DSEC_TLS_CA, and for all that talk to etcd\n"
        "  DIR/ca.key                 Secret; needed only here, to add hosts\n"
        "  DIR/hosts/HOST.crt, .key   For that host's dsecd and etcd, as a server and as a client",
    .operands_min = 2,
    .operands_max = ANY_NUMBER,
    .makes_own_client = true,
    .run = run,
};
