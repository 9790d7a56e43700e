/* Tasks over a test double of the pools, whose orders each case ends by hand. */
#include "base/memory.h"
#include "base/text.h"
#include "calls/tasks.h"
#include "quota/amount.h"
#include "unit/base/support.h"

#include <stdio.h>
#include <string.h>
#include <utlist.h>

#define CAUSE(name) DSEC__V1__EXEC_CAUSE__EXEC_CAUSE_##name
#define BYTES(text) ((ProtobufCBinaryData){strlen(text), (uint8_t *)(text)})

struct order {
    struct order_request request;
    struct order *prev, *next;
};

static struct order *orders;
static struct digest image; /* what steps run on now */
static bool is_image_known;
static struct project_terms terms;

struct order *pools_order(struct pools *pools, const struct order_request *request) {
    (void)pools;
    struct order *order = must_new(struct order);
    order->request = *request;
    DL_APPEND(orders, order);
    return order;
}

void order_cancel(struct order *order) {
    DL_DELETE(orders, order);
    free(order);
}

bool pools_peek_stack(struct digest *out, struct pools *pools, const char *project, const Dsec__V1__Task *task) {
    (void)pools, (void)project, (void)task;
    if (is_image_known) *out = image;
    return is_image_known;
}

struct project_terms pools_read_terms(const struct pools *pools, const char *project) {
    (void)pools, (void)project;
    return terms;
}

struct pools_load pools_read_load(const struct pools *pools) {
    (void)pools;
    return (struct pools_load){.processors = 3};
}

static uv_loop_t loop;
static struct languages *languages;
static struct tasks *tasks;

struct client {
    struct task *task; /* NULL once it is gone */
    Dsec__V1__Task *message;
    struct client *victim; /* whom its next response cancels */
    size_t runs;
    bool is_running;
    char log[700];
};

static void leave(struct client *client) {
    free(client->message);
    client->message = NULL;
    client->task = NULL;
}

static void cancel(struct client *client) {
    if (client->task) task_cancel(client->task);
    leave(client);
}

static void on_response(void *owner, Dsec__V1__CallResponse *response) {
    struct client *client = owner;
    assert_non_null(client->task);
    char *end = strchr(client->log, '\0');
    size_t room = sizeof client->log - strlen(client->log);
    if (response->outcome_case == DSEC__V1__CALL_RESPONSE__OUTCOME_ERROR) {
        snprintf(end, room, "%s: %s", response->error->name, response->error->message);
    } else if (response->outcome_case == DSEC__V1__CALL_RESPONSE__OUTCOME_COMPILED) {
        assert_int_equal(response->compiled->n_files, 0);
        snprintf(end, room, "%s=%d ", response->compiled->cached ? "cached" : "compiled",
                 response->compiled->result->exit_code);
        response->compiled->result->exit_code = 99; /* which must not reach the cache */
    } else {
        snprintf(end, room, "%u=%d ", response->input, response->ran->result->exit_code);
        client->runs++;
    }
    if (response->last) leave(client);
    if (client->victim) cancel(client->victim);
}

static void on_running(void *owner, bool is_running) {
    struct client *client = owner;
    assert_true(client->task && client->is_running != is_running);
    client->is_running = is_running;
}

static void turn(void) {
    uv_run(&loop, UV_RUN_DEFAULT);
}

static Dsec__V1__Task task_of(const char *language, const char *code) {
    Dsec__V1__Task message = DSEC__V1__TASK__INIT;
    message.image = "base";
    message.language = (char *)language;
    message.code = BYTES(code);
    return message;
}

static Dsec__V1__Task with_inputs(Dsec__V1__Task message, size_t count) {
    static ProtobufCBinaryData inputs[10000];
    for (size_t i = 0; i < count; i++) inputs[i] = (ProtobufCBinaryData){i, (uint8_t *)inputs};
    message.inputs = inputs;
    message.n_inputs = count;
    return message;
}

static void start_in(const char *project, struct client *client, Dsec__V1__Task message) {
    static const struct task_events events = {on_response, on_running};
    *client = (struct client){.message = must_copy(&message, sizeof message)};
    client->task = task_start(tasks, project, client->message, &events, client);
    turn();
}

static void start(struct client *client, Dsec__V1__Task message) {
    start_in("ours", client, message);
}

static size_t order_count(void) {
    size_t count = 0;
    for (struct order *order = orders; order; order = order->next) count++;
    return count;
}

