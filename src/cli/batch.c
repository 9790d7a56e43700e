#include "cli/batch.h"

#include "cli/allocate.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/records.h"

#include <string.h>

/* Answers come in any order and are shown by index, so that a repeat with the same key prints the same lines. */
struct batch {
    dsec_event **answers;
    size_t count, shown, made;
    json_t *records; /* NULL unless they are wanted */
    dsec_error last_failure;
};

static void show(struct batch *b, dsec_event *take_answer) {
    AUTO_RESULT dsec_event *answer = take_answer;
    if (!answer) return;
    if (answer->error) {
        if (strcmp(answer->error->message, b->last_failure.message) != 0) say("%s", answer->error->message);
        b->last_failure = *answer->error;
        return;
    }
    b->made++;
    if (b->records)
        json_array_append_new(b->records, sandbox_record(answer->sandbox));
    else
        puts(answer->sandbox->id);
}

static int collect(struct batch *b, dsec_queue *queue, const struct invocation *call, int patience_ms,
                   dsec_error *err) {
    for (;; patience_ms = -1) {
        dsec_event *next = NULL;
        int code = dsec_queue_next(&next, queue, patience_ms, err);
        if (code < 0) return code;
        if (!next) {
            progress_explain_wait(call);
            continue;
        }
        if (next->type == DSEC_EVENT_CREATED && next->index < b->count) {
            b->answers[next->index] = next;
            while (b->shown < b->count && b->answers[b->shown]) show(b, b->answers[b->shown++]);
            fflush(stdout);
            continue;
        }
        AUTO_RESULT dsec_event *event = next;
        if (event->type != DSEC_EVENT_DONE) continue;
        if (event->error) *err = *event->error;
        return event->error ? err->code : 0;
    }
}

int batch_run(const struct invocation *call, batch_starter *start, int patience_ms) {
    const struct options *o = &call->options;
    size_t count = o->count ? o->count : 1;
    AUTO_FREE dsec_event **answers = allocate_zeroed(count * sizeof *answers);
    json_auto_t *records = o->json ? json_array() : NULL;
    struct batch b = {.answers = answers, .count = count, .records = records};

    dsec_error err;
    dsec_queue *queue = NULL;
    int code = dsec_queue_new(&queue, call->client, &err);
    if (code == 0) code = start(queue, call, (uint32_t)count, &err);
    if (code == 0) code = collect(&b, queue, call, patience_ms, &err);
    dsec_queue_free(queue);
    while (b.shown < count) show(&b, answers[b.shown++]);
    if (records && b.made > 0) print_json(json_incref(records));
    if (code < 0) verb_failed(call, &err);
    if (b.made > 0 && b.made < count) say("only %zu of %zu sandboxes were made; they are running", b.made, count);
    return code == 0 && b.made == count ? 0 : STATUS_FAILED;
}
