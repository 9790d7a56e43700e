/* `ps`, `port` and `inspect`. */
#include "base/text.h"
#include "cli/docker/docker.h"
#include "cli/table.h"

static char *describe_port(const struct container_port *p, bool is_for_ps) {
    const char *protocol = p->udp ? "udp" : "tcp";
    return is_for_ps ? pool_text(&docker_pool, "%s:%u->%u/%s", p->node_address, p->node_port, p->port, protocol)
                     : pool_text(&docker_pool, "%u/%s -> %s:%u", p->port, protocol, p->node_address, p->node_port);
}

static json_t *row_of(const struct container *c) {
    struct strings ports = {0};
    for (size_t i = 0; i < c->port_count; i++) strings_add(&ports, &docker_pool, describe_port(&c->ports[i], true));
    return json_pack("{s:s, s:s, s:s++, s:s, s:s, s:s, s:s, s:s, s:s}", "ID", c->id, "Image", c->image, "Command", "\"",
                     strings_join(&docker_pool, c->command, " "), "\"", "CreatedAt",
                     format_time(c->created_unix_ms).text, "Status", container_status(&docker_pool, c), "State",
                     container_state_name(c->state), "Ports", strings_join(&docker_pool, ports, ", "), "Names", c->name,
                     "Labels", strings_join(&docker_pool, c->labels, ","));
}

static int passes(const struct container *c, const char *key, const char *value) {
    if (strcmp(key, "name") == 0) return container_name_matches(c->name, value);
    if (strcmp(key, "id") == 0) return text_starts_with(c->id, value);
    if (strcmp(key, "status") == 0) return strcmp(container_state_name(c->state), value) == 0;
    if (strcmp(key, "ancestor") == 0)
        return strcmp(image_full_name(&docker_pool, c->image), image_full_name(&docker_pool, value)) == 0;
    for (size_t i = 0; i < c->labels.count; i++)
        if (strcmp(c->labels.items[i], value) == 0) return true;
    return strings_value(c->labels, value) != NULL;
}

/* Of several with one key any will do, except that all of the labels must hold. */
static bool is_selected(const struct container *c, const struct options *o) {
    static const char *const keys[] = {"name", "id", "status", "ancestor", "label"};
    bool is_shown = o->all || container_check_running(c, NULL) == 0;
    for (size_t k = 0; k < COUNT_OF(keys); k++) {
        size_t given = 0, passed = 0, length = strlen(keys[k]);
        for (const char **filter = o->filters.items; filter && *filter; filter++)
            if (text_starts_with(*filter, keys[k]) && (*filter)[length] == '=')
                given++, passed += (size_t)passes(c, keys[k], *filter + length + 1);
        if (given && (strcmp(keys[k], "label") == 0 ? passed < given : !passed)) return false;
        is_shown |= given && strcmp(keys[k], "status") == 0;
    }
    return is_shown;
}

static int run_ps(const struct invocation *call) {
    const struct options *o = &call->options;
    struct container *items;
    struct table table = {0};
    size_t count;
    dsec_error err;
    for (size_t i = 0; i < o->filters.count; i++)
        if (!strstr(" name id status ancestor label ",
                    pool_text(&docker_pool, " %.*s ", (int)strcspn(o->filters.items[i], "="), o->filters.items[i])))
            return verb_misused(call, "the filter \"%s\" is not supported", o->filters.items[i]);
    if (list_containers(&items, &count, call->client, STRINGS(CONTAINER_MARK), &err) < 0)
        return daemon_failed(call, &err);
    if (!o->quiet && !o->format)
        TABLE_ROW(&table, "CONTAINER ID", "IMAGE", "COMMAND", "CREATED", "STATUS", "PORTS", "NAMES");
    while (count-- > 0) {
        if (!is_selected(&items[count], o)) continue;
        json_auto_t *row = row_of(&items[count]);
#define CELL(name) json_string_value(json_object_get(row, name))
        if (o->quiet)
            puts(CELL("ID"));
        else if (!o->format)
            TABLE_ROW(&table, CELL("ID"), CELL("Image"), pool_text(&docker_pool, "%.40s", CELL("Command")),
                      CELL("CreatedAt"), CELL("Status"), CELL("Ports"), CELL("Names"));
        else if (format_print(o->format, row, &err) < 0)
            return verb_failed(call, &err);
    }
    table_print(&table);
    return 0;
}