static const char *program_of(const struct order *order) {
    assert_non_null(order);
    if (order && order->request.only_looks) return "a look";
    return order ? (const char *)order->request.step.argv.items[0].data : "";
}

static bool holds(ProtobufCBinaryData bytes, const char *text) {
    return memmem(bytes.data, bytes.len, text, strlen(text));
}

/* A compiler's product is the name of the image that it ran on. */
static void end_as(struct order *order, Dsec__V1__ExecCause cause, int status, Dsec__V1__Blame blame) {
    struct order_request request = order->request;
    if (request.on_running) request.on_running(request.owner, true);
    Dsec__V1__ExecResult result = DSEC__V1__EXEC_RESULT__INIT;
    result.cause = cause;
    result.exit_code = status;
    result.blame = blame;
    Dsec__V1__CallFile file = DSEC__V1__CALL_FILE__INIT, *files[] = {&file};
    file.path = "main";
    file.content = BYTES(image.hex);
    Dsec__V1__StepResult step = DSEC__V1__STEP_RESULT__INIT;
    step.result = &result;
    step.stderr = BYTES("it\n  said \xff\n");
    step.files = files;
    step.n_files = request.step.fetch_count > 0 && status == 0;
    order_cancel(order);
    request.on_end(request.owner, request.only_looks ? NULL : &step, &image, NULL);
    turn();
}

/* These end the oldest order, which has to be for that program. */
static void ends(const char *program, Dsec__V1__ExecCause cause, int status) {
    assert_string_equal(program_of(orders), program);
    end_as(orders, cause, status, DSEC__V1__BLAME__BLAME_WORKLOAD);
}

static void exits(const char *program, int status) {
    ends(program, CAUSE(EXITED), status);
}

static void replace_image(void) {
    digest_of_bytes(&image, image.hex, strlen(image.hex));
}

static int set_up(void **state) {
    (void)state;
    replace_image();
    is_image_known = true;
    terms = (struct project_terms){1, AMOUNT_NO_LIMIT};
    if (uv_loop_init(&loop) < 0 || languages_load(&languages, NULL, NULL) < 0) return -1;
    tasks = tasks_new(&loop, NULL, languages, MIB);
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    tasks_close(tasks);
    languages_free(languages);
    turn();
    return orders ? -1 : uv_loop_close(&loop);
}

static struct client a, b, c;

static void many_inputs_are_run_a_few_at_a_time_and_not_while_held(void **state) {
    (void)state;
    start(&a, with_inputs(task_of("python", "x"), 10000));
    assert_int_equal(order_count(), 6);
    assert_int_equal(orders->request.forked_argv.count, 2);
    for (struct order *order = orders; order; order = order->next)
        order->request.on_running(order->request.owner, true);
    task_hold(a.task, true);
    while (orders) exits("python3", 0);
    assert_true(a.runs == 6 && !a.is_running);
    task_hold(a.task, false);
    turn();
    for (size_t input = 6; input < 10000; input++) {
        assert_true(order_count() <= 6 && orders->request.step.input.len == input);
        exits("python3", 0);
    }
    assert_true(!a.task && a.runs == 10000);
}

static void a_hold_withdraws_the_steps_that_wait(void **state) {
    (void)state;
    start(&a, with_inputs(task_of("c", "x"), 3));
    task_hold(a.task, true);
    turn();
    assert_null(orders);
    task_hold(a.task, false);
    turn();
    exits("gcc", 0);
    orders->request.on_running(orders->request.owner, true);
    task_hold(a.task, true);
    exits("./main", 0);
    assert_null(orders);
    task_hold(a.task, false);
    turn();
    while (orders) exits("./main", 0);
    assert_true(!a.task && a.runs == 3);
}

static void a_step_that_is_queued_again_is_not_running(void **state) {
    (void)state;
    start(&a, task_of("c", "x"));
    for (int step = 0; step < 2; step++) {
        for (int is_running = 1; is_running >= 0; is_running--) {
            orders->request.on_running(orders->request.owner, is_running);
            turn();
            assert_int_equal(a.is_running, is_running);
        }
        exits(step ? "./main" : "gcc", 0);
    }
}

static void assert_limits(uint32_t millicpus, uint64_t memory_bytes) {
    const Dsec__V1__CallLimits *limits = orders->request.step.limits;
    assert_true(limits->millicpus == millicpus && limits->memory_bytes == memory_bytes);
    assert_int_equal(limits->scratch_bytes, memory_bytes / 2);
}

