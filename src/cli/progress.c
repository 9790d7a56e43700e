#include "cli/progress.h"

#include "cli/allocate.h"
#include "cli/output.h"
#include "cli/progress_text.h"
#include "cli/terminal.h"
#include "oci/oci.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ERASE_REST "\x1b[K"

enum { USUAL_COLUMNS = 80, PATIENCE_MS = 2000 };

static bool is_shown;

/* A job in the background would draw over its owner's prompt. */
static bool can_draw(void) {
    const char *kind = getenv("TERM");
    if (!isatty(STDERR_FILENO) || (kind && strcmp(kind, "dumb") == 0)) return false;
    pid_t foreground = tcgetpgrp(STDERR_FILENO);
    return foreground < 0 || foreground == getpgrp();
}

void progress_show(const char *label, uint64_t done, uint64_t total, const char *amounts) {
    if (!can_draw()) return;
    uint32_t rows, columns = USUAL_COLUMNS;
    terminal_size(&rows, &columns);
    AUTO_FREE char *line = progress_text(columns, label, done, total, amounts);
    fprintf(stderr, "\r%s" ERASE_REST, line);
    is_shown = true;
}

void progress_show_step(void *subject, const dsec_progress *p) {
    AUTO_FREE char *label = subject ? allocate_text("%s: %s", p->step, (char *)subject) : NULL;
    AUTO_FREE char *amounts =
        allocate_text("%s%s%s", p->done_bytes || p->total_bytes ? format_size(p->done_bytes).text : "",
                      p->total_bytes ? " of " : "", p->total_bytes ? format_size(p->total_bytes).text : "");
    progress_show(label ? label : p->step, p->done_bytes, p->total_bytes, amounts);
}

void progress_clear(void) {
    if (is_shown) fputs("\r" ERASE_REST, stderr);
    is_shown = false;
}

/* Those of the image and its layers that the node would pull, with commas between them. */
static char *references_of(const struct invocation *call) {
    const struct string_list *layers = &call->options.layers;
    AUTO_FREE const char **found = allocate((layers->count + 2) * sizeof *found);
    size_t count = 0;
    for (size_t i = 0; i <= layers->count; i++) {
        const char *name = i == 0 ? call->operands.items[0] : layers->items[i - 1];
        if (oci_name_is_reference(name)) found[count++] = name;
    }
    found[count] = NULL;
    return join(found, ", ");
}

int progress_patience_ms(const struct invocation *call) {
    AUTO_FREE char *references = references_of(call);
    return *references && isatty(STDERR_FILENO) ? PATIENCE_MS : -1;
}

void progress_explain_wait(const struct invocation *call) {
    AUTO_FREE char *references = references_of(call);
    say("waiting for %s: what the store lacks is pulled first, which can take minutes", references);
}
