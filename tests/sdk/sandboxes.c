/* The life of sandboxes, and the calls about the daemon. */
#include "support.h"

static dsec_sandboxes *list(const char *label, uint32_t flags) {
    dsec_sandboxes *found;
    assert_ok(dsec_sandbox_list(&found, client, OPTS(dsec_list_opts, .flags = flags, .labels = LIST(label)), &err));
    return hold(found);
}

TEST(the_node_is_listed) {
    dsec_nodes *nodes;
    assert_ok(dsec_ping(client, &err));
    assert_ok(dsec_node_list(&nodes, client, &err));
    hold(nodes);
    assert_int_equal(nodes->count, 1);
    const dsec_node *node = nodes->items[0];
    assert_memory_equal(sandbox, node->id, strlen(node->id));
    assert_string_equal(node->version, dsec_version());
    assert_string_equal(node->backends[0], "container");
    assert_in_range(node->sandboxes, 1, node->max_sandboxes);
}

TEST(every_option_reaches_the_sandbox_and_comes_back) {
    sandbox = create(OPTS(dsec_create_opts, .memory_bytes = 64 << 20, .millicpus = 1500, .max_processes = 77,
                          .ttl_ms = 600000, .idle_ms = 500000, .labels = LIST("k=v=w"), .env = LIST("A=\xff"),
                          .cwd = "/made/here", .user = "nobody", .argv = LIST("sleep", "600")))
                  ->id;
    dsec_sandbox *s;
    assert_ok(dsec_sandbox_inspect(&s, client, sandbox, &err));
    hold(s);
    assert_int_equal(s->state, DSEC_STATE_RUNNING);
    assert_string_equal(s->image, image());
    assert_string_equal(s->backend, "container");
    assert_null(s->layers[0]);
    assert_int_equal(s->memory_bytes, 64 << 20);
    assert_int_equal(s->millicpus, 1500);
    assert_int_equal(s->max_processes, 77);
    assert_int_equal(s->ttl_ms, 600000);
    assert_int_equal(s->idle_ms, 500000);
    assert_string_equal(s->labels[0], "k=v=w");
    assert_string_equal(s->env[0], "A=\xff");
    assert_string_equal(s->argv[1], "600");
    assert_null(s->argv[2]);
    assert_true(s->expires_unix_ms >= s->created_unix_ms + 600000);
    assert_int_equal(s->cause, DSEC_SANDBOX_NOT_ENDED);
    assert_int_equal(s->exit_code, -1);
    assert_string_equal(output_of("echo $A $PWD $(id -un)"), "\xff /made/here nobody\n");
}

TEST(waiting_gives_the_main_commands_ending) {
    dsec_sandbox *s = create(OPTS(dsec_create_opts, .argv = BASH("printf 'a\\0b'; exit 3")));
    assert_ok(dsec_sandbox_wait(&s, client, s->id, &err));
    hold(s);
    assert_int_equal(s->state, DSEC_STATE_ENDED);
    assert_int_equal(s->cause, DSEC_SANDBOX_EXITED);
    assert_int_equal(s->blame, DSEC_BLAME_WORKLOAD);
    assert_int_equal(s->exit_code, 3);
    assert_int_equal(s->main_result->cause, DSEC_EXEC_EXITED);
    assert_int_equal(s->main_result->out_total, 3);
    assert_bytes(s->main_output, "a\0b");
}

TEST(a_shortened_lifetime_ends_a_wait) {
    int waiter;
    assert_ok(dsec_sandbox_wait_async(NULL, queue, &waiter, sandbox, &err));
    assert_ok(dsec_sandbox_extend(NULL, client, sandbox, 1, &err));
    dsec_event *done = next_event(DSEC_EVENT_DONE);
    assert_ptr_equal(done->context, &waiter);
    assert_int_equal(done->sandbox->cause, DSEC_SANDBOX_EXPIRED);
    assert_int_equal(done->sandbox->exit_code, -1);
    assert_null(done->sandbox->main_result);
}

