#include "pager/overdue.h"

#include "base/buffer.h"
#include "base/file.h"
#include "base/text.h"
#include "pager/blob_links.h"

#include <stdio.h>
#include <string.h>

struct late_read {
    uint64_t inode;
    bool damaged;
};

static bool is_older(uint64_t since_ns, uint64_t age_ns, uint64_t now_ns) {
    return since_ns != 0 && now_ns > since_ns && now_ns - since_ns >= age_ns;
}

bool overdue_is_possible(const struct session *session) {
    const struct shared *shared = session->shared;
    uint64_t now_ns = clock_monotonic_ns();
    for (uint32_t i = 0; i < shared->slots_used; i++)
        if (is_older(shared->slots[i].arrived_ns, STALLED_NS, now_ns)) return true;
    return shared->down_since_ns != 0;
}

/* Reads that the kernel still holds cannot be told apart, so they may be of any layer. */
static bool report_every_layer(const struct session *session, const struct pager_options *options) {
    AUTO_DIR DIR *links = directory_list(session->images_fd, BLOB_LINKS_FOLDER);
    for (struct dirent *entry; links && (entry = directory_next(links));) {
        struct digest layer;
        dsec_error ignored;
        if (blob_link_read(&layer, session->images_fd, strtoull(entry->d_name, NULL, 16), &ignored) == 0)
            options->on_overdue(options->context, &layer, "the pager does not stay up; see the daemon's log");
    }
    return true;
}

static void report(const struct session *session, const struct pager_options *options, const struct late_read *read) {
    struct digest layer;
    dsec_error ignored;
    if (blob_link_read(&layer, session->images_fd, read->inode, &ignored) < 0) return;
    struct reason last = session->shared->reasons[read->inode % REASON_COUNT];
    last.text[last.inode == read->inode ? sizeof last.text - 1 : 0] = '\0';
    char text[sizeof last.text + 64];
    snprintf(text, sizeof text, "%s%s%s", read->damaged ? "the image is damaged" : "the store did not deliver in time",
             *last.text ? ": " : "", last.text);
    text_scrub(text);
    options->on_overdue(options->context, &layer, text);
}

static int by_layer_with_damage_first(const void *left, const void *right) {
    const struct late_read *a = left, *b = right;
    return a->inode != b->inode ? (a->inode > b->inode) - (a->inode < b->inode) : b->damaged - a->damaged;
}

bool overdue_report(const struct session *session, const struct pager_options *options, bool has_unread_requests) {
    const struct shared *shared = session->shared;
    uint64_t now_ns = clock_monotonic_ns(), patience_ns = options->patience_ms * NS_PER_MS;
    if (is_older(shared->down_since_ns, patience_ns, now_ns) && has_unread_requests)
        return report_every_layer(session, options);

    AUTO_BUFFER struct buffer found = {0};
    for (const struct slot *slot = shared->slots; slot < shared->slots + shared->slots_used; slot++) {
        uint64_t arrived_ns = slot->arrived_ns;
        if (!arrived_ns) continue;
        struct late_read read = {slot->header.nodeid, slot->damaged};
        if (slot->arrived_ns != arrived_ns) continue; /* answered meanwhile */
        if (read.damaged || is_older(slot->patience_from_ns, patience_ns, now_ns))
            buffer_append(&found, &read, sizeof read);
    }
    struct late_read *reads = (struct late_read *)buffer_data(&found);
    size_t count = buffer_size(&found) / sizeof *reads;
    if (!reads) return false;
    qsort(reads, count, sizeof *reads, by_layer_with_damage_first);
    for (size_t i = 0; i < count; i++)
        if (i == 0 || reads[i].inode != reads[i - 1].inode) report(session, options, &reads[i]);
    return true;
}
