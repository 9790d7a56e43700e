#include "base/memory.h"
#include "cli/arguments.h"
#include "cli/inputs.h"

#include <string.h>

/* A drag passes through some points on its way, since programs take a single jump for a click somewhere else. */
enum { DRAG_MOVES = 8, NUMBERS_MAX = 4 };

struct gesture {
    dsec_button button;
    int32_t numbers[NUMBERS_MAX];
    dsec_input inputs[DRAG_MOVES + 5];
    size_t count;
};

static void add(struct gesture *g, dsec_input_kind kind, int32_t x, int32_t y) {
    g->inputs[g->count++] = (dsec_input){kind, g->button, .x = x, .y = y};
}

static void add_drag(struct gesture *g) {
    int64_t x = g->numbers[0], y = g->numbers[1], across = g->numbers[2] - x, down = g->numbers[3] - y;
    add(g, DSEC_INPUT_BUTTON_DOWN, 0, 0);
    for (int i = 1; i <= DRAG_MOVES; i++)
        add(g, DSEC_INPUT_MOVE, (int32_t)(x + across * i / DRAG_MOVES), (int32_t)(y + down * i / DRAG_MOVES));
    add(g, DSEC_INPUT_BUTTON_UP, 0, 0);
}

enum action { MOVE, CLICK, DOUBLE_CLICK, DOWN, UP, DRAG, SCROLL, ACTION_COUNT };

/* Each has a number for X and for Y to start at, which some may leave out, and `more` after those. */
static const struct {
    const char *name, *operands;
    bool needs_position;
    size_t more;
} actions[] = {
    [MOVE] = {"move", "X Y", true},
    [CLICK] = {"click", "[X Y]"},
    [DOUBLE_CLICK] = {"double-click", "[X Y]"},
    [DOWN] = {"down", "[X Y]"},
    [UP] = {"up", "[X Y]"},
    [DRAG] = {"drag", "X Y TO_X TO_Y", true, 2},
    [SCROLL] = {"scroll", "[X Y] STEPS", false, 1},
};

static int read_button(dsec_button *out, const struct invocation *call) {
    static const char *const names[] = {
        [DSEC_BUTTON_LEFT] = "left", [DSEC_BUTTON_MIDDLE] = "middle", [DSEC_BUTTON_RIGHT] = "right"};
    const char *name = call->options.button;
    for (*out = DSEC_BUTTON_LEFT; *out < COUNT_OF(names); (*out)++)
        if (!name || strcmp(name, names[*out]) == 0) return 0;
    return verb_misused(call, "--button: \"%s\" is not left, middle or right", name);
}

static int read_number(int32_t *out, const struct invocation *call, const char *text, bool is_steps) {
    bool is_negative = is_steps && *text == '-';
    uint64_t number = 0;
    int status = argument_quantity(&number, call, is_steps ? "STEPS" : "a position", text + is_negative, parse_offset,
                                   INT32_MAX);
    *out = is_negative ? -(int32_t)number : (int32_t)number;
    return status;
}

static int run(const struct invocation *call) {
    const char *name = call->operands.items[1], *held = call->options.hold;
    enum action action = MOVE;
    while (action < ACTION_COUNT && strcmp(actions[action].name, name) != 0) action++;
    if (action == ACTION_COUNT) return verb_misused(call, "the mouse cannot \"%s\"", name);
    size_t count = call->operands.count - 2;
    bool has_position = count == 2 + actions[action].more;
    if (!has_position && (actions[action].needs_position || count != actions[action].more))
        return verb_misused(call, "%s takes %s", name, actions[action].operands);
    struct gesture g = {0};
    int status = read_button(&g.button, call);
    for (size_t i = 0; status == 0 && i < count; i++)
        status = read_number(&g.numbers[i], call, call->operands.items[2 + i], action == SCROLL && i + 1 == count);
    if (status) return status;

    if (held) g.inputs[g.count++] = (dsec_input){DSEC_INPUT_KEY_DOWN, .text = held};
    if (has_position) add(&g, DSEC_INPUT_MOVE, g.numbers[0], g.numbers[1]);
    if (action == CLICK || action == DOUBLE_CLICK) add(&g, DSEC_INPUT_CLICK, 0, 0);
    if (action == DOUBLE_CLICK) add(&g, DSEC_INPUT_CLICK, 0, 0);
    if (action == DOWN) add(&g, DSEC_INPUT_BUTTON_DOWN, 0, 0);
    if (action == UP) add(&g, DSEC_INPUT_BUTTON_UP, 0, 0);
    if (action == DRAG) add_drag(&g);
    if (action == SCROLL) add(&g, DSEC_INPUT_SCROLL, 0, g.numbers[has_position ? 2 : 0]);
    if (held) g.inputs[g.count++] = (dsec_input){DSEC_INPUT_KEY_UP, .text = held};
    return inputs_send(call, g.inputs, g.count);
}

static const struct flag flags[] = {
    {"button", 0, FLAG_TEXT, OPTION(button), "NAME", "left, middle or right (default left)"},
    {"hold", 0, FLAG_TEXT, OPTION(hold), "KEYS", "Hold these keys down meanwhile, such as ctrl+shift"},
    {0},
};

const struct verb mouse_verb = {
    .name = "mouse",
    .operands = "ID ACTION [NUMBER...]",
    .summary = "Move, click, drag or scroll a full VM's mouse",
    .details = "X and Y are pixels of a screenshot, from its top left. Without them it acts where the pointer is.\n"
               "\n  move X Y\n  click [X Y]\n  double-click [X Y]\n  down [X Y]\n  up [X Y]\n  drag X Y TO_X TO_Y\n"
               "  scroll [X Y] STEPS     down, or up if STEPS is negative",
    .operands_min = 2,
    .operands_max = ANY_NUMBER,
    .flags = {flags},
    .run = run,
};
