#include "base/error.h"
#include "base/text.h"
#include "cli/allocate.h"
#include "cli/journal_lines.h"

#include <limits.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

/* The first failure is kept, and what follows it gives empty values, so a line is checked once, at its end. */
struct parser {
    struct parsed_journal *out;
    dsec_error failure;
};

static void fail(struct parser *p, const char *key, const char *wanted) {
    if (!p->failure.code) error_describe(&p->failure, -EINVAL, "\"%s\" must be %s", key, wanted);
}

static void *block(struct parser *p, size_t size) {
    struct parsed_journal *out = p->out;
    if ((out->block_count & (out->block_count + 1)) == 0)
        out->blocks = reallocate(out->blocks, 2 * (out->block_count + 1) * sizeof *out->blocks);
    return out->blocks[out->block_count++] = allocate_zeroed(size);
}

static dsec_bytes bytes_of(struct parser *p, const json_t *value, const char *key) {
    if (!value) return (dsec_bytes){""};
    const json_t *encoded = json_object_get(value, "base64"), *string = encoded ? encoded : value;
    size_t size = json_string_length(string);
    char *data = block(p, size + 1);
    const char *text = json_string_value(string);
    int decoded = 0;
    if (text && encoded && size > 0)
        decoded = size % 4 || size > INT_MAX ? -1 : EVP_DecodeBlock((uint8_t *)data, (const uint8_t *)text, (int)size);
    if (!text || decoded < 0 || (encoded && (size_t)decoded != size / 4 * 3)) {
        fail(p, key, "a string, or an object with \"base64\"");
        return (dsec_bytes){""};
    }
    if (!encoded) return (dsec_bytes){memcpy(data, text, size), size};
    size = size == 0 ? 0 : (size_t)decoded - (text[size - 1] == '=') - (text[size - 2] == '=');
    data[size] = '\0';
    return (dsec_bytes){data, size};
}

static const char *text_of(struct parser *p, const json_t *value, const char *key) {
    dsec_bytes bytes = bytes_of(p, value, key);
    if (strlen(bytes.data) != bytes.size) fail(p, key, "without NUL");
    return bytes.data;
}

static dsec_bytes get_bytes(struct parser *p, const json_t *record, const char *key) {
    return bytes_of(p, json_object_get(record, key), key);
}

static const char *get_text(struct parser *p, const json_t *record, const char *key) {
    return text_of(p, json_object_get(record, key), key);
}

static const json_t *get_array(struct parser *p, const json_t *record, const char *key) {
    const json_t *array = json_object_get(record, key);
    if (array && !json_is_array(array)) fail(p, key, "an array");
    return array;
}

static const char *const *get_list(struct parser *p, const json_t *record, const char *key) {
    const json_t *array = get_array(p, record, key);
    const char **list = block(p, (json_array_size(array) + 1) * sizeof *list);
    for (size_t i = 0; i < json_array_size(array); i++) list[i] = text_of(p, json_array_get(array, i), key);
    return list;
}

static int64_t get_integer(struct parser *p, const json_t *record, const char *key) {
    const json_t *value = json_object_get(record, key);
    if (value && !json_is_integer(value)) fail(p, key, "a whole number");
    return json_integer_value(value);
}

static uint64_t get_number(struct parser *p, const json_t *record, const char *key) {
    int64_t number = get_integer(p, record, key);
    if (number < 0) fail(p, key, "at least 0");
    return number < 0 ? 0 : (uint64_t)number;
}

static uint32_t get_small(struct parser *p, const json_t *record, const char *key) {
    uint64_t number = get_number(p, record, key);
    if (number > UINT32_MAX) fail(p, key, "under 4294967296");
    return (uint32_t)number;
}

static uint32_t get_flag(struct parser *p, const json_t *record, const char *key, uint32_t bit) {
    const json_t *value = json_object_get(record, key);
    if (value && !json_is_boolean(value)) fail(p, key, "true or false");
    return json_is_true(value) ? bit : 0;
}

static int get_choice(struct parser *p, const json_t *record, const char *key, const char *const *names, size_t count) {
    const char *text = get_text(p, record, key);
    for (size_t i = 0; i < count; i++)
        if (names[i] && strcmp(names[i], text) == 0) return (int)i;
    fail(p, key, "a name that this version knows");
    return 0;
}

