#include "cli/arguments.h"

#include "cli/allocate.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const struct flag json_flag = {"json", 0, FLAG_SWITCH, OPTION(json), NULL, "Print the result as JSON"};
const struct flag help_flag = {"help", 'h', FLAG_SWITCH, OPTION(help), NULL, "Show this help"};
const struct flag project_flag = {"project", 0,
                                  FLAG_TEXT, OPTION(project),
                                  "PATH",    "The project to act in (default $DSEC_PROJECT, or the token's own)"};

static void list_add(struct string_list *list, const char *item) {
    list->items = reallocate(list->items, (list->count + 2) * sizeof *list->items);
    list->items[list->count++] = item;
    list->items[list->count] = NULL;
}

static bool is_spelled(const struct flag *flag, const char *name, size_t length, bool is_letter) {
    return is_letter ? flag->letter == *name : strlen(flag->name) == length && strncmp(flag->name, name, length) == 0;
}

static const struct flag *find_flag(const struct verb *verb, const char *name, size_t length, bool is_letter) {
    if (is_spelled(&help_flag, name, length, is_letter)) return &help_flag;
    if (is_spelled(&json_flag, name, length, is_letter)) return &json_flag;
    if (is_spelled(&project_flag, name, length, is_letter)) return &project_flag;
    for (size_t i = 0; i < COUNT_OF(verb->flags) && verb->flags[i]; i++)
        for (const struct flag *flag = verb->flags[i]; flag->name; flag++)
            if (is_spelled(flag, name, length, is_letter)) return flag;
    return NULL;
}

int argument_quantity(uint64_t *out, const struct invocation *call, const char *what, const char *text,
                      quantity_parser *parse, uint64_t max) {
    const char *fault = parse(out, text, max);
    return fault ? verb_misused(call, "%s: \"%s\" %s", what, text, fault) : 0;
}

int argument_ports(struct port_list *list, const struct invocation *call, const char *what, const char *text) {
    const char *fault = port_list_add(list, text);
    return fault ? verb_misused(call, "%s: \"%s\" %s", what, text, fault) : 0;
}

/* The whole NAME=VALUE, from our own environment. */
static const char *own_variable(const char *name) {
    size_t length = strlen(name);
    for (char **variable = environ; *variable; variable++)
        if (strncmp(*variable, name, length) == 0 && (*variable)[length] == '=') return *variable;
    return NULL;
}

const char **arguments_with_values(struct string_list variables) {
    struct string_list valued = {0};
    for (size_t i = 0; i < variables.count; i++) {
        const char *variable = strchr(variables.items[i], '=') ? variables.items[i] : own_variable(variables.items[i]);
        if (variable) list_add(&valued, variable);
    }
    return valued.items;
}

const char *operand_remote_path(const char *operand) {
    size_t length = strcspn(operand, ":/");
    return operand[length] == ':' && length > 0 && *operand != '.' ? operand + length + 1 : NULL;
}

static int store(struct invocation *call, const struct flag *flag, const char *spelling, const char *value) {
    void *field = (char *)&call->options + flag->offset;
    if (!value || (!*value && flag->kind != FLAG_ANY_TEXT))
        return verb_misused(call, "%s needs a value: %s", spelling, flag->value_name);
    if (flag->kind == FLAG_QUANTITY) return argument_quantity(field, call, spelling, value, flag->parse, flag->max);
    if (flag->kind == FLAG_PORTS) return argument_ports(field, call, spelling, value);
    if (flag->kind == FLAG_TEXT || flag->kind == FLAG_ANY_TEXT) {
        *(const char **)field = value;
        return 0;
    }
    if (flag->kind == FLAG_VARIABLE && !strchr(value, '=')) {
        if (!own_variable(value))
            return verb_misused(call, "%s: %s has no value, and is not set here", spelling, value);
        value = own_variable(value);
    }
    if (flag->kind != FLAG_LIST && (*value == '=' || !strchr(value, '=')))
        return verb_misused(call, "%s: \"%s\" is not %s", spelling, value, flag->value_name);
    list_add(field, value);
    return 0;
}

