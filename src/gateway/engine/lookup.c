/* Finding containers, and the routes that only describe them. */
#include "gateway/engine/private.h"

bool engine_flag(const struct exchange *x, const char *name) {
    const char *text = exchange_argument(x, name);
    return *text && strcmp(text, "0") != 0 && strcasecmp(text, "false") != 0;
}

static bool describe(struct container *c, struct pool *pool, const Dsec__V1__Sandbox *sandbox) {
    const Dsec__V1__SandboxSpec *spec = sandbox->spec;
    *c = (struct container){.id = pool_text(pool, "%s", sandbox->id),
                            .image = pool_text(pool, "%s", spec->image),
                            .user = pool_text(pool, "%s", spec->user),
                            .cwd = pool_text(pool, "%s", spec->cwd),
                            .address = pool_text(pool, "%s", sandbox->address),
                            .ports = pool_array(pool, sandbox->n_ports, sizeof *c->ports),
                            .memory_bytes = spec->memory_bytes,
                            .millicpus = spec->millicpus,
                            .created_unix_ms = sandbox->created_unix_ms,
                            .has_network = spec->network && spec->network->n_allow,
                            .state = sandbox->state == DSEC__V1__SANDBOX_STATE__SANDBOX_STATE_PAUSED ? CONTAINER_PAUSED
                                     : sandbox->state == DSEC__V1__SANDBOX_STATE__SANDBOX_STATE_RUNNING
                                         ? CONTAINER_RUNNING
                                         : CONTAINER_CREATED};
    for (size_t i = 0; i < spec->n_env; i++)
        strings_add(&c->env, pool, pool_copy(pool, spec->env[i].data, spec->env[i].len));
    for (; c->port_count < sandbox->n_ports; c->port_count++) {
        const Dsec__V1__PublishedPort *p = sandbox->ports[c->port_count];
        c->ports[c->port_count] =
            (struct container_port){p->port, p->node_port, pool_text(pool, "%s", p->node_address), p->udp};
    }
    return container_read_labels(c, pool, spec_labels(pool, spec));
}

/* Returns 0 if it has gone. Asking a paused one would resume it. One that is starting, or too busy to answer, keeps
 * the state of its sandbox. */
static int read_state(struct container *c, struct exchange *x, dsec_error *err) {
    AUTO_MESSAGE Dsec__V1__ListExecsResponse *list = NULL;
    if (c->state == CONTAINER_PAUSED) return 1;
    int code = call_list_execs(&list, x->session, c->id, err);
    if (code < 0) return code == -ESRCH || code == -ESHUTDOWN ? 0 : code == -EAGAIN ? 1 : code;
    if (list->n_execs == 0) return c->state = CONTAINER_CREATED, 1;
    const Dsec__V1__ExecInfo *first = list->execs[0];
    bool is_kept = first->exec_id == CONTAINER_EXEC_ID;
    c->state = is_kept && !first->result ? CONTAINER_RUNNING : CONTAINER_EXITED;
    c->pid = first->pid;
    if (c->state == CONTAINER_RUNNING) return 1;
    bool is_result = is_kept && first->result->blame != DSEC__V1__BLAME__BLAME_PLATFORM;
    c->exit_code = is_result ? first->result->exit_code : 125;
    c->ran_out_of_memory = is_kept && first->result->cause == DSEC__V1__EXEC_CAUSE__EXEC_CAUSE_OUT_OF_MEMORY;
    if (container_is_gone(c)) call_discard(x->session, c->id);
    return !container_is_gone(c);
}

struct gathering {
    struct pool *pool;
    const char *id_prefix;
    struct container *items;
    size_t count;
};

static int gather(void *context, const Dsec__V1__Sandbox *sandbox, dsec_error *err) {
    (void)err;
    struct gathering *g = context;
    struct container c;
    if (strncmp(sandbox->id, g->id_prefix, strlen(g->id_prefix)) != 0 || !describe(&c, g->pool, sandbox)) return 0;
    g->items = pool_grow(g->pool, g->items, g->count, sizeof c);
    g->items[g->count++] = c;
    return 0;
}

