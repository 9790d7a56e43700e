#include "dsecd/vetting.h"

#include "base/memory.h"
#include "calls/languages.h"
#include "dsecd/daemon.h"
#include "dsecd/listeners.h"
#include "iam/etcd_client.h"
#include "net/net.h"
#include "net/netd_resolvers.h"
#include "oci/oci.h"
#include "store/store.h"

#include <unistd.h>

static int vet_owner(const char *owner, dsec_error *err) {
    return listeners_parse_owner(&(uid_t){0}, &(gid_t){0}, owner, err);
}

static int vet_pem(const char *path, dsec_error *err) {
    AUTO_FREE char *text = NULL;
    return listeners_load_pem(&text, path, err);
}

static int vet_readable(const char *path, dsec_error *err) {
    return access(path, R_OK) < 0 ? error_errno(err, "read %s", path) : 0;
}

static int vet_store(const char *url, dsec_error *err) {
    struct store *store;
    if (store_open(&store, url, 0, err) < 0) return error_code(err);
    store_close(store);
    return 0;
}

static int vet_mirrors(const char *list, dsec_error *err) {
    return registry_options_check(&(struct registry_options){.mirrors = list, .insecure = ""}, err);
}

static int vet_insecure(const char *list, dsec_error *err) {
    return registry_options_check(&(struct registry_options){.mirrors = "", .insecure = list}, err);
}

static int vet_languages(const char *path, dsec_error *err) {
    struct languages *languages;
    if (languages_load(&languages, path, err) < 0) return error_code(err);
    languages_free(languages);
    return 0;
}

static int vet_net_range(const char *range, dsec_error *err) {
    return net_parse_range(&(struct address_range){0}, range, err);
}

static int vet_resolvers(const char *list, dsec_error *err) {
    return netd_resolvers_parse(&(struct netd_settings){0}, list, err);
}

static int vet_services(const char *path, dsec_error *err) {
    struct services *services;
    if (services_read(&services, path, err) < 0) return error_code(err);
    services_free(services);
    return 0;
}

static int vet_open_ranges(const char *list, dsec_error *err) {
    return grants_parse(&(struct grants){0}, list, NULL, err);
}

static int vet_open_ports(const char *ports, dsec_error *err) {
    return grants_parse(&(struct grants){0}, NULL, ports, err);
}

static int vet_cluster_key(const char *path, dsec_error *err) {
    struct cluster_key key;
    return cluster_key_load(&key, path, err);
}

static int vet_etcd(const struct options *options, dsec_error *err) {
    struct etcd_options etcd = daemon_etcd(options);
    struct etcd_client *client;
    if (etcd_client_new(&client, &etcd, err) < 0) return options_blame(options, "etcd", err);
    etcd_client_free(client);
    return 0;
}

int vet_settings(const struct options *o, dsec_error *err) {
    /* A front-end opens no store, and need not have its credentials. */
    const char *store = o->front_only ? NULL : o->store;
    const struct {
        const char *name, *value;
        int (*vet)(const char *value, dsec_error *err);
    } checks[] = {{"socket-owner", o->socket_owner, vet_owner},
                  {"tls-cert", o->tls_cert, vet_pem},
                  {"tls-key", o->tls_key, vet_pem},
                  {"store", store, vet_store},
                  {"registry-mirror", o->registry_mirrors, vet_mirrors},
                  {"insecure-registry", o->insecure_registries, vet_insecure},
                  {"languages", o->languages, vet_languages},
                  {"net-range", o->net_range, vet_net_range},
                  {"resolvers", o->resolvers, vet_resolvers},
                  {"services", o->services, vet_services},
                  {"open-ranges", o->open_ranges, vet_open_ranges},
                  {"open-ports", o->open_ports, vet_open_ports},
                  {"cluster-key", o->cluster_key, vet_cluster_key},
                  {"etcd-ca", o->etcd_ca, vet_readable},
                  {"etcd-cert", o->etcd_cert, vet_readable},
                  {"etcd-key", o->etcd_key, vet_readable}};
    for (size_t i = 0; i < COUNT_OF(checks); i++)
        if (checks[i].value && checks[i].vet(checks[i].value, err) < 0) return options_blame(o, checks[i].name, err);
    return o->etcd ? vet_etcd(o, err) : 0;
}