static void only_default_limits_are_fitted_to_the_quota(void **state) {
    (void)state;
    terms.quota = (struct amount){1, 500, 256 * MIB};
    start(&a, task_of("c", "x"));
    for (int step = 0; step < 4; step++) { /* the last two are the probe's */
        assert_limits(500, 256 * MIB);
        exits(step % 2 ? "./main" : "gcc", step == 1);
    }
    Dsec__V1__Task message = task_of("bash", "x");
    terms.quota = (struct amount){1, 64000, 64 * GIB};
    start(&a, message);
    assert_limits(1000, 2 * GIB);
    cancel(&a);
    terms.quota = (struct amount){0};
    start(&a, message);
    assert_limits(10, 8 * MIB);
    cancel(&a);

    Dsec__V1__CallLimits limits = DSEC__V1__CALL_LIMITS__INIT;
    limits.millicpus = 2000;
    limits.scratch_bytes = 100 * MIB;
    message.run_limits = &limits;
    start(&a, message);
    assert_limits(2000, 200 * MIB);
    cancel(&a);
}

static void tasks_share_a_compilation_that_outlives_its_first_owner(void **state) {
    (void)state;
    start(&a, task_of("c++", "x"));
    orders->request.on_running(orders->request.owner, true);
    start(&b, task_of("cpp", "x"));
    start(&c, with_inputs(task_of("cpp", "x"), 2));
    assert_true(order_count() == 1 && a.is_running && b.is_running && !orders->request.takes_devices);
    cancel(&a);
    assert_string_equal(orders->request.task->image, "base");
    exits("g++", 0);
    assert_true(order_count() == 3 && !b.is_running && orders->request.takes_devices);
    assert_string_equal(orders->request.step.files[1]->path, "main");
    while (orders) exits("./main", 0);
    assert_string_equal(b.log, "compiled=0 0=0 ");
    assert_string_equal(c.log, "cached=0 0=0 1=0 ");

    start(&a, task_of("cpp", "x"));
    exits("./main", 0);
    assert_string_equal(a.log, "cached=0 0=0 ");
    start(&a, task_of("cpp", "y"));
    cancel(&a);
    assert_null(orders);
}

static void the_cache_waits_to_learn_what_an_image_is_now(void **state) {
    (void)state;
    is_image_known = false;
    for (int time = 0; time < 3; time++) {
        if (time == 2) replace_image();
        start(&a, task_of("c", "x"));
        if (time > 0) exits("a look", 0);
        if (time != 1) exits("gcc", 0);
        exits("./main", 0);
        assert_string_equal(a.log, time == 1 ? "cached=0 0=0 " : "compiled=0 0=0 ");
    }
}

static bool compiles_afresh(const char *project, Dsec__V1__Task message) {
    start_in(project, &a, message);
    bool is_afresh = strcmp(program_of(orders), "./main") != 0;
    cancel(&a);
    return is_afresh;
}

#define assert_matters(matters, change)                        \
    do {                                                       \
        Dsec__V1__Task t = task_of("c", "x");                  \
        change;                                                \
        assert_int_equal(compiles_afresh("ours", t), matters); \
    } while (0)

static void whatever_can_matter_to_the_compiler_is_in_the_key(void **state) {
    (void)state;
    start(&a, task_of("c", "x"));
    exits("gcc", 0);
    exits("./main", 0);
    Dsec__V1__CallFile file = DSEC__V1__CALL_FILE__INIT, *files[] = {&file};
    file.path = "a.h";
    Dsec__V1__CallLimits limits = DSEC__V1__CALL_LIMITS__INIT;
    limits.timeout_ms = 5;
    ProtobufCBinaryData word = BYTES("A=b");
    assert_true(compiles_afresh("theirs", task_of("c", "x")));
    assert_matters(true, t.code = word);
    assert_matters(true, t.language = "cpp");
    assert_matters(true, t.user = "nobody");
    assert_matters(true, (t.env = &word, t.n_env = 1));
    assert_matters(true, (t.files = files, t.n_files = 1));
    assert_matters(true, t.compile_limits = &limits);
    assert_matters(false, t.run_limits = &limits);
    assert_matters(false, (t.args = t.inputs = &word, t.n_args = t.n_inputs = 1));
    assert_matters(true, terms.serial++);
    assert_matters(false, terms.serial--);
    assert_matters(true, replace_image());
}

