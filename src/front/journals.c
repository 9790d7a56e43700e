/* The Journals service. */
#include "base/memory.h"
#include "front/answers.h"
#include "front/routing.h"
#include "journal/journal.h"

#define BACKLOG_MAX (256 * KIB)

struct reader {
    struct rpc_call *call;
    struct front *front;
    char *id;
    struct journal_cursor cursor;
    bool has_header, is_reading, is_cancelled;
};

static void finish(struct reader *r, const dsec_error *failure) {
    rpc_finish(r->call, failure);
    free(r->id);
    free(r);
}

/* A sandbox that is still kept has passed the routing's checks, and may have had no call yet. */
static int send_header(struct reader *r, const Dsec__V1__JournalHeader *stored, const dsec_error *failure,
                       dsec_error *err) {
    Dsec__V1__JournalHeader header = stored ? *stored : (Dsec__V1__JournalHeader)DSEC__V1__JOURNAL_HEADER__INIT;
    Dsec__V1__Sandbox view;
    struct sandbox *sandbox;
    if (node_find(&sandbox, r->front->node, r->id, NULL) == 0) {
        if (failure) return error_set(err, failure->code, "%s", failure->message);
        sandbox_describe(&view, sandbox);
        header.ending = view.ending;
        if (!stored) header.sandbox = &view;
    } else if (failure && failure->code != -EIDRM) {
        return error_set(err, failure->code, "%s", failure->message);
    } else if (!stored || !routing_reaches_forgotten(r->call, r->front, header.sandbox, header.ending)) {
        return error_set(err, -ESRCH, "no such sandbox, and no journal of one: \"%.100s\"", r->id);
    }
    Dsec__V1__ReadJournalResponse response = DSEC__V1__READ_JOURNAL_RESPONSE__INIT;
    response.header = &header;
    rpc_send(r->call, &response);
    r->has_header = true;
    return 0;
}

static void read_on(void *owner);

static void on_page(void *owner, const struct journal_page *page, const struct journal_cursor *cursor,
                    const dsec_error *failure) {
    struct reader *r = owner;
    r->is_reading = false;
    r->cursor = *cursor;
    dsec_error err;
    if (!r->has_header)
        failure = send_header(r, page->count ? page->messages[0]->header : NULL, failure, &err) < 0 ? &err : NULL;
    if (r->is_cancelled) failure = &front_cancelled;
    for (size_t i = 0; i < page->count && !failure; i++)
        if (!page->messages[i]->header) rpc_send(r->call, page->messages[i]);
    if (failure || cursor->is_over)
        finish(r, failure);
    else
        read_on(r);
}

static void read_on(void *owner) {
    struct reader *r = owner;
    if (r->is_reading || rpc_backlog(r->call) >= BACKLOG_MAX) return;
    r->is_reading = true;
    dsec_error err;
    if (journal_read(r->front->journal, r->id, &r->cursor, on_page, r, &err) < 0) finish(r, &err);
}

static void on_cancel(void *owner) {
    struct reader *r = owner;
    r->is_cancelled = true;
    if (!r->is_reading) finish(r, &front_cancelled);
}

static const char *sandbox_of_read(const void *request) {
    return ((const Dsec__V1__ReadJournalRequest *)request)->sandbox_id;
}

static void read_journal(struct rpc_call *call, const void *request, void *front) {
    static const struct rpc_events events = {.on_sent = read_on, .on_cancel = on_cancel};
    struct reader *r = must_new(struct reader);
    *r = (struct reader){call, front, must_strdup(sandbox_of_read(request))};
    rpc_watch(call, &events, r);
    read_on(r);
}

/* A journal holds both commands' output and files' contents. */
const struct rpc_method front_journal_methods[] = {
    {"/dsec.v1.Journals/Read", &dsec__v1__read_journal_request__descriptor, read_journal,
     .rights = RIGHT_EXEC | RIGHT_FILES, sandbox_of_read, .outlasts_sandbox = true},
    {0},
};
