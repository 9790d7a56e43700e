#include "cli/common_flags.h"
#include "cli/output.h"
#include "cli/records.h"

#include <string.h>
#include <unistd.h>

static int run(const struct invocation *call) {
    const char *source = call->operands.items[0], *name = call->operands.items[1];
    bool is_stdin = strcmp(source, "-") == 0;
    if (is_stdin && isatty(STDIN_FILENO)) return verb_misused(call, "stdin is a terminal, not a tar archive");
    dsec_import_opts opts = DSEC_IMPORT_OPTS_INIT;
    opts.env = call->options.env.items;
    opts.cwd = call->options.cwd;
    opts.user = call->options.user;
    SCOPED_RESULT dsec_image *image = NULL;
    dsec_error err;
    int code = is_stdin ? dsec_image_import_fd(&image, call->client, name, STDIN_FILENO, &opts, &err)
                        : dsec_image_import(&image, call->client, name, source, &opts, &err);
    if (code < 0) return verb_failed(call, &err);
    if (call->options.json)
        print_json(image_record(image));
    else
        puts(image->digest);
    return 0;
}

const struct verb image_import_verb = {
    .name = "image import",
    .operands = "SOURCE NAME",
    .summary = "Make an image of a root filesystem, and print its digest",
    .details = "SOURCE is a directory, a tar archive (plain, gzip, bzip2, xz or zstd), or - for an archive on stdin. "
               "An image that\n"
               "has the name already is replaced. -e, -w and -u set defaults for the image's sandboxes.\n"
               "\n  docker export CONTAINER | dsec image import -w /src - app",
    .operands_min = 2,
    .operands_max = 2,
    .flags = {process_flags},
    .run = run,
};