static void a_plain_compile_error_is_kept_and_a_limit_or_a_fault_is_not(void **state) {
    (void)state;
    static const Dsec__V1__ExecCause limits[] = {CAUSE(TIMEOUT), CAUSE(OUT_OF_MEMORY), CAUSE(PROCESS_LIMIT),
                                                 CAUSE(OUTPUT_LIMIT), CAUSE(DISK_FULL)};
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        start(&a, task_of("c", "x"));
        ends("gcc", limits[i], 137);
        assert_string_equal(a.log, "compiled=137 ");
    }
    start(&a, task_of("c", "x"));
    end_as(orders, CAUSE(EXITED), 1, DSEC__V1__BLAME__BLAME_PLATFORM);
    start(&a, task_of("c", "x"));
    exits("gcc", 1);
    assert_string_equal(a.log, "");
    assert_true(holds(orders->request.step.files[0]->content, "#include <stdio.h>\nint main"));
    exits("gcc", 0);
    exits("./main", 0);
    assert_string_equal(a.log, "compiled=1 ");
    start(&a, task_of("c", "x"));
    assert_string_equal(a.log, "cached=1 ");
}

static void a_failure_waits_for_one_probe_of_each_image(void **state) {
    (void)state;
    start(&a, with_inputs(task_of("bash", "exit 127"), 2));
    start(&b, task_of("bash", "exit 3"));
    exits("bash", 127);
    exits("bash", 0);
    exits("bash", 3);
    assert_string_equal(a.log, "1=0 ");
    exits("bash", 0);
    assert_string_equal(a.log, "1=0 0=127 ");
    assert_string_equal(b.log, "0=3 ");
    start(&a, task_of("bash", "exit 4"));
    exits("bash", 4);
    assert_string_equal(a.log, "0=4 ");

    replace_image();
    for (int time = 0; time < 2; time++) {
        start(&a, task_of("bash", "exit 4"));
        exits("bash", 4);
        if (time == 0) exits("bash", 2);
        assert_string_equal(a.log, "ENOEXEC: image \"base\" cannot run bash with \"bash\": even a trivial program ends "
                                   "with status 2: it said ?");
    }
}

static void a_probe_that_shows_nothing_is_not_believed(void **state) {
    (void)state;
    start(&a, task_of("bash", "x"));
    exits("bash", 1);
    ends("bash", CAUSE(OUT_OF_MEMORY), 137);
    assert_string_equal(a.log, "0=1 ");
    start(&a, task_of("bash", "x"));
    exits("bash", 1);
    end_as(orders, CAUSE(TIMEOUT), 124, DSEC__V1__BLAME__BLAME_PLATFORM);
    assert_true(text_starts_with(a.log, "EIO: the node could not check"));

    /* The image that failed lacked the toolchain, perhaps, and the one that was probed has it. */
    start(&a, task_of("bash", "x"));
    exits("bash", 1);
    replace_image();
    exits("bash", 0);
    exits("bash", 0);
    assert_string_equal(a.log, "0=0 ");
}

static void a_probe_that_spans_two_images_vouches_for_neither(void **state) {
    (void)state;
    start(&a, task_of("c", "x"));
    exits("gcc", 1);
    exits("gcc", 0);
    replace_image();
    start(&b, task_of("c", "y"));
    end_as(orders->next, CAUSE(EXITED), 1, DSEC__V1__BLAME__BLAME_WORKLOAD);
    cancel(&a);
    exits("./main", 0);
    assert_string_equal(b.log, "");
    exits("gcc", 1);
    assert_true(text_starts_with(b.log, "ENOEXEC: image \"base\" cannot compile c"));
}

static void only_a_toolchain_that_does_not_start_is_an_error(void **state) {
    (void)state;
    start(&a, task_of("go", "x"));
    ends("go", CAUSE(NOT_STARTED), 127);
    assert_true(text_starts_with(a.log, "ENOEXEC: image \"base\" cannot compile go with \"go\""));
    start(&a, with_inputs(task_of("js", "x"), 3));
    ends("node", CAUSE(NOT_STARTED), 127);
    assert_true(text_starts_with(a.log, "ENOEXEC: image \"base\" cannot run node with \"node\"") && !orders);
    start(&a, task_of("go", "package other"));
    exits("go", 0);
    ends("./main", CAUSE(NOT_STARTED), 126);
    exits("go", 0);
    exits("./main", 0);
    assert_string_equal(a.log, "compiled=0 0=126 ");
}

