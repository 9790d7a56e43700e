/* An image's defaults for its sandboxes. */
#pragma once

#include "image/images.h"

#include <jansson.h>

int image_config_check(const struct image_config *config, dsec_error *err);
/* Adds copies of the variables of `upper`, and takes whatever else it gives. `config` may be zeroed. */
void image_config_overlay(struct image_config *config, const struct image_config *upper);
/* Accepts a zeroed config. */
void image_config_fini(struct image_config *config);

/* For a config that has passed its check. */
json_t *image_config_to_json(const struct image_config *config);
/* Needs image_config_fini even if it fails. */
bool image_config_from_json(struct image_config *out, const json_t *json);

int image_labels_check(struct oci_words labels, dsec_error *err);
/* These own their strings. */
void image_words_add(struct oci_words *words, const struct oci_words *more);
json_t *image_words_to_json(const struct oci_words *words);
/* A missing array is an empty one. */
bool image_words_from_json(struct oci_words *out, const json_t *array);