static int list(struct gathering *g, struct exchange *x, struct strings labels, dsec_error *err) {
    if (call_list(x->session, labels, gather, g, err) < 0) return error_code(err);
    size_t found = g->count;
    g->count = 0;
    for (size_t i = 0; i < found; i++) {
        int code = read_state(&g->items[i], x, err);
        if (code < 0) return code;
        if (code > 0) g->items[g->count++] = g->items[i];
    }
    return 0;
}

int engine_list(struct container **out, size_t *count, struct exchange *x, struct strings labels, dsec_error *err) {
    struct gathering g = {x->pool, ""};
    int code = list(&g, x, labels, err);
    *out = g.items;
    *count = g.count;
    return code;
}

int engine_find(struct container *out, struct exchange *x, const char *reference, dsec_error *err) {
    AUTO_MESSAGE Dsec__V1__Sandbox *sandbox = NULL;
    bool may_be_id = container_looks_like_id(reference);
    int code = may_be_id && strlen(reference) == CONTAINER_ID_LENGTH
                   ? call_inspect_live(&sandbox, x->session, reference, err)
                   : -ESRCH;
    if (code == 0 && describe(out, x->pool, sandbox) && (code = read_state(out, x, err)) != 0)
        return code < 0 ? code : 0;
    if (code == -ESHUTDOWN) return (void)error_wrap(err, "No such container"), err->code = -ESRCH;
    if (code < 0 && code != -ESRCH) return code;
    struct gathering g = {x->pool, ""};
    if (list(&g, x, STRINGS(pool_text(x->pool, CONTAINER_NAME_KEY "=%s", reference + (*reference == '/'))), err) < 0)
        return error_code(err);
    g.id_prefix = reference;
    if (g.count == 0 && may_be_id && list(&g, x, STRINGS(CONTAINER_MARK), err) < 0) return error_code(err);
    if (g.count == 0) return error_set(err, -ESRCH, "No such container: %.300s", reference);
    *out = g.items[0];
    return g.count == 1 ? 0 : error_set(err, -EINVAL, "multiple IDs found with provided prefix: %.100s", reference);
}

int engine_find_running(struct container *out, struct exchange *x, const char *reference, dsec_error *err) {
    return engine_find(out, x, reference, err) < 0 ? error_code(err) : container_check_running(out, err);
}

int engine_inspect(struct exchange *x, dsec_error *err) {
    struct container c;
    return engine_find(&c, x, x->parameters[0], err) < 0 ? error_code(err)
                                                         : exchange_reply(x, 200, container_inspect(x->pool, &c));
}

int engine_ps(struct exchange *x, dsec_error *err) {
    json_auto_t *filters = NULL;
    const char *given = exchange_argument(x, "filters");
    if (exchange_parse_json(&filters, given, strlen(given), err) < 0) return error_wrap(err, "filters");
    struct fields f = fields_of(filters, x->pool, err);
    struct strings labels = field_list(f, "label"), names = field_list(f, "name");
    struct container *items;
    size_t count;
    fields_refuse_others(f, " label name ");
    for (size_t i = 0; i < labels.count; i++)
        if (!strchr(labels.items[i], '=')) return error_set(err, -ENOTSUP, "a filter by label needs KEY=VALUE");
    strings_add(&labels, x->pool, CONTAINER_MARK);
    if (fields_check(f) < 0 || engine_list(&items, &count, x, labels, err) < 0) return error_code(err);
    json_t *rows = json_array();
    for (size_t i = count; i-- > 0;) {
        const struct container *c = &items[i];
        bool is_named = names.count == 0;
        for (size_t k = 0; k < names.count; k++) is_named |= container_name_matches(c->name, names.items[k]);
        if (!is_named || (!engine_flag(x, "all") && container_check_running(c, NULL) < 0)) continue;
        json_array_append_new(
            rows, json_pack("{s:s, s:[s+], s:s, s:s, s:I, s:s, s:s, s:o}", "Id", c->id, "Names", "/", c->name, "Image",
                            c->image, "Command", strings_join(x->pool, c->command, " "), "Created",
                            (json_int_t)c->created_unix_ms / 1000, "State", container_state_name(c->state), "Status",
                            container_status(x->pool, c), "Labels", json_of_assignments(x->pool, c->labels)));
    }
    return exchange_reply(x, 200, rows);
}
