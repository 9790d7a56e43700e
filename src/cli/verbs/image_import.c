#include "cli/common_flags.h"
#include "cli/progress.h"
#include "cli/records.h"

#include <string.h>
#include <unistd.h>

static int run(const struct invocation *call) {
    const char *source = call->operands.items[0], *name = call->operands.items[1];
    bool is_stdin = strcmp(source, "-") == 0;
    if (is_stdin && isatty(STDIN_FILENO)) return verb_misused(call, "stdin is a terminal, not a tar archive");
    dsec_import_opts opts = DSEC_IMPORT_OPTS_INIT;
    opts.flags = call->options.as_layer ? DSEC_IMPORT_LAYER : 0;
    opts.env = call->options.env.items;
    opts.cwd = call->options.cwd;
    opts.user = call->options.user;
    opts.entrypoint = call->options.entrypoint.items;
    opts.cmd = call->options.cmd.items;
    opts.path = call->options.path;
    opts.platform = call->options.platform;
    opts.tag = call->options.tag;
    opts.on_progress = progress_show_step;
    AUTO_RESULT dsec_image *image = NULL;
    dsec_error err;
    int code = is_stdin ? dsec_image_import_fd(&image, call->client, name, STDIN_FILENO, &opts, &err)
                        : dsec_image_import(&image, call->client, name, source, &opts, &err);
    progress_clear();
    if (code < 0) return verb_failed(call, &err);
    print_new_image(image, call->options.json);
    return 0;
}

static const struct flag flags[] = {
    {"path", 0, FLAG_TEXT, OPTION(path), "DIR", "Put a root filesystem at this path inside the image"},
    {"layer", 0, FLAG_SWITCH, OPTION(as_layer), NULL, "It is one OCI layer, with whiteouts, as `dsec diff -o` writes"},
    {"platform", 0, FLAG_TEXT, OPTION(platform), "OS/ARCH", "Of an archive that has several (default: the node's)"},
    {"tag", 0, FLAG_TEXT, OPTION(tag), "TAG", "Which image of an archive that has several (default: NAME)"},
    {"entrypoint", 0, FLAG_LIST, OPTION(entrypoint), "WORD",
     "What goes before every command of run and create; repeats"},
    {"cmd", 0, FLAG_LIST, OPTION(cmd), "WORD", "The command to run when none is given; repeats"},
    {0},
};

const struct verb image_import_verb = {
    .name = "image import",
    .operands = "SOURCE NAME",
    .summary = "Make an image of a directory, an archive or a disk, and print its digest",
    .details =
        "SOURCE is a root filesystem, an OCI layout or what `docker save` writes: a directory, a tar archive (plain,\n"
        "gzip, bzip2, xz or zstd), or - for an archive on stdin. It may also be a raw or qcow2 disk for a full VM,\n"
        "whose holes are neither read nor sent. An image that has the name already is replaced.\n"
        "-e, -w, -u, --entrypoint and --cmd set defaults for the image's sandboxes.\n"
        "\n  docker save app | dsec image import - app\n  dsec image import --path /opt/tools ./tools tools/v2",
    .operands_min = 2,
    .operands_max = 2,
    .flags = {flags, process_flags, workdir_flags},
    .run = run,
};
