#include "cli/allocate.h"
#include "cli/inputs.h"

static int run(const struct invocation *call) {
    const struct options *o = &call->options;
    if (o->down && o->up) return verb_misused(call, "give --down or --up, not both");
    dsec_input_kind kind = o->down ? DSEC_INPUT_KEY_DOWN : o->up ? DSEC_INPUT_KEY_UP : DSEC_INPUT_KEYS;
    size_t count = call->operands.count - 1;
    AUTO_FREE dsec_input *inputs = allocate(count * sizeof *inputs);
    for (size_t i = 0; i < count; i++) inputs[i] = (dsec_input){kind, .text = call->operands.items[1 + i]};
    return inputs_send(call, inputs, count);
}

static const struct flag flags[] = {
    {"down", 0, FLAG_SWITCH, OPTION(down), NULL, "Only press them, and leave them held"},
    {"up", 0, FLAG_SWITCH, OPTION(up), NULL, "Only release them"},
    {0},
};

const struct verb key_verb = {
    .name = "key",
    .operands = "ID KEYS...",
    .summary = "Press keys on a full VM's keyboard",
    .details =
        "Each KEYS is a key, or several joined by + that are down together. A key is a character, or in any case one "
        "of\n"
        "ctrl, shift, alt, super, enter, esc, tab, space, backspace, delete, insert, home, end, pageup, pagedown, up,\n"
        "down, left, right, f1 to f12, capslock, numlock, print, pause and menu. X11's and browsers' names work too.\n"
        "\n  dsec key \"$id\" ctrl+alt+f2\n  dsec key \"$id\" down down enter",
    .operands_min = 2,
    .operands_max = ANY_NUMBER,
    .flags = {flags},
    .run = run,
};
