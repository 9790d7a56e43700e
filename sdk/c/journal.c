/* Reading a journal: its pieces are gathered into entries. */
#include "arguments.h"
#include "base/memory.h"
#include "convert.h"
#include "op.h"

#include <dsec/v1/journals.pb-c.h>
#include <string.h>

#define JOURNAL_BYTES_MAX (UINT64_C(4) << 30)

struct output {
    struct growing bytes;
    uint64_t end;
};

struct reading {
    dsec_op op;
    dsec_journal *journal;
    uint64_t bytes;
    struct growing items; /* of dsec_entry * */

    /* The entry that is being gathered. `input` is its last file's, if it has any. */
    dsec_entry *entry;
    dsec_entry_file *file;
    struct growing text, input, files;
    struct output output[2];
};

static void end_file(struct reading *r) {
    if (r->file) r->file->content = growing_move(&r->input, r->op.arena);
    r->file = NULL;
}

static void end_entry(struct reading *r) {
    struct arena *arena = r->op.arena;
    dsec_entry *entry = r->entry;
    if (!entry) return;
    end_file(r);
    entry->input = growing_move(&r->input, arena);
    entry->text = growing_move(&r->text, arena).data;
    dsec_bytes files = growing_move(&r->files, arena);
    entry->files = (const dsec_entry_file *const *)files.data;
    entry->file_count = files.size / sizeof(dsec_entry_file *);
    for (int i = 0; i < 2; i++) {
        growing_fini(&r->output[i].bytes);
        r->output[i] = (struct output){0};
    }
    r->entry = NULL;
}

static int take_command(struct reading *r, const Dsec__V1__ExecStart *start, dsec_error *err) {
    struct arena *arena = r->op.arena;
    dsec_entry *entry = r->entry;
    entry->kind = start->shell ? DSEC_ENTRY_SHELL : DSEC_ENTRY_EXEC;
    entry->key = arena_text(arena, start->key);
    entry->argv = list_of_bytes(arena, start->argv, start->n_argv);
    entry->env = list_of_bytes(arena, start->env, start->n_env);
    entry->cwd = arena_text(arena, start->cwd);
    entry->user = arena_text(arena, start->user);
    entry->flags = (start->open_stdin ? DSEC_EXEC_STDIN : 0) | (start->detach ? DSEC_EXEC_DETACH : 0) |
                   (start->merge_output ? DSEC_EXEC_MERGE : 0) | (start->terminal ? DSEC_EXEC_TERMINAL : 0) |
                   (start->through_entrypoint ? DSEC_EXEC_ENTRYPOINT : 0);
    entry->rows = start->terminal ? start->terminal->rows : 0;
    entry->columns = start->terminal ? start->terminal->columns : 0;
    entry->timeout_ms = start->timeout_ms;
    entry->output_limit = start->output_limit;
    if (!start->shell) return 0;
    entry->shell = arena_text(arena, start->shell->name);
    return growing_append(&r->text, start->shell->text.data, start->shell->text.len, err);
}

static void take_upload(dsec_entry *entry, struct arena *arena, const Dsec__V1__UploadStart *start) {
    entry->kind = DSEC_ENTRY_UPLOAD;
    entry->key = arena_text(arena, start->key);
    entry->path = text_of_bytes(arena, start->path);
    entry->name = text_of_bytes(arena, start->name);
    entry->user = arena_text(arena, start->user);
    entry->keeps_owners = start->keep_owners;
    entry->keeps_attributes = start->keep_attributes;
}

