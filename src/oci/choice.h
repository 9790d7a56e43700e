/* Picks among the images that an archive lists, in index.json or in the manifest.json of `docker save`. */
#pragma once

#include "oci/json.h"

/* Gives a new array of one or more entries, no two of them different images for one platform. `tag` and `name` are as
 * for oci_files_resolve. -ENOENT if nothing has the tag; -EINVAL if the choice is left open. */
int oci_choose(json_t **out, json_t *entries, const char *tag, const char *name, dsec_error *err);
