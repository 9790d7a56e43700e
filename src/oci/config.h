/* An image's config: the defaults for its commands, and the digests of its uncompressed layers. */
#pragma once

#include "oci/oci.h"
#include "oci/platform.h"

enum { OCI_CONFIG_MAX = 8 << 20 };

/* Leaves `origin`, and all of each layer but `diff_id`, to the caller. -ENOENT if it is for another platform. */
int oci_config_parse(struct oci_image *out, const void *data, size_t size, const struct platform *platform,
                     size_t layer_count, dsec_error *err);
