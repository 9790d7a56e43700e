/* Settings that only other parts of the daemon can judge, and the files that they name. */
#pragma once

#include "dsecd/options.h"

/* Changes nothing, and talks to no server. A failure names the setting, and its line in the file. It keeps nothing
 * either, so that --check-config and a start share it: the part that uses a file reads it again. */
int vet_settings(const struct options *options, dsec_error *err);
