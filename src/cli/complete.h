/* `dsec --complete WORD...`, for the scripts in deploy/completion. */
#pragma once

#include "cli/verb.h"

/* Prints what the last word could become, one to a line. Returns STATUS_FAILED if nothing fits. */
int complete(const struct verb *const *verbs, char *const *words);