static void no_result_comes_from_a_program_of_another_image(void **state) {
    (void)state;
    start(&a, with_inputs(task_of("c", "x"), 3));
    exits("gcc", 0);
    exits("./main", 0);
    replace_image();
    exits("./main", 9);
    exits("gcc", 0);
    assert_true(holds(orders->request.step.files[1]->content, image.hex));
    while (orders) exits("./main", 0);
    assert_string_equal(a.log, "compiled=0 0=0 1=0 2=0 ");

    start(&a, task_of("c", "x"));
    replace_image();
    exits("./main", 0);
    ends("gcc", CAUSE(TIMEOUT), 124);
    assert_true(text_starts_with(a.log, "cached=0 EIO: image \"base\" was replaced"));
}

static void blanks_are_filled_in_and_their_paths_kept_free(void **state) {
    (void)state;
    Dsec__V1__Task message = task_of("java", "public class Two {}");
    start(&a, message);
    struct step_request step = orders->request.step;
    assert_string_equal(step.files[0]->path, "Two.java");
    assert_true(holds(step.argv.items[1], "=2147483648") && holds(step.argv.items[step.argv.count - 1], "Two.java"));
    cancel(&a);
    Dsec__V1__CallFile file = DSEC__V1__CALL_FILE__INIT, *files[] = {&file};
    message.files = files;
    message.n_files = 1;
    static char *const taken[] = {"./Two.java", "/sandbox/classes/A.class", "/sandbox"};
    for (size_t i = 0; i < COUNT_OF(taken); i++) {
        file.path = taken[i];
        start(&a, message);
        assert_true(text_starts_with(a.log, "EINVAL: the file") && !orders);
    }
}

/* Under the sanitizers, this also shows that nothing is used after it is gone. */
static void every_task_ends_whatever_happens_around_it(void **state) {
    (void)state;
    static struct client clients[6];
    static const char *const names[] = {"c", "bash", "c", "cobol"};
    size_t answered = 0;
    for (int round = 0; round < 20000 || orders; round++) {
        struct client *client = &clients[random_below(COUNT_OF(clients))];
        uint64_t event = round < 20000 ? random_below(40) : 40;
        if (event < 10 && !client->task) {
            answered += client->runs;
            start(client, with_inputs(task_of(names[random_below(4)], random_below(2) ? "x" : "y"), random_below(9)));
        } else if (event == 10) {
            cancel(client);
        } else if (event == 11) {
            client->victim = &clients[random_below(COUNT_OF(clients))];
        } else if (event == 13 && client->task) {
            task_hold(client->task, true);
            turn();
            if (client->task) task_hold(client->task, false);
            turn();
        } else if (event == 12) {
            replace_image();
            is_image_known = random_below(2);
        } else if (orders) {
            struct order *order = orders;
            for (uint64_t skip = random_below(order_count()); skip > 0; skip--) order = order->next;
            end_as(order, CAUSE(EXITED), random_below(8) == 0, DSEC__V1__BLAME__BLAME_WORKLOAD);
        }
    }
    turn();
    for (size_t i = 0; i < COUNT_OF(clients); i++) assert_null(clients[i].task);
    assert_true(answered > 1000);
}

#define task_test(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        task_test(many_inputs_are_run_a_few_at_a_time_and_not_while_held),
        task_test(a_hold_withdraws_the_steps_that_wait),
        task_test(a_step_that_is_queued_again_is_not_running),
        task_test(only_default_limits_are_fitted_to_the_quota),
        task_test(tasks_share_a_compilation_that_outlives_its_first_owner),
        task_test(the_cache_waits_to_learn_what_an_image_is_now),
        task_test(whatever_can_matter_to_the_compiler_is_in_the_key),
        task_test(a_plain_compile_error_is_kept_and_a_limit_or_a_fault_is_not),
        task_test(a_failure_waits_for_one_probe_of_each_image),
        task_test(a_probe_that_shows_nothing_is_not_believed),
        task_test(a_probe_that_spans_two_images_vouches_for_neither),
        task_test(only_a_toolchain_that_does_not_start_is_an_error),
        task_test(no_result_comes_from_a_program_of_another_image),
        task_test(blanks_are_filled_in_and_their_paths_kept_free),
        task_test(every_task_ends_whatever_happens_around_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
