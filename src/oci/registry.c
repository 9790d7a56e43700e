/* A pull from a registry, by the OCI distribution specification. */
#include "base/log.h"
#include "base/memory.h"
#include "base/room.h"
#include "oci/message.h"
#include "oci/resolve.h"
#include "oci/route.h"

#include <stdio.h>
#include <unistd.h>

enum { CONNECT_TIMEOUT_S = 10, STALL_TIMEOUT_S = 30 };

#define AUTHORITIES "/etc/docker/certs.d"
#define MANIFEST_STEP "find the image"
#define MANIFEST_TYPES                                                                      \
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, " \
    "application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json"

struct registry {
    struct oci_source source;
    struct reference reference;
    struct route route;
    size_t current; /* the first endpoint that has not failed */
    struct http_client *client;
    struct progress *progress;
};

/* Gives up on the current endpoint, if it is a mirror and the failure was its own. */
static bool fall_back(struct registry *r, const dsec_error *err) {
    const struct endpoint *e = &r->route.endpoints[r->current];
    if (!e->is_mirror || err->code == -ECANCELED || err->code == -ENOSPC) return false;
    if (err->code != -ENOENT)
        log_warning("passing over the mirror %s for %s: %s", e->host, r->reference.repository, err->message);
    r->current++;
    return true;
}

/* Without a digest, gets what the reference's tag names. */
static int get(struct digest *out, struct registry *r, bool is_manifest, struct download *download, dsec_error *err) {
    char name[sizeof r->reference.tag];
    if (download->digest)
        snprintf(name, sizeof name, DIGEST_PREFIX "%s", download->digest->hex);
    else
        snprintf(name, sizeof name, "%s", r->reference.tag);
    struct endpoint_request request = {r->reference.repository, is_manifest ? "manifests" : "blobs", name,
                                       is_manifest ? MANIFEST_TYPES : NULL, download};
    download->progress = r->progress;
    return endpoint_get(out, &r->route.endpoints[r->current], r->client, &request, err);
}

static int get_blob(struct buffer *out, struct oci_source *source, const struct oci_descriptor *blob, bool is_manifest,
                    dsec_error *err) {
    AUTO_DOWNLOAD struct download download = {
        .fd = -1, .digest = &blob->digest, .limit_bytes = blob->size_bytes, .has_size = true, .step = MANIFEST_STEP};
    struct digest digest;
    if (get(&digest, CONTAINER_OF(source, struct registry, source), is_manifest, &download, err) < 0)
        return error_wrap(err, "get %s %.12s", is_manifest ? "manifest" : "config", blob->digest.hex);
    *out = download.memory;
    download.memory = (struct buffer){0};
    return 0;
}

static int find_image(struct oci_image *out, struct registry *r, const struct platform *platform, dsec_error *err) {
    AUTO_DOWNLOAD struct download download = {.fd = -1,
                                              .digest = *r->reference.digest.hex ? &r->reference.digest : NULL,
                                              .limit_bytes = OCI_MANIFEST_MAX,
                                              .step = MANIFEST_STEP};
    struct digest digest;
    if (get(&digest, r, true, &download, err) < 0) return error_wrap(err, "get the manifest");
    AUTO_JSON json_t *document = NULL;
    if (json_parse(&document, buffer_data(&download.memory), buffer_size(&download.memory), "its manifest", err) < 0) {
        err->code = -EIO;
        return error_wrap(err, "%s does not answer as a registry", r->route.endpoints[r->current].host);
    }
    return oci_resolve(out, &r->source, document, &digest, platform, err);
}

int registry_open(struct registry **out, struct oci_image *image, const struct registry_options *options,
                  const char *reference, const char *platform, const struct registry_credentials *credentials,
                  struct progress *progress, dsec_error *err) {
    struct registry *r = must_new(struct registry);
    r->source.get = get_blob;
    r->progress = progress;
    struct http_settings settings = {options->insecure, AUTHORITIES, CONNECT_TIMEOUT_S, STALL_TIMEOUT_S, progress};
    struct platform wanted;
    int code = reference_parse(&r->reference, reference, err);
    if (code == 0) code = platform_parse(&wanted, platform, err);
    if (code == 0) code = route_init(&r->route, options, r->reference.registry, credentials, err);
    if (code == 0) code = http_client_new(&r->client, &settings, err);
    if (code == 0) code = progress_report(progress, MANIFEST_STEP, 0, 0, err);
    if (code == 0)
        while ((code = find_image(image, r, &wanted, err)) < 0 && fall_back(r, err)) continue;
    if (code < 0) {
        oci_message_scrub(err);
        registry_close(r);
        return code;
    }
    *out = r;
    return 0;
}

int registry_fetch(struct registry *registry, const struct oci_layer *layer, int fd, const char *step,
                   dsec_error *err) {
    if (room_check(fd, layer->size_bytes, err) < 0) return error_code(err);
    for (;;) {
        AUTO_DOWNLOAD struct download download = {
            .fd = fd, .digest = &layer->digest, .limit_bytes = layer->size_bytes, .has_size = true, .step = step};
        struct digest digest;
        if (get(&digest, registry, false, &download, err) == 0) break;
        if (fall_back(registry, err)) continue;
        oci_message_scrub(err);
        return error_wrap(err, "get blob %.12s", layer->digest.hex);
    }
    return lseek(fd, 0, SEEK_SET) < 0 ? error_errno(err, "rewind the download") : 0;
}

void registry_close(struct registry *registry) {
    if (!registry) return;
    http_client_free(registry->client);
    route_fini(&registry->route);
    free(registry);
}
