/* A page of a sandbox's journal, with the end of each entry's output. */
#include "gateway/dashboard/private.h"
#include "gateway/json_write.h"

#include <dsec/v1/journals.pb-c.h>
#include <inttypes.h>

enum { PAGE_ENTRIES = 50, OUTPUT_MAX = 4096 };
static const struct json_bounds bounds = {1024, 32};

struct page {
    struct buffer json, output;
    uint64_t after, entry_count, output_bytes, file_count;
    unsigned taken;
    bool is_in_entry, has_more;
};

static void page_fini(struct page *page) {
    buffer_fini(&page->json);
    buffer_fini(&page->output);
}

static void end_entry(struct page *page, const Dsec__V1__JournalOutcome *outcome) {
    if (!page->is_in_entry) return;
    page->is_in_entry = false;
    buffer_append_text(&page->json, ",\"outcome\":");
    json_write_message(&page->json, outcome, bounds);
    buffer_append_text(&page->json, ",\"output\":");
    json_write_bytes(&page->json, buffer_data(&page->output), buffer_size(&page->output));
    buffer_printf(&page->json, ",\"more_output_bytes\":%" PRIu64 ",\"files\":%" PRIu64 "}",
                  page->output_bytes - buffer_size(&page->output), page->file_count);
    buffer_fini(&page->output);
}

static void begin_entry(struct page *page, const Dsec__V1__JournalCall *call) {
    end_entry(page, NULL);
    page->has_more = page->taken == PAGE_ENTRIES;
    if (call->number <= page->after || page->has_more) return;
    buffer_append_text(&page->json, page->taken++ ? ",{\"call\":" : "{\"call\":");
    json_write_message(&page->json, call, bounds);
    page->is_in_entry = true;
    page->output_bytes = page->file_count = 0;
}

static void take_piece(struct page *page, const Dsec__V1__JournalPiece *piece) {
    if (piece->piece_case == DSEC__V1__JOURNAL_PIECE__PIECE_CALL) begin_entry(page, piece->call);
    if (piece->piece_case == DSEC__V1__JOURNAL_PIECE__PIECE_OUTCOME) end_entry(page, piece->outcome);
    page->file_count += piece->piece_case == DSEC__V1__JOURNAL_PIECE__PIECE_FILE;
    if (piece->piece_case != DSEC__V1__JOURNAL_PIECE__PIECE_OUTPUT || !page->is_in_entry) return;
    ProtobufCBinaryData data = piece->output->data;
    buffer_append(&page->output, data.data, data.len);
    if (buffer_size(&page->output) > OUTPUT_MAX) buffer_consume(&page->output, buffer_size(&page->output) - OUTPUT_MAX);
    page->output_bytes += data.len;
}

int dashboard_serve_journal(struct exchange *x, dsec_error *err) {
    __attribute__((cleanup(page_fini))) struct page page = {0};
    if (exchange_number(&page.after, x, "after", UINT64_MAX, err) < 0) return error_code(err);
    AUTO_CALL struct call call = {0};
    call_open(&call, x->session, "Journals/Read",
              MESSAGE(ReadJournalRequest, read_journal_request, .sandbox_id = x->parameters[0]));
    buffer_append_text(&page.json, "{\"entries\":[");
    int code = 0;
    for (const Dsec__V1__ReadJournalResponse *part; !page.has_more && (code = call_receive(&part, &call, err)) > 0;) {
        if (part->header) page.entry_count = part->header->entry_count;
        for (size_t i = 0; i < part->n_pieces; i++) take_piece(&page, part->pieces[i]);
    }
    if (code < 0) return code;
    end_entry(&page, NULL);
    buffer_printf(&page.json, "],\"entry_count\":%" PRIu64 ",\"has_more\":%s}", page.entry_count,
                  page.has_more ? "true" : "false");
    return dashboard_reply(x, &page.json);
}
