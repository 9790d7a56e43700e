/* The SDK's results as JSON. Scripts depend on these fields, so they are only ever added to. */
#pragma once

#include <dsec/dsec.h>
#include <jansson.h>

/* Without its incidents, which only an inspect or a wait gives. */
json_t *sandbox_record(const dsec_sandbox *sandbox);
json_t *inspected_sandbox_record(const dsec_sandbox *sandbox);
void record_add_incidents(json_t *record, dsec_incidents incidents);
json_t *labels_record(const char *const *labels);
json_t *error_record(const dsec_error *error);
json_t *port_record(const dsec_published_port *port);
json_t *node_record(const dsec_node *node);
json_t *project_record(const dsec_project *project);
json_t *audit_record(const dsec_audit_entry *entry);
json_t *token_record(const dsec_token *token);
json_t *image_record(const dsec_image *image);
/* Prints its record, or else its digest. */
void print_new_image(const dsec_image *image, bool as_json);
/* Without its layers. */
json_t *listed_image_record(const dsec_image *image);
/* Without its output. */
json_t *exec_record(const dsec_exec *exec);
void record_add_output(json_t *record, const dsec_exec *exec);
/* Of one that has a step. */
json_t *call_record(const dsec_call_result *result);
json_t *language_record(const dsec_language *language);

enum { RIGHT_NAMES_SIZE = 32 };

/* Fills in a list that ends with NULL, and returns it. */
const char *const *right_names(const char *out[RIGHT_NAMES_SIZE], uint64_t rights);
