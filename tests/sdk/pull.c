/* Pulling $DSEC_TEST_REFERENCE, an image of two layers in a registry that wants $DSEC_TEST_USER and _PASSWORD. */
#include "support.h"

static dsec_pull_opts logged_in(const char *name) {
    dsec_pull_opts opts = DSEC_PULL_OPTS_INIT;
    opts.name = name;
    opts.username = variable("DSEC_TEST_USER");
    opts.password = variable("DSEC_TEST_PASSWORD");
    return opts;
}

static void count_steps(void *count, const dsec_progress *progress) {
    if (*progress->step) ++*(int *)count;
}

TEST(a_pull_needs_its_login_unless_the_image_is_there) {
    const char *reference = variable("DSEC_TEST_REFERENCE");
    assert_refused(dsec_image_pull(NULL, client, reference, NULL, &err), EACCES, "");
    int steps = 0;
    dsec_pull_opts opts = logged_in(NULL);
    opts.on_progress = count_steps;
    opts.context = &steps;
    dsec_image *pulled, *again;
    assert_ok(dsec_image_pull(&pulled, client, reference, &opts, &err));
    hold(pulled);
    assert_string_equal(pulled->name, reference);
    assert_non_null(strstr(pulled->source, "@sha256:"));
    assert_int_equal(pulled->layer_count, 2);
    assert_true(steps > 0);
    assert_ok(dsec_image_pull(&again, client, reference, OPTS(dsec_pull_opts, .flags = DSEC_PULL_IF_MISSING), &err));
    assert_string_equal(((dsec_image *)hold(again))->digest, pulled->digest);
    assert_ok(dsec_image_remove(client, reference, &err));
}

TEST(an_async_pull_gives_progress_and_then_the_image) {
    const char *reference = variable("DSEC_TEST_REFERENCE");
    dsec_pull_opts opts = logged_in("sdk/async");
    assert_ok(dsec_image_pull_async(NULL, queue, NULL, reference, &opts, &err));
    assert_string_not_equal(next_event(DSEC_EVENT_PROGRESS)->progress->step, "");
    dsec_event *event;
    do assert_ok(dsec_queue_next(&event, queue, -1, &err));
    while (((dsec_event *)hold(event))->type == DSEC_EVENT_PROGRESS);
    require(event->type == DSEC_EVENT_DONE && event->image);
    assert_string_equal(event->image->name, "sdk/async");
    assert_ok(dsec_image_remove(client, "sdk/async", &err));
    opts.on_progress = count_steps;
    assert_refused(dsec_image_pull_async(NULL, queue, NULL, reference, &opts, &err), EINVAL, "on_progress");
}

int main(int argc, char **argv) {
    const struct CMUnitTest cases[] = {
        CASE(a_pull_needs_its_login_unless_the_image_is_there),
        QUEUE_CASE(an_async_pull_gives_progress_and_then_the_image),
    };
    return RUN_CASES(cases, argc, argv);
}