/* `attached` is a value in the same word as the flag. Without one, a flag that needs a value takes the next word. */
static int apply(struct invocation *call, const struct flag *flag, const char *spelling, const char *attached,
                 char *const **words) {
    if (!flag) return verb_misused(call, "unknown flag %s", spelling);
    if (flag->kind != FLAG_SWITCH)
        return store(call, flag, spelling, attached ? attached : (*words)[1] ? *++*words : NULL);
    if (attached) return verb_misused(call, "%s takes no value", spelling);
    *(bool *)((char *)&call->options + flag->offset) = true;
    return 0;
}

static int parse_long(struct invocation *call, char *const **words) {
    const char *name = **words + 2;
    size_t length = strcspn(name, "=");
    AUTO_FREE char *spelling = allocate_text("--%.*s", (int)length, name);
    return apply(call, find_flag(call->verb, name, length, false), spelling, name[length] ? name + length + 1 : NULL,
                 words);
}

static int parse_letters(struct invocation *call, char *const **words) {
    for (const char *letter = **words + 1; *letter; letter++) {
        const struct flag *flag = find_flag(call->verb, letter, 1, true);
        bool takes_value = flag && flag->kind != FLAG_SWITCH;
        const char *attached = takes_value && letter[1] ? letter + 1 + (letter[1] == '=') : NULL;
        int status = apply(call, flag, (char[]){'-', *letter, '\0'}, attached, words);
        if (status || takes_value) return status;
    }
    return 0;
}

/* A negative number is an operand, so that its complaint is about the number. */
static bool looks_like_flag(const char *word) {
    return word[0] == '-' && word[1] && !isdigit((unsigned char)word[1]);
}

int arguments_parse(struct invocation *call, char *const *words) {
    const struct verb *verb = call->verb;
    for (bool flags_over = false; *words; words++) {
        int status = 0;
        if (flags_over || !looks_like_flag(*words)) {
            list_add(&call->operands, *words);
            if (verb->flags_end != FLAGS_ANYWHERE &&
                call->operands.count == (verb->flags_end == FLAGS_BEFORE_FIRST ? 1 : 2))
                flags_over = true;
        } else if (strcmp(*words, "--") == 0) {
            flags_over = true;
        } else if (verb->flags_end == FLAGS_BEFORE_OPERANDS && call->operands.count > 0) {
            status =
                verb_misused(call, "flags go before \"%s\", and %s is not a command", call->operands.items[0], *words);
        } else {
            status = (*words)[1] == '-' ? parse_long(call, &words) : parse_letters(call, &words);
        }
        if (status || call->options.help) return status;
    }
    if (call->options.json && verb->has_no_result) return verb_misused(call, "--json does not apply to %s", verb->name);
    if (call->operands.count < verb->operands_min) return verb_misused(call, "%s needs %s", verb->name, verb->operands);
    if (call->operands.count > verb->operands_max)
        return verb_misused(call, "\"%s\" is one argument too many", call->operands.items[verb->operands_max]);
    return 0;
}

void arguments_fini(struct invocation *call) {
    free(call->operands.items);
    free(call->options.layers.items);
    free(call->options.labels.items);
    free(call->options.env.items);
    free(call->options.entrypoint.items);
    free(call->options.cmd.items);
    free(call->options.constraints.items);
    free(call->options.devices.items);
    free(call->options.inputs.items);
    free(call->options.files.items);
    free(call->options.fetch.items);
    free(call->options.allow.items);
    free(call->options.deny.items);
    free(call->options.names.items);
    free(call->options.protect.items);
    free(call->options.exclude.items);
    free(call->options.kept.items);
    free(call->options.restored.items);
    free(call->options.steps.items);
    free(call->options.capabilities.items);
    free(call->options.filters.items);
    port_list_fini(&call->options.publish);
}
