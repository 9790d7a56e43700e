#include "cli/allocate.h"
#include "cli/arguments.h"
#include "cli/common_flags.h"
#include "cli/output.h"

#include <inttypes.h>
#include <string.h>

static void report(const struct invocation *call, const dsec_copy *copy) {
    uint64_t named = 0;
    for (; copy->skipped[named]; named++) say("skipped %s: sockets and devices are not copied", copy->skipped[named]);
    if (copy->skipped_count > named) say("skipped %" PRIu64 " more sockets and devices", copy->skipped_count - named);
    if (call->options.json)
        print_json(json_pack("{s:I, s:I, s:I, s:o}", "entries", (json_int_t)copy->entries, "bytes",
                             (json_int_t)copy->bytes, "skipped_count", (json_int_t)copy->skipped_count, "skipped",
                             json_of_list(copy->skipped)));
}

static int run(const struct invocation *call) {
    const struct options *o = &call->options;
    const char *source = call->operands.items[0], *destination = call->operands.items[1];
    if (strcmp(source, "-") == 0 || strcmp(destination, "-") == 0)
        return verb_misused(call, "a tar stream (-) is not supported by this version; run tar with `dsec exec -i`");
    const char *inward = operand_remote_path(destination), *outward = operand_remote_path(source),
               *path = inward ? inward : outward;
    if (!path || (inward && outward))
        return verb_misused(
            call, "exactly one of SOURCE and DESTINATION must be ID:PATH; write ./ before a local name with a colon");
    if (!*path) return verb_misused(call, "ID: needs a path after it; ID:. is the working directory");
    if (o->user && (outward || o->archive))
        return verb_misused(call, "--user is for copying into a sandbox, without --archive");
    if (o->key && outward) return verb_misused(call, "--key is for copying into a sandbox");

    const char *remote = inward ? destination : source;
    AUTO_FREE char *id = allocate_text("%.*s", (int)(path - remote - 1), remote);
    dsec_copy_opts opts = DSEC_COPY_OPTS_INIT;
    opts.flags = (o->follow ? DSEC_COPY_FOLLOW : 0) | (o->archive || (inward && !o->user) ? DSEC_COPY_OWNERS : 0);
    opts.user = o->user;
    opts.key = o->key;
    AUTO_RESULT dsec_copy *copy = NULL;
    dsec_error err;
    int code = inward ? dsec_upload(&copy, call->client, id, source, path, &opts, &err)
                      : dsec_download(&copy, call->client, id, path, destination, &opts, &err);
    if (code < 0) return verb_failed(call, &err);
    report(call, copy);
    return 0;
}

static const struct flag flags[] = {
    {"follow-link", 'L', FLAG_SWITCH, OPTION(follow), NULL, "If SOURCE is a symlink, copy what it points to"},
    {"archive", 'a', FLAG_SWITCH, OPTION(archive), NULL, "Keep owners on the way out too, if you are root"},
    {"user", 'u', FLAG_TEXT, OPTION(user), "USER[:GROUP]", "On the way in, give everything to this user"},
    {0},
};

const struct verb cp_verb = {
    .name = "cp",
    .operands = "SOURCE DESTINATION",
    .summary = "Copy a file or a directory tree into or out of a sandbox",
    .details =
        "One of the two is ID:PATH. If DESTINATION is a directory, SOURCE goes inside it; SOURCE/. copies only the\n"
        "contents. Modes, times and links are kept. Owners are kept on the way in; on the way out files are yours.\n"
        "\n  dsec cp ./repo \"$id\":/src\n  dsec cp \"$id\":/src/report.xml .",
    .operands_min = 2,
    .operands_max = 2,
    .flags = {flags, key_flags},
    .run = run,
};
