#include "base/text.h"
#include "cli/building.h"
#include "cli/common_flags.h"
#include "cli/output.h"
#include "cli/records.h"

#include <errno.h>
#include <string.h>

static int run_build(const struct invocation *call) {
    if (call->options.none && call->options.allow.count)
        return verb_misused(call, "give --no-network or --allow, not both");
    AUTO_RESULT dsec_image *image = NULL;
    int status = building_run(&image, call, call->operands.items[0], call->operands.items[1], !call->options.none);
    if (status == 0) print_new_image(image, call->options.json);
    return status;
}

static const struct flag flags[] = {
    {"no-network", 0, FLAG_SWITCH, OPTION(none), NULL, "Give its commands loopback only"},
    {0},
};

const struct verb image_build_verb = {
    .name = "image build",
    .operands = "CONTEXT NAME",
    .summary = "Make an image from a Dockerfile, and print its digest",
    .details =
        "CONTEXT is a directory, or - for a Dockerfile alone on stdin. Its commands can reach the internet, unless\n"
        "--allow or --no-network says otherwise. Steps are cached.\n"
        "\n  dsec image build --allow apt --allow pypi ./environment task/7",
    .operands_min = 2,
    .operands_max = 2,
    .flags = {build_flags, flags, rule_flags},
    .run = run_build,
};

static int run_tag(const struct invocation *call) {
    AUTO_RESULT dsec_image *image = NULL;
    dsec_error err;
    if (dsec_image_tag(&image, call->client, call->operands.items[0], call->operands.items[1], &err) < 0)
        return verb_failed(call, &err);
    print_new_image(image, call->options.json);
    return 0;
}

const struct verb image_tag_verb = {
    .name = "image tag",
    .operands = "IMAGE NAME",
    .summary = "Give an image another name, and print its digest",
    .operands_min = 2,
    .operands_max = 2,
    .run = run_tag,
};

static int run_prune(const struct invocation *call) {
    AUTO_RESULT dsec_images *images = NULL;
    dsec_error err;
    json_int_t count = 0;
    if (dsec_image_list(&images, call->client, &err) < 0) return verb_failed(call, &err);
    for (size_t i = 0; i < images->count; i++) {
        if (!text_starts_with(images->items[i]->name, DSEC_BUILD_CACHE_PREFIX)) continue;
        int code = dsec_image_remove(call->client, images->items[i]->name, &err);
        bool is_an_ancestors = code == -EPERM && strstr(err.message, "belongs to project");
        if (code < 0 && code != -ENOENT && !is_an_ancestors) return verb_failed(call, &err);
        count += code == 0;
    }
    if (call->options.json)
        print_json(json_pack("{s:I}", "removed", count));
    else
        printf("%" JSON_INTEGER_FORMAT "\n", count);
    return 0;
}

const struct verb image_prune_verb = {
    .name = "image prune",
    .operands = "",
    .summary = "Remove the project's cache of build steps, and print how many there were",
    .details = "A build that is running may fail. `dsec image gc` frees the space.",
    .run = run_prune,
};
