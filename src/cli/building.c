#include "cli/building.h"

#include "base/memory.h"
#include "cli/arguments.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const struct flag build_flags[] = {
    {"file", 'f', FLAG_TEXT, OPTION(from_file), "FILE", "The Dockerfile, or - for stdin (default: the context's)"},
    {"target", 0, FLAG_TEXT, OPTION(target), "STAGE", "The stage to build (default: the last)"},
    {"build-arg", 0, FLAG_LIST, OPTION(env), "NAME[=VALUE]", "A value for ARG; repeats"},
    {"label", 0, FLAG_LABEL, OPTION(labels), "KEY=VALUE", "A label for the image; repeats"},
    {"no-cache", 0, FLAG_SWITCH, OPTION(no_cache), NULL, "Run every step afresh"},
    {"pull", 0, FLAG_SWITCH, OPTION(refresh), NULL, "Ask the registry for each image that it names"},
    {"memory", 'm', FLAG_QUANTITY, OPTION(memory_bytes), "SIZE", "Of each step (default 8G)", parse_size, UINT64_MAX},
    {"quiet", 'q', FLAG_SWITCH, OPTION(quiet), NULL, "Do not show the steps and their output"},
    {0},
};

static void show(void *context, const void *data, size_t size) {
    (void)context;
    fwrite(data, 1, size, stderr);
}

int building_run(dsec_image **out, const struct invocation *call, const char *context, const char *name,
                 bool has_network) {
    static const char *const open_network[] = {"internet", NULL};
    const struct options *o = &call->options;
    bool has_context = strcmp(context, "-") != 0;
    AUTO_FREE const char **arguments = arguments_with_values(o->env);
    dsec_build_opts opts = DSEC_BUILD_OPTS_INIT;
    opts.flags = (o->no_cache ? DSEC_BUILD_NO_CACHE : 0) | (o->refresh ? DSEC_BUILD_PULL : 0);
    opts.dockerfile = !has_context || (o->from_file && strcmp(o->from_file, "-") == 0) ? "/dev/stdin" : o->from_file;
    opts.target = o->target;
    opts.arguments = arguments;
    opts.labels = o->labels.items;
    opts.allow = o->allow.items ? o->allow.items : has_network ? open_network : NULL;
    opts.deny = o->deny.items;
    opts.memory_bytes = o->memory_bytes;
    opts.on_output = o->quiet ? NULL : show;
    dsec_error err;
    return dsec_image_build(out, call->client, name, has_context ? context : NULL, &opts, &err) < 0
               ? verb_failed(call, &err)
               : 0;
}
