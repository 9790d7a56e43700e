#include "cli/allocate.h"
#include "cli/inputs.h"

static int run(const struct invocation *call) {
    AUTO_FREE char *text = allocate_text("%s%s", call->operands.items[1], call->options.enter ? "\n" : "");
    return inputs_send(call, &(dsec_input){DSEC_INPUT_TEXT, .text = text}, 1);
}

static const struct flag flags[] = {
    {"enter", 0, FLAG_SWITCH, OPTION(enter), NULL, "Press Enter afterwards"},
    {0},
};

const struct verb type_verb = {
    .name = "type",
    .operands = "ID TEXT",
    .summary = "Type text on a full VM's keyboard",
    .details = "The keyboard has the US layout. TEXT is up to 4096 characters of printable ASCII, tabs and line ends,\n"
               "and a backslash is only a backslash. Put -- before a TEXT that starts with -.\n"
               "\n  dsec type --enter \"$id\" 'ls -l /'",
    .operands_min = 2,
    .operands_max = 2,
    .flags = {flags},
    .run = run,
};
