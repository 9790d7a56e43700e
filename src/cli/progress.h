/* Tells a person how far long work is, on one line of stderr. Nothing is written unless that is a terminal. */
#pragma once

#include "cli/verb.h"

void progress_show(const char *label, uint64_t done, uint64_t total, const char *amounts);
/* A dsec_progress_fn. The context is what the work is on, as text, or NULL. */
void progress_show_step(void *subject, const dsec_progress *progress);
/* Must come before anything else is printed. `say` does it. */
void progress_clear(void);

/* For create and run, whose first operand is the image: how long to wait for a sandbox before progress_explain_wait,
 * or -1 if there is nothing to explain or nobody to read it. */
int progress_patience_ms(const struct invocation *call);
void progress_explain_wait(const struct invocation *call);
