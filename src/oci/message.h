#pragma once

#include "base/error.h"

/* Makes a message that quotes a registry or an archive fit for a terminal: one line of UTF-8 without controls. */
void oci_message_scrub(dsec_error *err);
