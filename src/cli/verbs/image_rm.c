#include "cli/output.h"
#include "cli/verb.h"

static int run(const struct invocation *call) {
    int status = 0;
    json_auto_t *removed = json_array();
    for (const char **name = call->operands.items; *name; name++) {
        dsec_error err;
        if (dsec_image_remove(call->client, *name, &err) < 0)
            status = verb_failed(call, &err);
        else if (call->options.json)
            json_array_append_new(removed, json_of_text(*name));
        else
            puts(*name);
    }
    if (call->options.json) print_json(json_incref(removed));
    return status;
}

const struct verb image_rm_verb = {
    .name = "image rm",
    .operands = "NAME...",
    .summary = "Remove images, and print their names",
    .details = "Sandboxes that are running from them go on. `dsec image gc` frees their space.",
    .operands_min = 1,
    .operands_max = ANY_NUMBER,
    .run = run,
};
