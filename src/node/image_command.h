/* An image's entrypoint and cmd, and the command line that they make with a caller's arguments, as under Docker. */
#pragma once

#include "node/command_rules.h"
#include "oci/oci.h"

/* Owns its words. Zeroed means that it has none. */
struct image_command {
    struct oci_words entrypoint, cmd;
};

void image_command_init(struct image_command *out, struct oci_words entrypoint, struct oci_words cmd);
void image_command_fini(struct image_command *command);

/* Appends the entrypoint and then `argv`, or the cmd if that is empty. Fails with -ENOEXEC if that leaves nothing to
 * run, and as command_check does for the whole line with `env`. */
int image_command_append(struct buffer *tail, const struct image_command *command, struct words argv, struct words env,
                         dsec_error *err);