static int take_call(struct reading *r, const Dsec__V1__JournalCall *call, dsec_error *err) {
    static const char *const none[] = {NULL};
    struct arena *arena = r->op.arena;
    end_entry(r);
    dsec_entry *entry = r->entry = arena_make(arena, dsec_entry);
    if (!entry) return arena_check(arena, err);
    *entry = (dsec_entry){call->number, .at_unix_ms = call->at_unix_ms, .argv = none, .env = none};
    entry->key = entry->shell = entry->cwd = entry->user = entry->path = entry->name = "";
    int code = growing_append(&r->items, &entry, sizeof(dsec_entry *), err);
    if (code < 0) return code;
    switch (call->call_case) {
    case DSEC__V1__JOURNAL_CALL__CALL_EXEC:
        return take_command(r, call->exec, err);
    case DSEC__V1__JOURNAL_CALL__CALL_UPLOAD:
        take_upload(entry, arena, call->upload);
        return 0;
    case DSEC__V1__JOURNAL_CALL__CALL_ATTACH:
        entry->kind = DSEC_ENTRY_INPUT;
        entry->exec_id = call->attach->exec_id;
        return 0;
    case DSEC__V1__JOURNAL_CALL__CALL_SIGNAL:
        entry->kind = DSEC_ENTRY_SIGNAL;
        entry->exec_id = call->signal->exec_id;
        entry->shell = arena_text(arena, call->signal->shell);
        entry->signal = (int)call->signal->signal;
        return 0;
    case DSEC__V1__JOURNAL_CALL__CALL_CLOSE_SHELL:
        entry->kind = DSEC_ENTRY_CLOSE_SHELL;
        entry->shell = arena_text(arena, call->close_shell->name);
        return 0;
    case DSEC__V1__JOURNAL_CALL__CALL_GAP:
        entry->kind = DSEC_ENTRY_GAP;
        return growing_append(&r->text, call->gap, strlen(call->gap), err);
    default:
        return 0;
    }
}

static int take_file(struct reading *r, const Dsec__V1__FileEntry *from, dsec_error *err) {
    struct arena *arena = r->op.arena;
    end_file(r);
    r->file = arena_make(arena, dsec_entry_file);
    if (!r->file) return arena_check(arena, err);
    *r->file = (dsec_entry_file){text_of_bytes(arena, from->path),
                                 (dsec_file_type)from->type,
                                 from->mode,
                                 from->uid,
                                 from->gid,
                                 from->mtime_unix_ns,
                                 text_of_bytes(arena, from->target)};
    return growing_append(&r->files, &r->file, sizeof(dsec_entry_file *), err);
}

/* What is given has no hole in it. */
static int take_output(struct reading *r, const Dsec__V1__ExecOutput *piece, dsec_error *err) {
    struct output *output = &r->output[piece->stream == DSEC__V1__OUTPUT_STREAM__OUTPUT_STREAM_STDERR];
    if (piece->offset != output->end) output->bytes.size = 0;
    output->end = piece->offset + piece->data.len;
    return growing_append(&output->bytes, piece->data.data, piece->data.len, err);
}

static dsec_bytes last_output(struct output *output, struct arena *arena, uint64_t total) {
    if (output->end != total) output->bytes.size = 0;
    return growing_move(&output->bytes, arena);
}

static void take_outcome(struct reading *r, const Dsec__V1__JournalOutcome *outcome) {
    struct arena *arena = r->op.arena;
    dsec_entry *entry = r->entry;
    entry->ended_unix_ms = outcome->at_unix_ms;
    entry->ended_after = outcome->ended_after;
    entry->input_cut = outcome->input_cut;
    entry->error = convert_error(arena, outcome->error);
    const Dsec__V1__ExecStarted *started = outcome->started;
    dsec_exec *exec =
        outcome->result ? exec_new(arena, started ? started->exec_id : 0, started ? started->pid : 0) : NULL;
    if (!exec) return;
    exec_set_result(exec, outcome->result);
    exec->detail = arena_text(arena, exec->detail);
    exec->out = last_output(&r->output[0], arena, exec->out_total);
    exec->err = last_output(&r->output[1], arena, exec->err_total);
    exec->truncated |= exec->out.size < exec->out_total || exec->err.size < exec->err_total;
    entry->result = exec;
}