static void parse_files(struct parser *p, dsec_entry *entry, const json_t *array) {
    entry->file_count = json_array_size(array);
    const dsec_entry_file **list = block(p, (entry->file_count + 1) * sizeof(dsec_entry_file *));
    dsec_entry_file *files = block(p, (entry->file_count + 1) * sizeof *files);
    for (size_t i = 0; i < entry->file_count; i++) {
        const json_t *record = json_array_get(array, i);
        files[i] =
            (dsec_entry_file){get_text(p, record, "path"),
                              (dsec_file_type)get_choice(p, record, "type", file_type_names, COUNT_OF(file_type_names)),
                              get_small(p, record, "mode"),
                              get_small(p, record, "uid"),
                              get_small(p, record, "gid"),
                              get_integer(p, record, "mtime_unix_ns"),
                              get_text(p, record, "target"),
                              get_bytes(p, record, "content")};
        list[i] = &files[i];
    }
    entry->files = list;
}

static const dsec_exec *parse_result(struct parser *p, const json_t *record) {
    const char *causes[DSEC_EXEC_DISK_FULL + 1], *blames[DSEC_BLAME_CALLER + 1];
    for (size_t i = 0; i < COUNT_OF(causes); i++) causes[i] = dsec_exec_cause_name((dsec_exec_cause)i);
    for (size_t i = 0; i < COUNT_OF(blames); i++) blames[i] = dsec_blame_name((dsec_blame)i);
    dsec_exec *exec = block(p, sizeof *exec);
    *exec = (dsec_exec){.id = get_number(p, record, "exec_id"),
                        .cause = (dsec_exec_cause)get_choice(p, record, "cause", causes, COUNT_OF(causes)),
                        .blame = (dsec_blame)get_choice(p, record, "blame", blames, COUNT_OF(blames)),
                        .exit_code = (int)get_small(p, record, "exit_code"),
                        .signal = (int)get_small(p, record, "signal"),
                        .detail = get_text(p, record, "detail"),
                        .wall_ns = get_number(p, record, "wall_ns"),
                        .out = get_bytes(p, record, "stdout"),
                        .err = get_bytes(p, record, "stderr"),
                        .out_total = get_number(p, record, "stdout_bytes"),
                        .err_total = get_number(p, record, "stderr_bytes")};
    if (exec->out_total < exec->out.size) fail(p, "stdout_bytes", "at least the size of \"stdout\"");
    if (exec->err_total < exec->err.size) fail(p, "stderr_bytes", "at least the size of \"stderr\"");
    return exec;
}

static void parse_outcome(struct parser *p, dsec_entry *entry, const json_t *record) {
    entry->ended_unix_ms = (int64_t)get_number(p, record, "ended_unix_ms");
    entry->ended_after = get_number(p, record, "ended_after");
    entry->input_cut = get_flag(p, record, "input_cut", true);
    const json_t *result = json_object_get(record, "result"), *failure = json_object_get(record, "error");
    if (result && entry->kind != DSEC_ENTRY_EXEC && entry->kind != DSEC_ENTRY_SHELL) fail(p, "result", "a command's");
    if (result) entry->result = parse_result(p, result);
    if (!failure) return;
    dsec_error *error = block(p, sizeof *error);
    error_describe(error, error_from_name(get_text(p, failure, "name")), "%s", get_text(p, failure, "message"));
    entry->error = error;
}

static const dsec_entry *parse_entry(struct parser *p, const json_t *record) {
    dsec_entry *entry = block(p, sizeof *entry);
    *entry = (dsec_entry){
        .number = get_number(p, record, "number"),
        .kind = (dsec_entry_kind)get_choice(p, record, "kind", entry_kind_names, COUNT_OF(entry_kind_names)),
        .at_unix_ms = (int64_t)get_number(p, record, "at_unix_ms"),
        .key = get_text(p, record, "key"),
        .argv = get_list(p, record, "argv"),
        .env = get_list(p, record, "env"),
        .shell = get_text(p, record, "shell"),
        .text = get_text(p, record, "text"),
        .cwd = get_text(p, record, "cwd"),
        .user = get_text(p, record, "user"),
        .flags = get_flag(p, record, "stdin", DSEC_EXEC_STDIN) | get_flag(p, record, "detach", DSEC_EXEC_DETACH) |
                 get_flag(p, record, "merge", DSEC_EXEC_MERGE) | get_flag(p, record, "terminal", DSEC_EXEC_TERMINAL) |
                 get_flag(p, record, "entrypoint", DSEC_EXEC_ENTRYPOINT),
        .rows = get_small(p, record, "rows"),
        .columns = get_small(p, record, "columns"),
        .timeout_ms = get_number(p, record, "timeout_ms"),
        .output_limit = get_number(p, record, "output_limit"),
        .input = get_bytes(p, record, "input"),
        .closes_input = get_flag(p, record, "closes_input", true),
        .path = get_text(p, record, "path"),
        .name = get_text(p, record, "name"),
        .keeps_owners = get_flag(p, record, "keeps_owners", true),
        .keeps_attributes = get_flag(p, record, "keeps_attributes", true),
        .exec_id = get_number(p, record, "exec_id"),
        .signal = (int)get_small(p, record, "signal")};
    parse_files(p, entry, get_array(p, record, "files"));
    parse_outcome(p, entry, record);
    return entry;
}

