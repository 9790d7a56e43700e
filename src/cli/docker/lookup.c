/* Finding containers and images. */
#include "base/image_spelling.h"
#include "base/text.h"
#include "cli/docker/docker.h"

struct strings strings_of(const char *const *list) {
    struct strings strings = {0};
    for (; list && *list; list++) strings_add(&strings, &docker_pool, pool_text(&docker_pool, "%s", *list));
    return strings;
}

const char *const *list_of(struct strings strings) {
    const char **list = pool_array(&docker_pool, strings.count + 1, sizeof *list);
    for (size_t i = 0; i < strings.count; i++) list[i] = strings.items[i];
    return list;
}

static const char *kept(const char *text) {
    return pool_text(&docker_pool, "%s", text);
}

/* Returns 0 if it is no container, or has gone. Asking a paused one would resume it. */
static int describe(struct container *c, dsec_client *client, const dsec_sandbox *sandbox, dsec_error *err) {
    if (sandbox->state == DSEC_STATE_UNREACHABLE)
        return error_set(err, -EHOSTUNREACH, "the node of %s does not answer", sandbox->id);
    *c = (struct container){.id = kept(sandbox->id),
                            .image = kept(sandbox->image),
                            .user = kept(sandbox->user),
                            .cwd = kept(sandbox->cwd),
                            .address = kept(sandbox->address),
                            .env = strings_of(sandbox->env),
                            .ports = pool_array(&docker_pool, sandbox->port_count, sizeof *c->ports),
                            .memory_bytes = sandbox->memory_bytes,
                            .millicpus = sandbox->millicpus,
                            .created_unix_ms = sandbox->created_unix_ms,
                            .has_network = *sandbox->allow};
    for (const dsec_published_port *p = sandbox->ports; c->port_count < sandbox->port_count; p++)
        c->ports[c->port_count++] = (struct container_port){p->port, p->node_port, kept(p->node_address), p->udp};
    if (!container_read_labels(c, &docker_pool, strings_of(sandbox->labels))) return 0;
    if (sandbox->state == DSEC_STATE_PAUSED) return c->state = CONTAINER_PAUSED, 1;
    AUTO_RESULT dsec_execs *execs = NULL;
    int code = dsec_exec_list(&execs, client, c->id, err);
    if (code == -ESRCH || code == -ESHUTDOWN) return 0;
    /* One that is starting has no command yet. One that runs is only too busy to say. */
    if (code == -EAGAIN && sandbox->state == DSEC_STATE_RUNNING) c->state = CONTAINER_RUNNING;
    if (code < 0) return code == -EAGAIN ? 1 : code;
    if (execs->count == 0) return 1;
    const dsec_exec *first = execs->items[0];
    bool is_kept = first->id == CONTAINER_EXEC_ID;
    c->state = is_kept && !first->cause ? CONTAINER_RUNNING : CONTAINER_EXITED;
    c->pid = first->pid;
    if (c->state == CONTAINER_RUNNING) return 1;
    c->exit_code = is_kept ? exec_status(first) : STATUS_PLATFORM;
    c->was_ended_by_platform = is_kept && first->blame == DSEC_BLAME_PLATFORM;
    c->ran_out_of_memory = is_kept && first->cause == DSEC_EXEC_OUT_OF_MEMORY;
    if (container_is_gone(c)) dsec_sandbox_kill(client, c->id, NULL);
    return !container_is_gone(c);
}

static int list(struct container **out, size_t *count, dsec_client *client, struct strings labels,
                const char *id_prefix, dsec_error *err) {
    AUTO_RESULT dsec_sandboxes *sandboxes = NULL;
    dsec_list_opts opts = DSEC_LIST_OPTS_INIT;
    opts.labels = list_of(labels);
    if (dsec_sandbox_list(&sandboxes, client, &opts, err) < 0) return error_code(err);
    *out = pool_array(&docker_pool, sandboxes->count, sizeof **out);
    *count = 0;
    for (size_t i = 0; i < sandboxes->count; i++) {
        int code = text_starts_with(sandboxes->items[i]->id, id_prefix)
                       ? describe(*out + *count, client, sandboxes->items[i], err)
                       : 0;
        if (code < 0) return code;
        *count += (size_t)code;
    }
    return 0;
}

int list_containers(struct container **out, size_t *count, dsec_client *client, struct strings labels,
                    dsec_error *err) {
    return list(out, count, client, labels, "", err);
}

static int lost(const char *reference, const char *detail, dsec_error *err) {
    return error_set(err, -EIO, "the platform has lost container %.100s: %s", reference, detail);
}

static const char *without_slash(const char *name) {
    return name + (*name == '/');
}

