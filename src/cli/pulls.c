#include "cli/pulls.h"

#include "base/clock.h"
#include "base/error.h"
#include "cli/allocate.h"
#include "cli/logins.h"
#include "cli/progress.h"

enum { RETRY_GAP_MS = 250 };

/* Free without an entry. Otherwise its pull is under way, or is to start at `due_ns`. */
struct slot {
    const struct pull_entry *entry;
    bool is_pulling;
    uint64_t due_ns;
};

struct run {
    struct pulls *pulls;
    dsec_queue *queue;
    struct login *logins;
    struct slot *slots;
    size_t taken;
    bool is_cut_off;
};

static void end_pull(struct run *r, struct slot *slot, const dsec_image *image, const dsec_error *failure) {
    slot->is_pulling = false;
    if (failure && failure->code == -EAGAIN) {
        slot->due_ns = clock_monotonic_ns() + RETRY_GAP_MS * NS_PER_MS;
        if (!r->pulls->shows_count) progress_show("waiting for the node, which is at its limit", 0, 0, "");
        return;
    }
    /* Thousands of lines would all fail in the same words. */
    if (failure && (failure->code == -ENOTCONN || failure->code == -ENOKEY || failure->code == -EHOSTDOWN))
        r->is_cut_off = true;
    ++*(failure ? &r->pulls->failed : &r->pulls->succeeded);
    progress_clear();
    r->pulls->on_outcome(r->pulls->context, slot->entry, image, failure);
    *slot = (struct slot){0};
}

static void start_pull(struct run *r, struct slot *slot) {
    const struct pull_entry *entry = slot->entry;
    dsec_pull_opts opts = DSEC_PULL_OPTS_INIT;
    opts.flags = r->pulls->flags;
    opts.name = entry->name;
    opts.platform = r->pulls->platform;
    dsec_error err;
    int code = entry->fault ? error_set(&err, -EINVAL, "%s", entry->fault)
                            : logins_fill(&opts, &r->logins, entry->reference, &err);
    if (code == 0) code = dsec_image_pull_async(NULL, r->queue, slot, entry->reference, &opts, &err);
    slot->is_pulling = true;
    if (code < 0) end_pull(r, slot, NULL, &err);
}

/* Returns whether the slot has work. */
static bool fill_slot(struct run *r, struct slot *slot) {
    while (!slot->is_pulling && clock_monotonic_ns() >= slot->due_ns) {
        if (!slot->entry && (r->is_cut_off || r->taken == r->pulls->list->count)) return false;
        if (!slot->entry) slot->entry = &r->pulls->list->entries[r->taken++];
        start_pull(r, slot);
    }
    return true;
}

static void show_count(const struct pulls *pulls) {
    size_t done = pulls->succeeded + pulls->failed;
    AUTO_FREE char *amounts = allocate_text("%zu of %zu, %zu failed", done, pulls->list->count, pulls->failed);
    progress_show("pull", done, pulls->list->count, amounts);
}

static int follow(struct run *r, dsec_error *err) {
    for (;;) {
        bool has_work = false;
        for (size_t i = 0; i < r->pulls->jobs; i++) has_work |= fill_slot(r, &r->slots[i]);
        if (!has_work) return 0;
        if (r->pulls->shows_count) show_count(r->pulls);
        AUTO_RESULT dsec_event *event = NULL;
        int code = dsec_queue_next(&event, r->queue, RETRY_GAP_MS, err);
        if (code < 0) return code;
        if (!event) continue;
        struct slot *slot = event->context;
        if (event->type == DSEC_EVENT_DONE) end_pull(r, slot, event->image, event->error);
        if (event->type == DSEC_EVENT_PROGRESS && !r->pulls->shows_count)
            progress_show_step((char *)slot->entry->name, event->progress);
    }
}

int pulls_run(struct pulls *pulls, dsec_client *client, dsec_error *err) {
    AUTO_FREE struct slot *slots = allocate_zeroed(pulls->jobs * sizeof *slots);
    struct run r = {.pulls = pulls, .slots = slots};
    int code = dsec_queue_new(&r.queue, client, err);
    if (code == 0) code = follow(&r, err);
    progress_clear();
    dsec_queue_free(r.queue);
    logins_free(r.logins);
    return code;
}