static int take_piece(struct reading *r, const Dsec__V1__JournalPiece *piece, dsec_error *err) {
    if (piece->piece_case == DSEC__V1__JOURNAL_PIECE__PIECE_CALL) return take_call(r, piece->call, err);
    if (!r->entry) return error_protocol(err, "it sent part of an entry before its call");
    switch (piece->piece_case) {
    case DSEC__V1__JOURNAL_PIECE__PIECE_MORE_TEXT:
        return growing_append(&r->text, piece->more_text.data, piece->more_text.len, err);
    case DSEC__V1__JOURNAL_PIECE__PIECE_INPUT:
        return growing_append(&r->input, piece->input.data, piece->input.len, err);
    case DSEC__V1__JOURNAL_PIECE__PIECE_FILE:
        return take_file(r, piece->file, err);
    case DSEC__V1__JOURNAL_PIECE__PIECE_OUTPUT:
        return take_output(r, piece->output, err);
    case DSEC__V1__JOURNAL_PIECE__PIECE_OUTCOME:
        take_outcome(r, piece->outcome);
        return 0;
    case DSEC__V1__JOURNAL_PIECE__PIECE_CLOSE_STDIN:
        r->entry->closes_input = true;
        return 0;
    default:
        return 0;
    }
}

static int take_header(struct reading *r, const Dsec__V1__JournalHeader *header, dsec_error *err) {
    if (!header || !header->sandbox) return error_protocol(err, "its journal has no header");
    int code = op_keep_response(&r->op, r->op.arena, err);
    if (code < 0) return code;
    Dsec__V1__Sandbox sandbox = *header->sandbox;
    sandbox.ending = header->ending;
    if (header->ending) sandbox.state = DSEC__V1__SANDBOX_STATE__SANDBOX_STATE_ENDED;
    r->journal = arena_make(r->op.arena, dsec_journal);
    if (r->journal) *r->journal = (dsec_journal){convert_sandbox(r->op.arena, &sandbox), header->entry_count};
    return arena_check(r->op.arena, err);
}

static int on_response(dsec_op *op, const void *message, dsec_error *err) {
    struct reading *r = (struct reading *)op;
    const Dsec__V1__ReadJournalResponse *response = message;
    if (!r->journal) return take_header(r, response->header, err);
    r->bytes += protobuf_c_message_get_packed_size(message);
    if (r->bytes > JOURNAL_BYTES_MAX) return error_set(err, -EFBIG, "the journal is over 4 GiB, which is the limit");
    int code = 0;
    for (size_t i = 0; code == 0 && i < response->n_pieces; i++) code = take_piece(r, response->pieces[i], err);
    return code;
}

static int on_end(dsec_op *op, int code, dsec_error *err) {
    struct reading *r = (struct reading *)op;
    if (code < 0) return code;
    if (!r->journal) return error_protocol(err, "its journal has no header");
    end_entry(r);
    dsec_bytes items = growing_move(&r->items, op->arena);
    r->journal->items = (const dsec_entry *const *)items.data;
    r->journal->count = items.size / sizeof(dsec_entry *);
    op->done->result = op->done->public.journal = r->journal;
    return 0;
}

static void fini(dsec_op *op) {
    struct reading *r = (struct reading *)op;
    struct growing *all[] = {&r->items, &r->text, &r->input, &r->files, &r->output[0].bytes, &r->output[1].bytes};
    for (size_t i = 0; i < COUNT_OF(all); i++) growing_fini(all[i]);
}

int dsec_journal_read_async(dsec_op **out, dsec_queue *queue, void *context, const char *sandbox_id, dsec_error *err) {
    static const struct op_kind kind = {
        .size = sizeof(struct reading), .on_response = on_response, .on_end = on_end, .fini = fini};
    static const struct rpc_remote_method method = {"/dsec.v1.Journals/Read",
                                                    &dsec__v1__read_journal_response__descriptor, .idempotent = true};
    struct reading *r;
    int code = op_new(&r, &kind, queue, context, err);
    if (code < 0) return code;
    Dsec__V1__ReadJournalRequest request = DSEC__V1__READ_JOURNAL_REQUEST__INIT;
    request.sandbox_id = (char *)sandbox_id;
    return op_start(out, &r->op, 0, &method, &request, err);
}

int dsec_journal_read(dsec_journal **out, dsec_client *client, const char *sandbox_id, dsec_error *err) {
    return BLOCKING(out, client, err, dsec_journal_read_async(NULL, queue, NULL, sandbox_id, err));
}
