#include "base/error.h"
#include "cli/allocate.h"
#include "cli/journal_lines.h"
#include "cli/output.h"
#include "cli/records.h"

#include <openssl/evp.h>
#include <string.h>
#include <sys/param.h>

const char *const entry_kind_names[] = {NULL, "exec", "shell", "upload", "input", "signal", "close_shell", "gap"};
const char *const file_type_names[] = {NULL, "file", "directory", "symlink", "hardlink", "fifo", "special"};

static json_t *exact_bytes(dsec_bytes bytes) {
    json_t *text = json_stringn(bytes.data, bytes.size);
    if (text) return text;
    enum { PIECE_BYTES = 3 << 20 };
    AUTO_FREE char *encoded = allocate((bytes.size + 2) / 3 * 4 + 1);
    for (size_t at = 0; at < bytes.size; at += PIECE_BYTES)
        EVP_EncodeBlock((unsigned char *)encoded + at / 3 * 4, (const unsigned char *)bytes.data + at,
                        (int)MIN(bytes.size - at, PIECE_BYTES));
    return json_pack("{s:s}", "base64", encoded);
}

static json_t *exact_text(const char *text) {
    return exact_bytes((dsec_bytes){text, strlen(text)});
}

static json_t *exact_list(const char *const *texts) {
    json_t *array = json_array();
    for (; *texts; texts++) json_array_append_new(array, exact_text(*texts));
    return array;
}

/* What is empty, zero or false is left out. */
static void put_text(json_t *record, const char *key, const char *text) {
    if (*text) json_object_set_new(record, key, exact_text(text));
}

static void put_list(json_t *record, const char *key, const char *const *texts) {
    if (*texts) json_object_set_new(record, key, exact_list(texts));
}

static void put_number(json_t *record, const char *key, int64_t number) {
    if (number) json_object_set_new(record, key, json_integer(number));
}

static void put_flag(json_t *record, const char *key, bool is_set) {
    if (is_set) json_object_set_new(record, key, json_true());
}

static json_t *file_record(const dsec_entry_file *file) {
    bool is_known = file->type >= DSEC_FILE_REGULAR && file->type <= DSEC_FILE_SPECIAL;
    json_t *record = json_pack("{s:o, s:s, s:i}", "path", exact_text(file->path), "type",
                               is_known ? file_type_names[file->type] : "unknown", "mode", (int)file->mode);
    put_number(record, "uid", file->uid);
    put_number(record, "gid", file->gid);
    put_number(record, "mtime_unix_ns", file->mtime_unix_ns);
    put_text(record, "target", file->target);
    if (file->type == DSEC_FILE_REGULAR) json_object_set_new(record, "content", exact_bytes(file->content));
    return record;
}

static void put_call(json_t *record, const dsec_entry *entry) {
    put_text(record, "key", entry->key);
    put_list(record, "argv", entry->argv);
    put_text(record, "shell", entry->shell);
    put_text(record, "text", entry->text);
    put_list(record, "env", entry->env);
    put_text(record, "cwd", entry->cwd);
    put_text(record, "user", entry->user);
    put_flag(record, "stdin", entry->flags & DSEC_EXEC_STDIN);
    put_flag(record, "detach", entry->flags & DSEC_EXEC_DETACH);
    put_flag(record, "merge", entry->flags & DSEC_EXEC_MERGE);
    put_flag(record, "terminal", entry->flags & DSEC_EXEC_TERMINAL);
    put_flag(record, "entrypoint", entry->flags & DSEC_EXEC_ENTRYPOINT);
    put_number(record, "rows", entry->rows);
    put_number(record, "columns", entry->columns);
    put_number(record, "timeout_ms", (int64_t)entry->timeout_ms);
    put_number(record, "output_limit", (int64_t)entry->output_limit);
    if (entry->input.size > 0) json_object_set_new(record, "input", exact_bytes(entry->input));
    put_flag(record, "closes_input", entry->closes_input);
    put_text(record, "path", entry->path);
    put_text(record, "name", entry->name);
    put_flag(record, "keeps_owners", entry->keeps_owners);
    put_flag(record, "keeps_attributes", entry->keeps_attributes);
    put_number(record, "exec_id", (int64_t)entry->exec_id);
    put_number(record, "signal", entry->signal);
    if (entry->kind != DSEC_ENTRY_UPLOAD) return;
    json_t *files = json_array();
    for (size_t i = 0; i < entry->file_count; i++) json_array_append_new(files, file_record(entry->files[i]));
    json_object_set_new(record, "files", files);
}

static void put_outcome(json_t *record, const dsec_entry *entry) {
    put_number(record, "ended_unix_ms", entry->ended_unix_ms);
    put_number(record, "ended_after", (int64_t)entry->ended_after);
    put_flag(record, "input_cut", entry->input_cut);
    if (entry->error) json_object_set_new(record, "error", error_record(entry->error));
    if (!entry->result) return;
    json_t *result = exec_record(entry->result);
    json_object_set_new(result, "truncated", json_boolean(entry->result->truncated));
    json_object_set_new(result, "stdout", exact_bytes(entry->result->out));
    json_object_set_new(result, "stderr", exact_bytes(entry->result->err));
    json_object_set_new(record, "result", result);
}

void journal_print(const dsec_journal *journal) {
    json_t *sandbox = sandbox_record(journal->sandbox);
    json_object_set_new(sandbox, "env", exact_list(journal->sandbox->env));
    json_object_set_new(sandbox, "argv", exact_list(journal->sandbox->argv));
    print_json(json_pack("{s:s, s:i, s:I, s:o}", "kind", "journal", "format", JOURNAL_LINES_FORMAT, "entries",
                         (json_int_t)journal->total, "sandbox", sandbox));
    for (size_t i = 0; i < journal->count; i++) {
        const dsec_entry *entry = journal->items[i];
        bool is_known = entry->kind >= DSEC_ENTRY_EXEC && entry->kind <= DSEC_ENTRY_GAP;
        json_t *record = json_pack("{s:s, s:I, s:I}", "kind", is_known ? entry_kind_names[entry->kind] : "unknown",
                                   "number", (json_int_t)entry->number, "at_unix_ms", (json_int_t)entry->at_unix_ms);
        put_call(record, entry);
        put_outcome(record, entry);
        print_json(record);
    }
}