static const struct flag ps_flags[] = {
    {"all", 'a', FLAG_SWITCH, OPTION(all), NULL, "Not only those that are running"},
    {"quiet", 'q', FLAG_SWITCH, OPTION(quiet), NULL, "Print only ids"},
    {"filter", 'f', FLAG_LABEL, OPTION(filters), "KEY=VALUE", "By name, id, status, ancestor or label; repeats"},
    {"format", 0, FLAG_TEXT, OPTION(format), "TEMPLATE", "Such as {{.Names}}, or json"},
    {"no-trunc", 0, FLAG_SWITCH, OPTION(none), NULL, "Ids are always whole"},
    {0},
};

const struct verb docker_ps = {"ps", "", "List containers", .flags = {ps_flags}, .has_no_result = true, .run = run_ps};

static int run_port(const struct invocation *call) {
    const char *wanted = call->operands.items[1];
    struct container c;
    dsec_error err;
    if (find_container(&c, call->client, call->operands.items[0], &err) < 0) return daemon_failed(call, &err);
    for (size_t i = 0; i < c.port_count; i++) {
        const char *line = describe_port(&c.ports[i], false);
        if (!wanted)
            puts(line);
        else if (text_starts_with(line, pool_text(&docker_pool, "%s%s ", wanted, strchr(wanted, '/') ? "" : "/tcp")))
            return puts(strrchr(line, ' ') + 1) < 0;
    }
    if (wanted) say_bare("Error: No public port '%s' published for %s", wanted, call->operands.items[0]);
    return wanted ? STATUS_FAILED : 0;
}

const struct verb docker_port = {
    "port",         "CONTAINER [PORT]", "Show where its ports are published", NULL, 1, 2, .has_no_result = true,
    .run = run_port};

static int inspect_one(json_t **out, const struct invocation *call, const char *reference, dsec_error *err) {
    const char *type = call->options.type;
    struct container c;
    AUTO_RESULT dsec_image *image = NULL;
    int code = type && strcmp(type, "image") == 0 ? -ESRCH : find_container(&c, call->client, reference, err);
    if (code == 0) *out = container_inspect(&docker_pool, &c);
    if (code != -ESRCH || (type && strcmp(type, "container") == 0)) return code;
    code = find_image(&image, call->client, reference, err);
    if (code == 0) *out = inspect_image(image);
    return !type && (code == -ENOENT || code == -EINVAL) ? error_set(err, -ENOENT, "No such object: %.300s", reference)
                                                         : code;
}

static int run_inspect(const struct invocation *call) {
    const struct options *o = &call->options;
    if (o->type && strcmp(o->type, "image") != 0 && strcmp(o->type, "container") != 0)
        return verb_misused(call, "--type takes container or image");
    json_auto_t *all = json_array();
    dsec_error err;
    int status = 0;
    for (size_t i = 0; i < call->operands.count; i++) {
        json_t *one = NULL;
        if (inspect_one(&one, call, call->operands.items[i], &err) < 0)
            status = daemon_failed(call, &err);
        else if (json_array_append_new(all, one) == 0 && o->format && format_print(o->format, one, &err) < 0)
            return verb_failed(call, &err);
    }
    if (!o->format && json_dumpf(all, stdout, JSON_INDENT(4)) == 0) putchar('\n');
    return status;
}

static const struct flag inspect_flags[] = {
    {"format", 'f', FLAG_TEXT, OPTION(format), "TEMPLATE", "Such as {{.State.Running}}, or json"},
    {"type", 0, FLAG_TEXT, OPTION(type), "container|image", "Look only among these"},
    {0},
};

const struct verb docker_inspect = {"inspect",
                                    "NAME...",
                                    "Describe containers or images",
                                    NULL,
                                    1,
                                    ANY_NUMBER,
                                    {inspect_flags},
                                    .has_no_result = true,
                                    .run = run_inspect};
