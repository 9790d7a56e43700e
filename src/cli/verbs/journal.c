/* log and replay. */
#include "base/error.h"
#include "cli/allocate.h"
#include "cli/journal_lines.h"
#include "cli/output.h"
#include "cli/records.h"
#include "cli/verb.h"

#include <inttypes.h>
#include <string.h>

enum { EXCERPT_BYTES = 200, STATUS_DIFFERS = 1 };

static int run_log(const struct invocation *call) {
    AUTO_RESULT dsec_journal *journal = NULL;
    dsec_error err;
    if (dsec_journal_read(&journal, call->client, call->operands.items[0], &err) < 0) return verb_failed(call, &err);
    journal_print(journal);
    if (journal->count < journal->total)
        say("%" PRIu64 " of its %" PRIu64 " entries were dropped for room", journal->total - journal->count,
            journal->total);
    return 0;
}

const struct verb log_verb = {
    .name = "log",
    .operands = "ID",
    .summary = "Print a sandbox's commands, file writes and results as JSON Lines",
    .details = "It works after the sandbox has ended too, and resumes nothing.\n"
               "\n  dsec log \"$id\" > rollout.jsonl",
    .operands_min = 1,
    .operands_max = 1,
    .run = run_log,
};

static void print_excerpt(const char *when, dsec_bytes kept, uint64_t total, uint64_t offset) {
    uint64_t kept_from = total - kept.size;
    if (offset >= total || offset < kept_from) {
        print_line("  %s: (%" PRIu64 " bytes in all)", when, total);
        return;
    }
    size_t at = offset - kept_from, from = at, to = at;
    while (from > 0 && at - from < EXCERPT_BYTES / 2 && kept.data[from - 1] != '\n') from--;
    while (to < kept.size && to - from < EXCERPT_BYTES && kept.data[to] != '\n') to++;
    print_line("  %s: %.*s", when, (int)(to - from), kept.data + from);
}

static void print_outcome(const char *when, const dsec_replay *replay, const dsec_exec *exec, const dsec_error *error) {
    if (error)
        print_line("  %s: %s: %s", when, error_name(error->code), error->message);
    else if (!exec)
        print_line("  %s: success", when);
    else if (exec->cause == DSEC_EXEC_NOT_ENDED)
        print_line("  %s: still running", when);
    else if (replay->difference == DSEC_DIFFERS_IN_STDOUT)
        print_excerpt(when, exec->out, exec->out_total, replay->offset);
    else if (replay->difference == DSEC_DIFFERS_IN_STDERR)
        print_excerpt(when, exec->err, exec->err_total, replay->offset);
    else
        print_line("  %s: %s, status %d", when, dsec_exec_cause_name(exec->cause), exec->exit_code);
}

static const char *const difference_names[] = {"none", "error", "ending", "stdout", "stderr"};

static void print_difference(const dsec_replay *replay, const dsec_entry *entry) {
    AUTO_FREE char *words = join(entry->argv, " ");
    AUTO_FREE char *place = allocate_text(", at byte %" PRIu64, replay->offset);
    print_line("entry %" PRIu64 " differs in its %s%s", entry->number, difference_names[replay->difference],
               replay->difference >= DSEC_DIFFERS_IN_STDOUT ? place : "");
    print_line("  %s: %.*s", entry_kind_names[entry->kind], EXCERPT_BYTES,
               *words         ? words
               : *entry->text ? entry->text
               : *entry->path ? entry->path
                              : entry->shell);
    print_outcome("recorded", replay, entry->result, entry->error);
    print_outcome("replayed", replay, replay->result, replay->error);
}