int find_container(struct container *out, dsec_client *client, const char *reference, dsec_error *err) {
    AUTO_RESULT dsec_sandbox *sandbox = NULL;
    bool may_be_id = container_looks_like_id(reference);
    int code = may_be_id && strlen(reference) == CONTAINER_ID_LENGTH
                   ? dsec_sandbox_inspect(&sandbox, client, reference, err)
                   : -ESRCH;
    if (code == 0 && sandbox->blame == DSEC_BLAME_PLATFORM) return lost(reference, sandbox->detail, err);
    if (code == 0 && (code = describe(out, client, sandbox, err)) != 0) return code < 0 ? code : 0;
    if (code < 0 && code != -ESRCH) return code;
    struct container *found;
    size_t count;
    char *label = pool_text(&docker_pool, CONTAINER_NAME_KEY "=%s", without_slash(reference));
    if (list(&found, &count, client, STRINGS(label), "", err) < 0 ||
        (count == 0 && may_be_id && list(&found, &count, client, STRINGS(CONTAINER_MARK), reference, err) < 0))
        return error_code(err);
    if (count == 0) return error_set(err, -ESRCH, "No such container: %.300s", reference);
    *out = *found;
    return count == 1 ? 0 : error_set(err, -EINVAL, "multiple IDs found with provided prefix: %.100s", reference);
}

/* One that removes itself goes when its command ends, for whatever reason, and then only its journal tells which. */
static bool platform_ended_command(dsec_client *client, const dsec_sandbox *sandbox) {
    AUTO_RESULT dsec_journal *journal = NULL;
    struct container c = {0};
    if (!container_read_labels(&c, &docker_pool, strings_of(sandbox->labels)) || !c.removes_itself ||
        dsec_journal_read(&journal, client, sandbox->id, NULL) < 0)
        return false;
    for (size_t i = 0; i < journal->count; i++) {
        const dsec_exec *result = journal->items[i]->result;
        if (result && result->id == CONTAINER_EXEC_ID) return result->blame == DSEC_BLAME_PLATFORM;
    }
    return false;
}

/* For a reference that no live container has: fails if the last one that had it ended by the platform's doing. */
static int check_not_lost(dsec_client *client, const char *reference, dsec_error *err) {
    AUTO_RESULT dsec_sandboxes *all = NULL;
    dsec_list_opts opts = DSEC_LIST_OPTS_INIT;
    opts.flags = DSEC_LIST_ENDED;
    opts.labels = list_of(STRINGS(CONTAINER_MARK));
    if (dsec_sandbox_list(&all, client, &opts, err) < 0) return error_code(err);
    const dsec_sandbox *last = NULL;
    for (size_t i = 0; i < all->count; i++) {
        const dsec_sandbox *sandbox = all->items[i];
        const char *name = strings_value(strings_of(sandbox->labels), CONTAINER_NAME_KEY);
        bool had_it = (name && strcmp(name, without_slash(reference)) == 0) ||
                      (container_looks_like_id(reference) && text_starts_with(sandbox->id, reference));
        if (had_it && (!last || sandbox->created_unix_ms >= last->created_unix_ms)) last = sandbox;
    }
    if (last && last->blame == DSEC_BLAME_PLATFORM) return lost(reference, last->detail, err);
    return last && platform_ended_command(client, last) ? lost(reference, "its command was ended", err) : 0;
}

int find_running(struct container *out, dsec_client *client, const char *reference, dsec_error *err) {
    dsec_error why;
    int code = find_container(out, client, reference, &why);
    if (code == -ESRCH && check_not_lost(client, reference, err) < 0) return error_code(err);
    if (code < 0) return error_set(err, code, "%s", why.message);
    if (out->was_ended_by_platform) return lost(reference, "its command was ended", err);
    return container_check_running(out, err);
}

int find_image(dsec_image **out, dsec_client *client, const char *reference, dsec_error *err) {
    struct image_spelling other;
    int code = dsec_image_inspect(out, client, reference, err);
    if (code == -ENOENT && image_spell_otherwise(&other, reference))
        code = dsec_image_inspect(out, client, other.text, err);
    if (code != -ENOENT) return code;
    const char *digits = reference + (text_starts_with(reference, "sha256:") ? strlen("sha256:") : 0);
    AUTO_RESULT dsec_images *images = NULL;
    if (strlen(digits) >= 12 && !digits[strspn(digits, "0123456789abcdef")] &&
        dsec_image_list(&images, client, err) < 0)
        return error_code(err);
    for (size_t i = 0; images && i < images->count; i++)
        if (strstr(images->items[i]->digest, pool_text(&docker_pool, ":%s", digits)) &&
            !text_starts_with(images->items[i]->name, DSEC_BUILD_CACHE_PREFIX))
            return dsec_image_inspect(out, client, images->items[i]->name, err);
    return error_set(err, -ENOENT, "No such image: %.300s", reference);
}

/* Harnesses take 1 from `exec` for the command's own status, so what is the platform's doing gives 125 there. */
int daemon_failed(const struct invocation *call, const dsec_error *err) {
    say_bare("Error response from daemon: %s", err->message);
    bool is_plain = call->verb == &docker_exec && (err->code == -ESRCH || err->code == -EBUSY);
    return call->verb->relays_status && !is_plain ? STATUS_PLATFORM : STATUS_FAILED;
}

int for_each_operand(const struct invocation *call,
                     int (*act)(const struct invocation *call, const char *operand, dsec_error *err)) {
    int status = 0;
    dsec_error err;
    for (size_t i = 0; i < call->operands.count; i++)
        if (act(call, call->operands.items[i], &err) < 0) status = daemon_failed(call, &err);
    return status;
}
