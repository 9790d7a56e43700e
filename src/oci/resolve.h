/* The walk from an index or a manifest down to one image, which registries and OCI layouts share. */
#pragma once

#include "base/buffer.h"
#include "oci/oci.h"
#include "oci/platform.h"

enum { OCI_MANIFEST_MAX = 4 << 20, OCI_INDEX_DEPTH_MAX = 4, OCI_MANIFESTS_READ_MAX = 32 };
#define OCI_BLOB_MAX (UINT64_C(1) << 40)

struct oci_descriptor {
    struct digest digest;
    uint64_t size_bytes;
};

struct oci_source {
    /* Fills an empty buffer with bytes of just that size and digest. -ENOENT if there are none. */
    int (*get)(struct buffer *out, struct oci_source *source, const struct oci_descriptor *blob, bool is_manifest,
               dsec_error *err);
};

/* `document` is an index or a manifest, and `digest` is its own. Leaves the layers' paths NULL. */
int oci_resolve(struct oci_image *out, struct oci_source *source, json_t *document, const struct digest *digest,
                const struct platform *platform, dsec_error *err);
/* Whether an entry of an index is an attestation, a signature or the like. */
bool oci_entry_is_attachment(json_t *entry);