static json_t *replay_record(const dsec_replay *replay) {
    json_t *record =
        json_pack("{s:s, s:I, s:I, s:I, s:n}", "sandbox", replay->sandbox_id, "matched", (json_int_t)replay->matched,
                  "unchecked", (json_int_t)replay->unchecked, "gaps", (json_int_t)replay->gaps, "difference");
    if (!replay->difference) return record;
    json_t *difference = json_pack("{s:I, s:s, s:I}", "number", (json_int_t)replay->number, "in",
                                   difference_names[replay->difference], "offset", (json_int_t)replay->offset);
    if (replay->error) json_object_set_new(difference, "error", error_record(replay->error));
    if (replay->result) {
        json_t *result = exec_record(replay->result);
        record_add_output(result, replay->result);
        json_object_set_new(difference, "result", result);
    }
    json_object_set_new(record, "difference", difference);
    return record;
}

static int replay_journal(const struct invocation *call, const dsec_journal *journal) {
    const struct options *o = &call->options;
    dsec_replay_opts opts = {sizeof opts,
                             (o->keep ? DSEC_REPLAY_KEEP : 0) | (o->ignore_output ? DSEC_REPLAY_IGNORE_OUTPUT : 0),
                             o->image, o->into, o->until};
    AUTO_RESULT dsec_replay *replay = NULL;
    dsec_error err;
    if (dsec_journal_replay(&replay, call->client, journal, &opts, &err) < 0) return verb_failed(call, &err);
    if (o->json)
        print_json(replay_record(replay));
    else if (replay->difference)
        print_difference(replay, journal->items[replay->number - 1]);
    else
        print_line("no difference: %" PRIu64 " entries matched, and %" PRIu64 " could not be checked", replay->matched,
                   replay->unchecked);
    if (replay->gaps > 0) say("the journal has gaps, where calls without a key may be missing");
    if (o->keep && !o->json) say("the sandbox is %s", replay->sandbox_id);
    return replay->difference ? STATUS_DIFFERS : 0;
}

static int replay_file(const struct invocation *call, const char *path) {
    __attribute__((cleanup(parsed_journal_fini))) struct parsed_journal parsed = {0};
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "re");
    dsec_error err;
    int code = file ? journal_parse(&parsed, file, &err) : error_errno(&err, "open");
    if (file && file != stdin) fclose(file);
    if (code == 0) return replay_journal(call, &parsed.journal);
    error_prefix(&err, "%s", path);
    return verb_failed(call, &err);
}

static int run_replay(const struct invocation *call) {
    const char *path = call->options.from_file;
    if ((path != NULL) == (call->operands.count > 0)) return verb_misused(call, "give either an ID or --from-file");
    if (path) return replay_file(call, path);
    AUTO_RESULT dsec_journal *journal = NULL;
    dsec_error err;
    if (dsec_journal_read(&journal, call->client, call->operands.items[0], &err) < 0) return verb_failed(call, &err);
    return replay_journal(call, journal);
}

static const struct flag replay_flags[] = {
    {"from-file", 'f', FLAG_TEXT, OPTION(from_file), "FILE", "What `dsec log` printed, in place of an ID; - for stdin"},
    {"image", 0, FLAG_TEXT, OPTION(image), "IMAGE", "In place of the recorded one"},
    {"into", 0, FLAG_TEXT, OPTION(into), "ID", "Use this sandbox in place of a new one"},
    {"until", 0, FLAG_QUANTITY, OPTION(until), "N", "Stop after this entry", parse_count, INT64_MAX},
    {"ignore-output", 0, FLAG_SWITCH, OPTION(ignore_output), NULL, "Compare only how commands ended"},
    {"keep", 0, FLAG_SWITCH, OPTION(keep), NULL, "Leave the new sandbox running"},
    {0},
};

const struct verb replay_verb = {
    .name = "replay",
    .operands = "[ID]",
    .summary = "Run a journal in a new sandbox, and show where the results first differ",
    .details = "The status is 0 if none does, 1 if one does, and 125 for an error.\n"
               "\n  dsec replay \"$id\"\n  dsec replay --keep --until 12 -f rollout.jsonl",
    .operands_max = 1,
    .flags = {replay_flags},
    .relays_status = true,
    .explains_status = true,
    .run = run_replay,
};
