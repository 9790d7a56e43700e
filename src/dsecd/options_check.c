/* The forms of settings, and which of them go together. */
#include "base/memory.h"
#include "base/text.h"
#include "cluster/placement.h"
#include "dsecd/options.h"

#include <string.h>
#include <sys/un.h>

#define refuse(options, name, err, ...) (error_describe(err, -EINVAL, __VA_ARGS__), options_blame(options, name, err))

static int check_address(const struct options *o, const char *name, const char *address, uint64_t lowest_port,
                         dsec_error *err) {
    if (!address) return 0;
    const char *colon = strrchr(address, ':');
    uint64_t port;
    if (colon && text_to_number(&port, colon + 1, UINT16_MAX) && port >= lowest_port &&
        !text_starts_with(address, "unix:") && !strchr(address, '/'))
        return 0;
    return refuse(o, name, err, "\"%.100s\" is not HOST:PORT", address);
}

static int check_seeds(const struct options *o, dsec_error *err) {
    AUTO_FREE char *copy = o->join ? must_strdup(o->join) : NULL;
    for (char *rest = copy; rest;)
        if (check_address(o, "join", strsep(&rest, ","), 1, err) < 0) return error_code(err);
    return 0;
}

static int check_cluster(const struct options *o, dsec_error *err) {
    const char *member = o->gossip ? "gossip" : o->join ? "join" : NULL;
    if (member && !o->cluster_key)
        return refuse(o, member, err, "a cluster needs --cluster-key FILE, which `dsec cluster init` makes");
    const char *stray = o->cluster_key  ? "cluster-key"
                        : o->front_only ? "front-only"
                        : o->cloud      ? "cloud"
                        : o->advertise  ? "advertise"
                                        : NULL;
    if (!member && stray) return refuse(o, stray, err, "--%s needs --gossip or --join", stray);
    if (o->front_only && o->cloud)
        return refuse(o, "cloud", err, "--cloud is for a node that runs sandboxes, so not for --front-only");
    if (check_address(o, "gossip", o->gossip, 0, err) < 0 || check_address(o, "advertise", o->advertise, 0, err) < 0 ||
        check_seeds(o, err) < 0)
        return error_code(err);
    return labels_check(or_empty(o->node_labels), err) < 0 ? options_blame(o, "node-labels", err) : 0;
}

static int check_records(const struct options *o, dsec_error *err) {
    const char *way = o->move_records;
    if (!o->etcd_cert != !o->etcd_key)
        return refuse(o, o->etcd_cert ? "etcd-cert" : "etcd-key", err, "--etcd-cert and --etcd-key go together");
    const char *stray = way ? "move-records" : o->etcd_ca ? "etcd-ca" : o->etcd_cert ? "etcd-cert" : NULL;
    if (stray && !o->etcd) return refuse(o, stray, err, "--%s needs --etcd", stray);
    if (way && o->purge) return error_set(err, -EINVAL, "--move-records and --purge do not go together");
    if (way && strcmp(way, "to-etcd") != 0 && strcmp(way, "to-sqlite") != 0)
        return error_set(err, -EINVAL, "--move-records: \"%.100s\" is neither to-etcd nor to-sqlite", way);
    return 0;
}

int options_check(const struct options *o, dsec_error *err) {
    if (!o->tls_cert != !o->tls_key)
        return refuse(o, o->tls_cert ? "tls-cert" : "tls-key", err, "--tls-cert and --tls-key go together");
    if (o->tls_cert && !o->listen && !o->http)
        return refuse(o, "tls-cert", err, "--tls-cert is for --listen or --http");
    if (o->run_code_image && !o->http) return refuse(o, "run-code-image", err, "--run-code-image needs --http");
    const char *docker = o->docker_socket;
    if (docker && (*docker != '/' || strlen(docker) >= sizeof(struct sockaddr_un){0}.sun_path))
        return refuse(o, "docker-socket", err, "--docker-socket needs an absolute path of at most 107 bytes");
    if (check_address(o, "http", o->http, 0, err) < 0 || check_address(o, "listen", o->listen, 0, err) < 0 ||
        check_cluster(o, err) < 0)
        return error_code(err);
    return check_records(o, err);
}
