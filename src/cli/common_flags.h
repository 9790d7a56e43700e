/* Flags that several verbs take, and the SDK's options that they stand for. */
#pragma once

#include "cli/verb.h"

extern const struct flag sandbox_flags[], process_flags[], command_flags[], selection_flags[];

/* From sandbox_flags and process_flags. */
dsec_create_opts create_opts_of(const struct options *o);
/* From command_flags and process_flags. Output is streamed unless the result is wanted as JSON. */
dsec_exec_opts exec_opts_of(const struct options *o);