TEST(errors_carry_the_daemons_code_and_words) {
    dsec_sandbox *untouched = NULL;
    assert_refused(dsec_sandbox_create(&untouched, client, "no-such-image", NULL, &err), ENOENT, "no-such-image");
    assert_null(untouched);
    assert_refused(dsec_sandbox_create(NULL, client, image(), OPTS(dsec_create_opts, .memory_bytes = 1), &err), EINVAL,
                   "memory");
    assert_refused(dsec_sandbox_inspect(NULL, client, "n\xc3\xb8pe 100%", &err), ESRCH, "n\xc3\xb8pe 100%");
    assert_refused(dsec_sandbox_inspect(NULL, client, "\xff", &err), EINVAL, "UTF-8");
    assert_refused(dsec_sandbox_kill(client, "absent", &err), ESRCH, "absent");
    assert_ok(dsec_sandbox_kill(client, sandbox, &err));
    assert_refused(dsec_file_read(NULL, client, sandbox, "/f", 0, &err), ESHUTDOWN, "killed");
    dsec_exec *late = run("true", NULL);
    assert_int_equal(late->cause, DSEC_EXEC_SANDBOX_ENDED);
    assert_int_equal(late->sandbox_cause, DSEC_SANDBOX_KILLED);
}

TEST(a_key_makes_a_create_repeatable) {
    sandbox = create(OPTS(dsec_create_opts, .key = scratch))->id;
    assert_string_equal(create(OPTS(dsec_create_opts, .key = scratch))->id, sandbox);
    assert_refused(
        dsec_sandbox_create(NULL, client, image(), OPTS(dsec_create_opts, .key = scratch, .cwd = "/x"), &err), EEXIST,
        "key");
}

TEST(a_list_spans_pages_and_labels_select) {
    /* Labels this large overflow one message, so the daemon must page however high its page size is. */
    enum { COUNT = 80, LABELS = 60, VALUE_SIZE = 1000 };
    static char texts[LABELS][VALUE_SIZE + 16];
    const char *labels[LABELS + 1] = {0};
    for (int i = 0; i < LABELS; i++) {
        snprintf(texts[i], sizeof texts[i], "k%d=%*.900s", i, VALUE_SIZE, scratch);
        labels[i] = texts[i];
    }
    assert_ok(
        dsec_sandbox_create_async(NULL, queue, NULL, image(), COUNT, OPTS(dsec_create_opts, .labels = labels), &err));
    bool seen[COUNT] = {0};
    for (int i = 0; i < COUNT; i++) {
        dsec_event *created = next_event(DSEC_EVENT_CREATED);
        require(created->sandbox && created->index < COUNT && !seen[created->index]);
        seen[created->index] = true;
    }
    assert_null(next_event(DSEC_EVENT_DONE)->error);
    dsec_sandboxes *found = list(labels[0], 0);
    assert_int_equal(found->count, COUNT);
    for (int i = 1; i < COUNT; i++) assert_string_not_equal(found->items[i]->id, found->items[0]->id);

    dsec_killed *killed;
    const char *first = found->items[0]->id;
    assert_ok(dsec_sandbox_kill_many(&killed, client, OPTS(dsec_selection, .ids = LIST("absent", first)), &err));
    hold(killed);
    assert_true(killed->ids.count == 1 && killed->unknown_ids.count == 1);
    assert_string_equal(killed->ids.items[0], first);
    assert_string_equal(killed->unknown_ids.items[0], "absent");
    assert_ok(dsec_sandbox_kill_many(&killed, client, OPTS(dsec_selection, .labels = LIST(labels[1])), &err));
    assert_int_equal(((dsec_killed *)hold(killed))->ids.count, COUNT - 1);
    assert_int_equal(list(labels[0], 0)->count, 0);
    assert_int_equal(list(labels[0], DSEC_LIST_ENDED)->count, COUNT);
    assert_string_equal(output_of("echo spared"), "spared\n");
}

int main(int argc, char **argv) {
    const struct CMUnitTest cases[] = {
        SANDBOX_CASE(the_node_is_listed),
        CASE(every_option_reaches_the_sandbox_and_comes_back),
        CASE(waiting_gives_the_main_commands_ending),
        QUEUE_CASE(a_shortened_lifetime_ends_a_wait),
        SANDBOX_CASE(errors_carry_the_daemons_code_and_words),
        CASE(a_key_makes_a_create_repeatable),
        QUEUE_CASE(a_list_spans_pages_and_labels_select),
    };
    return RUN_CASES(cases, argc, argv);
}