static void parse_header(struct parser *p, const json_t *header) {
    static const char *const firmwares[] = {"", "bios", "uefi"};
    const json_t *record = json_object_get(header, "sandbox");
    if (strcmp(get_text(p, header, "kind"), "journal") != 0) fail(p, "kind", "\"journal\", as `dsec log` writes first");
    if (get_number(p, header, "format") != JOURNAL_LINES_FORMAT) fail(p, "format", "1 for this version");
    if (!json_is_object(record)) fail(p, "sandbox", "an object");
    dsec_sandbox *sandbox = block(p, sizeof *sandbox);
    *sandbox = (dsec_sandbox){
        .id = get_text(p, record, "id"),
        .image = get_text(p, record, "image"),
        .backend = get_text(p, record, "backend"),
        .layers = get_list(p, record, "layers"),
        .memory_bytes = get_number(p, record, "memory_bytes"),
        .millicpus = get_small(p, record, "millicpus"),
        .max_processes = get_small(p, record, "max_processes"),
        .ttl_ms = get_number(p, record, "ttl_ms"),
        .env = get_list(p, record, "env"),
        .cwd = get_text(p, record, "cwd"),
        .user = get_text(p, record, "user"),
        .argv = get_list(p, record, "argv"),
        .constraints = get_list(p, record, "constraints"),
        .devices = get_list(p, record, "devices"),
        .disk_bytes = get_number(p, record, "disk_bytes"),
        .data_disk_bytes = get_number(p, record, "data_disk_bytes"),
        .firmware = (dsec_firmware)get_choice(p, record, "firmware", firmwares, COUNT_OF(firmwares)),
        .qos = strcmp(get_text(p, record, "qos"), "latency") == 0 ? DSEC_QOS_LATENCY : DSEC_QOS_BEST_EFFORT,
        .allow = get_list(p, record, "allow"),
        .deny = get_list(p, record, "deny"),
        .protected_paths = get_list(p, record, "protected_paths"),
        .max_inodes = get_number(p, record, "max_inodes"),
        .max_stored_output_bytes = get_number(p, record, "max_stored_output_bytes"),
        .max_open_files = get_small(p, record, "max_open_files"),
        .max_terminals = get_small(p, record, "max_terminals"),
        .create_flags = get_flag(p, record, "start", DSEC_CREATE_START) |
                        get_flag(p, record, "no_entrypoint", DSEC_CREATE_NO_ENTRYPOINT) |
                        get_flag(p, record, "sys_admin", DSEC_CREATE_SYS_ADMIN) |
                        get_flag(p, record, "sys_ptrace", DSEC_CREATE_SYS_PTRACE)};
    p->out->journal = (dsec_journal){sandbox, get_number(p, header, "entries")};
}

static void parse_line(struct parser *p, const char *line, size_t size) {
    dsec_journal *journal = &p->out->journal;
    json_error_t problem;
    json_t *record = json_loadb(line, size, JSON_ALLOW_NUL, &problem);
    if (!record) {
        error_describe(&p->failure, -EINVAL, "%s", problem.text);
    } else if (!journal->sandbox) {
        parse_header(p, record);
    } else {
        const dsec_entry **items = (const dsec_entry **)journal->items;
        if ((journal->count & (journal->count + 1)) == 0)
            items = reallocate(items, 2 * (journal->count + 1) * sizeof(dsec_entry *));
        items[journal->count++] = parse_entry(p, record);
        journal->items = items;
    }
    json_decref(record);
}

int journal_parse(struct parsed_journal *out, FILE *file, dsec_error *err) {
    struct parser p = {out};
    AUTO_FREE char *line = NULL;
    size_t room = 0, number = 0;
    for (ssize_t size; (size = getline(&line, &room, file)) >= 0;) {
        size_t skipped = number++ == 0 ? text_mark_length(line, (size_t)size) : 0;
        skipped += strspn(line + skipped, " \t\r\n");
        if (skipped < (size_t)size) parse_line(&p, line + skipped, (size_t)size - skipped);
        if (p.failure.code) return error_set(err, -EINVAL, "line %zu: %s", number, p.failure.message);
    }
    if (!feof(file)) return error_errno(err, "read");
    return out->journal.sandbox ? 0 : error_set(err, -EINVAL, "it is empty");
}

void parsed_journal_fini(struct parsed_journal *parsed) {
    for (size_t i = 0; i < parsed->block_count; i++) free(parsed->blocks[i]);
    free(parsed->blocks);
    free((void *)parsed->journal.items);
}
