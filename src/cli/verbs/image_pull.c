#include "base/error.h"
#include "base/fd.h"
#include "cli/allocate.h"
#include "cli/output.h"
#include "cli/pulls.h"
#include "cli/records.h"
#include "cli/verb.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

enum { DEFAULT_JOBS = 8, JOBS_MAX = 256, LIST_MAX_MIB = 64, LIST_MAX = LIST_MAX_MIB << 20 };

struct results {
    json_t *images, *failures; /* NULL unless they are wanted */
};

static void show_failure(const struct results *r, const struct pull_entry *entry, const dsec_error *failure) {
    AUTO_FREE char *place = entry->line ? allocate_text("line %zu: ", entry->line) : NULL;
    bool is_named = strstr(failure->message, entry->reference);
    say("%s%.300s%s%s", place ? place : "", is_named ? "" : entry->reference, is_named ? "" : ": ", failure->message);
    if (!r->failures) return;
    json_array_append_new(r->failures,
                          json_pack("{s:I, s:o, s:o, s:s, s:o}", "line", (json_int_t)entry->line, "reference",
                                    json_of_text(entry->reference), "name", json_of_text(entry->name), "error",
                                    error_name(failure->code), "message", json_of_text(failure->message)));
}

static void show_outcome(void *results, const struct pull_entry *entry, const dsec_image *image,
                         const dsec_error *failure) {
    const struct results *r = results;
    if (failure)
        show_failure(r, entry, failure);
    else if (r->images)
        json_array_append_new(r->images, image_record(image));
    else
        print_line("%s%s%s", image->digest, entry->line ? " " : "", entry->line ? image->name : "");
    fflush(stdout);
}

static int pull_all(struct pulls *pulls, const struct invocation *call) {
    pulls->platform = call->options.platform;
    pulls->on_outcome = show_outcome;
    dsec_error err;
    if (pulls_run(pulls, call->client, &err) < 0) return verb_failed(call, &err);
    return pulls->succeeded == pulls->list->count ? 0 : STATUS_FAILED;
}

static int pull_operands(const struct invocation *call) {
    const struct options *o = &call->options;
    if (o->jobs || o->refresh) return verb_misused(call, "--jobs and --refresh need --from-file");
    if (o->name && call->operands.count > 1) return verb_misused(call, "--name takes only one REFERENCE");
    AUTO_FREE struct pull_entry *entries = allocate(call->operands.count * sizeof *entries);
    for (size_t i = 0; i < call->operands.count; i++)
        entries[i] = (struct pull_entry){call->operands.items[i], o->name ? o->name : call->operands.items[i]};
    json_auto_t *images = o->json ? json_array() : NULL;
    struct pulls pulls = {
        .list = &(struct pull_list){entries, call->operands.count}, .jobs = 1, .context = &(struct results){images}};
    int status = pull_all(&pulls, call);
    if (images && pulls.succeeded > 0) print_json(json_incref(images));
    return status;
}

/* `text` has room for LIST_MAX bytes and one more. */
static int read_list(char *text, const char *path, dsec_error *err) {
    bool is_stdin = strcmp(path, "-") == 0;
    const char *name = is_stdin ? "stdin" : path;
    AUTO_FD int fd = is_stdin ? -1 : open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    if (!is_stdin && fd < 0) return error_errno(err, "open %s", name);
    ssize_t size = fd_read_all(is_stdin ? STDIN_FILENO : fd, text, LIST_MAX + 1);
    if (size < 0) return error_errno(err, "read %s", name);
    if (size > LIST_MAX) return error_set(err, -E2BIG, "%s is longer than %d MiB", name, LIST_MAX_MIB);
    if (memchr(text, '\0', (size_t)size))
        return error_set(err, -EINVAL, "%s holds NUL bytes, as UTF-16 does; save it as UTF-8", name);
    text[size] = '\0';
    return 0;
}

static int pull_listed(const struct invocation *call) {
    const struct options *o = &call->options;
    if (o->name) return verb_misused(call, "with --from-file, names go in the file");
    AUTO_FREE char *text = allocate(LIST_MAX + 1);
    dsec_error err;
    if (read_list(text, o->from_file, &err) < 0) return verb_failed(call, &err);
    struct pull_list list;
    pull_list_parse(&list, text);
    /* More likely the output of a command that failed than a wish to do nothing. */
    if (list.count == 0) return verb_failed(call, &(dsec_error){-EINVAL, "the list names no image"});
    json_auto_t *images = o->json ? json_array() : NULL, *failures = o->json ? json_array() : NULL;
    struct pulls pulls = {.list = &list,
                          .jobs = o->jobs ? o->jobs : DEFAULT_JOBS,
                          .flags = o->refresh ? 0 : DSEC_PULL_IF_MISSING,
                          .shows_count = true,
                          .context = &(struct results){images, failures}};
    int status = pull_all(&pulls, call);
    size_t untried = list.count - pulls.succeeded - pulls.failed;
    AUTO_FREE char *rest = untried ? allocate_text(", and %zu were not tried", untried) : NULL;
    if (o->json)
        print_json(json_pack("{s:O, s:O, s:I}", "images", images, "failed", failures, "untried", (json_int_t)untried));
    else
        say("%zu of %zu images are in the store; %zu failed%s", pulls.succeeded, list.count, pulls.failed,
            rest ? rest : "");
    pull_list_fini(&list);
    return status;
}

static int run(const struct invocation *call) {
    if (!call->options.from_file == !call->operands.count)
        return verb_misused(call, "give either references or --from-file");
    return call->options.from_file ? pull_listed(call) : pull_operands(call);
}

static const struct flag flags[] = {
    {"platform", 0, FLAG_TEXT, OPTION(platform), "OS/ARCH", "Of an image that has several (default: the node's)"},
    {"name", 0, FLAG_TEXT, OPTION(name), "NAME", "What to call it (default: the reference, as written)"},
    {"from-file", 0, FLAG_TEXT, OPTION(from_file), "FILE", "Pull each line of REFERENCE [NAME]; - for stdin"},
    {"jobs", 0, FLAG_QUANTITY, OPTION(jobs), "N", "How many lines to pull at once (default 8)", parse_count, JOBS_MAX},
    {"refresh", 0, FLAG_SWITCH, OPTION(refresh), NULL, "Also pull the lines whose names the store has"},
    {0},
};

const struct verb image_pull_verb = {
    .name = "image pull",
    .operands = "[REFERENCE...]",
    .summary = "Import images from a registry, and print their digests",
    .details = "Your Docker credentials are used. One failure does not stop the rest, and a repeat resumes.\n"
               "\n  dsec image pull --name python python:3.12-slim\n  dsec image pull --from-file images.txt",
    .operands_max = ANY_NUMBER,
    .flags = {flags},
    .run = run,
};
