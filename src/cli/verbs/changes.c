/* commit and diff. */
#include "base/fd.h"
#include "base/memory.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/records.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *reason_name(dsec_omission_reason reason) {
    static const char *const names[] = {"unknown",     "excluded", "history", "temporary",
                                        "credentials", "platform", "unfit"};
    return names[(size_t)reason < COUNT_OF(names) ? reason : 0];
}

static json_t *with_left_out(json_t *record, const dsec_left_out *left_out) {
    json_t *items = json_array();
    for (size_t i = 0; i < left_out->count; i++)
        json_array_append_new(items, json_pack("{s:o, s:s}", "path", json_of_text(left_out->items[i]->path), "reason",
                                               reason_name(left_out->items[i]->reason)));
    json_object_set_new(record, "left_out", items);
    json_object_set_new(record, "left_out_count", json_integer((json_int_t)left_out->total));
    return record;
}

static void say_left_out(const dsec_left_out *left_out) {
    for (size_t i = 0; i < left_out->count; i++)
        say("left out (%s): %s", reason_name(left_out->items[i]->reason), left_out->items[i]->path);
    if (left_out->total > left_out->count) say("left out %" PRIu64 " more", left_out->total - left_out->count);
}

static int run_commit(const struct invocation *call) {
    dsec_commit_opts opts = DSEC_COMMIT_OPTS_INIT;
    opts.flags = call->options.keep_leftovers ? DSEC_COMMIT_KEEP_LEFTOVERS : 0;
    opts.exclude = call->options.exclude.items;
    opts.on_progress = progress_show_step;
    AUTO_RESULT dsec_commit *commit = NULL;
    dsec_error err;
    int code =
        dsec_sandbox_commit(&commit, call->client, call->operands.items[0], call->operands.items[1], &opts, &err);
    progress_clear();
    if (code < 0) return verb_failed(call, &err);
    if (call->options.json) {
        print_json(with_left_out(image_record(commit->image), commit->left_out));
    } else {
        say_left_out(commit->left_out);
        print_line("%s", commit->image->digest);
    }
    return 0;
}

static const char *type_name(uint32_t mode) {
    switch (mode & S_IFMT) {
    case S_IFREG:
        return "file";
    case S_IFDIR:
        return "directory";
    case S_IFLNK:
        return "symlink";
    case S_IFIFO:
        return "fifo";
    case S_IFSOCK:
        return "socket";
    default:
        return "device";
    }
}

static const char *kind_name(dsec_change_kind kind) {
    return kind == DSEC_CHANGE_ADDED ? "added" : kind == DSEC_CHANGE_DELETED ? "deleted" : "changed";
}

static json_t *change_record(const dsec_change *change) {
    return json_pack("{s:s, s:o, s:s, s:i, s:I}", "kind", kind_name(change->kind), "path", json_of_text(change->path),
                     "type", type_name(change->mode), "mode", (int)(change->mode & ALLPERMS), "size_bytes",
                     (json_int_t)change->size_bytes);
}

static int list(const struct invocation *call, const dsec_diff_opts *opts) {
    AUTO_RESULT dsec_diff *diff = NULL;
    dsec_error err;
    if (dsec_sandbox_diff(&diff, call->client, call->operands.items[0], opts, &err) < 0) return verb_failed(call, &err);
    if (call->options.json) {
        json_t *changes = json_array();
        for (size_t i = 0; i < diff->count; i++) json_array_append_new(changes, change_record(diff->items[i]));
        print_json(with_left_out(json_pack("{s:o}", "changes", changes), diff->left_out));
        return 0;
    }
    say_left_out(diff->left_out);
    for (size_t i = 0; i < diff->count; i++)
        print_line("%c %s", *kind_name(diff->items[i]->kind) - 'a' + 'A', diff->items[i]->path);
    return 0;
}

static int write_part(void *fd, const void *data, size_t size) {
    return fd_write_all(*(int *)fd, data, size) < 0 ? -errno : 0;
}

static int export_to(int fd, const struct invocation *call, const dsec_diff_opts *opts) {
    AUTO_RESULT dsec_diff *diff = NULL;
    dsec_error err;
    if (isatty(fd)) return verb_misused(call, "the output is a terminal, and a tar archive is not text");
    if (dsec_sandbox_export(&diff, call->client, call->operands.items[0], write_part, &fd, opts, &err) < 0)
        return verb_failed(call, &err);
    if (call->options.json)
        print_json(with_left_out(json_pack("{s:o}", "path", json_of_text(call->options.output)), diff->left_out));
    else
        say_left_out(diff->left_out);
    return 0;
}

/* An archive that is cut short between two entries would pass for a whole one, so none is left behind. */
static int export_to_file(const char *path, const struct invocation *call, const dsec_diff_opts *opts) {
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOCTTY | O_CLOEXEC, 0666);
    int status = fd < 0 ? 0 : export_to(fd, call, opts);
    if (fd < 0 || (close(fd) < 0 && status == 0)) {
        say("write %s: %s", path, strerror(errno));
        status = STATUS_FAILED;
    }
    struct stat st;
    if (fd >= 0 && status != 0 && lstat(path, &st) == 0 && S_ISREG(st.st_mode)) unlink(path);
    return status;
}

static int run_diff(const struct invocation *call) {
    const char *output = call->options.output;
    dsec_diff_opts opts = DSEC_DIFF_OPTS_INIT;
    opts.flags = call->options.no_leftovers ? DSEC_DIFF_WITHOUT_LEFTOVERS : 0;
    opts.exclude = call->options.exclude.items;
    if (!output) return list(call, &opts);
    if (strcmp(output, "-") != 0) return export_to_file(output, call, &opts);
    return call->options.json ? verb_misused(call, "--json and the archive cannot both go to stdout")
                              : export_to(STDOUT_FILENO, call, &opts);
}

static const struct flag exclude_flags[] = {
    {"exclude", 'x', FLAG_LIST, OPTION(exclude), "PATH",
     "Leave out this path, or this name anywhere; takes wildcards; repeats"},
    {0},
};

static const struct flag commit_flags[] = {
    {"keep-leftovers", 0, FLAG_SWITCH, OPTION(keep_leftovers), NULL,
     "Keep shell history, temporary files and credentials"},
    {0},
};

const struct verb commit_verb = {
    .name = "commit",
    .operands = "ID NAME",
    .summary = "Make an image of a sandbox's images and its changes, and print its digest",
    .details = "The changes become one more layer. What is left out is listed on stderr. The sandbox goes on, and an\n"
               "image that has the name is replaced.\n"
               "\n  dsec commit --exclude /root/.cache --exclude '*.log' \"$id\" task/7",
    .operands_min = 2,
    .operands_max = 2,
    .flags = {exclude_flags, commit_flags},
    .run = run_commit,
};

static const struct flag diff_flags[] = {
    {"no-leftovers", 0, FLAG_SWITCH, OPTION(no_leftovers), NULL, "Leave out what a commit would"},
    {"output", 'o', FLAG_TEXT, OPTION(output), "FILE", "Export them as an OCI layer's tar archive; - for stdout"},
    {0},
};

const struct verb diff_verb = {
    .name = "diff",
    .operands = "ID",
    .summary = "List or export the files that a sandbox has added, changed or deleted",
    .details = "Each line has A, C or D, and a path.\n"
               "\n  dsec diff -o patch.tar \"$id\"\n  dsec image import --layer patch.tar patch",
    .operands_min = 1,
    .operands_max = 1,
    .flags = {exclude_flags, diff_flags},
    .run = run_diff,
};
