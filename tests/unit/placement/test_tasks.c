#include "unit/placement/rig.h"

enum { FRONT_ONLY = 1000 };

static struct rig *rig_for_tasks(uint32_t count, uint32_t processors, node_id self) {
    struct rig *rig = rig_new(count, 10);
    placer_free(rig->placer);
    rig->placer = placer_new_for_tasks(80, self);
    for (node_id id = 0; id < count; id++) {
        rig_report(rig, id);
        placer_report_steps(rig->placer, id, processors, 0, 0);
    }
    return rig;
}

static struct task_traits any_task(void) {
    return (struct task_traits){.pool = rng_mix(1 + random_below(UINT32_MAX)), .steps = 1};
}

static node_id place(struct rig *rig, struct task_traits traits) {
    node_id node = 0;
    assert_int_equal(placer_choose_for_task(&node, rig->placer, &rig->demand, &traits, rig->now_ns, &rig->rng), PLACED);
    rig->nodes[node].placed++;
    return node;
}

static node_id run(struct rig *rig, struct task_traits traits) {
    node_id node = place(rig, traits);
    placer_release(rig->placer, node, traits.steps, NULL, rig->now_ns);
    return node;
}

static uint32_t any_count(void) {
    return 2 + (uint32_t)random_below(RIG_NODES_MAX - 1);
}

static void this_node_takes_tasks_while_it_has_a_free_processor(void **state) {
    (void)state;
    for (int round = 0; round < 30; round++) {
        uint32_t count = any_count(), processors = 1 + (uint32_t)random_below(64);
        node_id self = (node_id)random_below(count);
        struct rig *rig = rig_for_tasks(count, processors, self);
        for (uint32_t i = 0; i < processors; i++) assert_int_equal(place(rig, any_task()), self);
        assert_int_not_equal(place(rig, any_task()), self);
        rig_free(rig);
    }
}

static void serial_tasks_keep_to_one_warm_node_whichever_front_end_they_come_by(void **state) {
    (void)state;
    for (int round = 0; round < 20; round++) {
        uint32_t count = any_count();
        struct rig *one = rig_for_tasks(count, 4, FRONT_ONLY), *other = rig_for_tasks(count, 4, FRONT_ONLY);
        struct task_traits task = any_task();
        node_id first = run(one, task);
        for (int i = 0; i < 50; i++) assert_int_equal(run(i % 2 ? one : other, task), first);
        rig_free(one);
        rig_free(other);
    }
}

static void a_program_goes_back_to_where_it_was_compiled(void **state) {
    (void)state;
    for (int round = 0; round < 20; round++) {
        struct rig *rig = rig_for_tasks(any_count(), 4, 0);
        struct task_traits task = any_task();
        task.program = any_task().pool;
        placer_report_steps(rig->placer, 0, 4, 100, 0);
        node_id compiler = run(rig, task);
        assert_int_not_equal(compiler, 0);
        placer_report_steps(rig->placer, 0, 4, 0, 0);
        assert_int_equal(run(rig, task), compiler);
        rig_free(rig);
    }
}

static void one_image_fills_the_whole_cluster_evenly(void **state) {
    (void)state;
    for (int round = 0; round < 20; round++) {
        uint32_t count = any_count(), processors = 4 + (uint32_t)random_below(12), share = 4 * processors;
        struct rig *rig = rig_for_tasks(count, processors, round % 2 ? 0 : FRONT_ONLY);
        struct task_traits task = any_task();
        task.program = round % 4 < 2 ? 0 : any_task().pool;
        assert_int_equal(placer_processors(rig->placer), count * processors);
        for (uint32_t i = 0; i < share * count; i++) place(rig, task);
        for (node_id id = 0; id < count; id++)
            assert_in_range(rig->nodes[id].placed, processors, share + 2 * processors);
        rig_free(rig);
    }
}

static void shares_go_by_processors_and_by_what_others_have_sent(void **state) {
    (void)state;
    struct rig *rig = rig_for_tasks(3, 8, FRONT_ONLY);
    placer_report_steps(rig->placer, 1, 24, 0, 0);
    placer_report_steps(rig->placer, 2, 8, 1000, 0);
    struct task_traits task = any_task();
    for (int i = 0; i < 400; i++) place(rig, task);
    assert_in_range(rig->nodes[1].placed, 295, 305);
    assert_int_equal(rig->nodes[2].placed, 0);
    rig->now_ns += 60 * NS_PER_S;
    assert_int_equal(place(rig, task), 2);
    rig_free(rig);
}

static void a_task_of_many_inputs_counts_for_many(void **state) {
    (void)state;
    struct rig *rig = rig_for_tasks(4, 16, 0);
    struct task_traits task = any_task();
    task.steps = 32;
    for (int i = 0; i < 4; i++) assert_int_equal(rig->nodes[place(rig, task)].placed, 1);
    rig_free(rig);
}

static void no_task_goes_to_a_node_that_cannot_take_it(void **state) {
    (void)state;
    for (int round = 0; round < 20; round++) {
        uint32_t count = 2 + (uint32_t)random_below(20);
        struct rig *rig = rig_for_tasks(count, 2, 1);
        bool is_barred[RIG_NODES_MAX] = {0};
        for (node_id id = 1; id < count; id++) {
            struct rig_node *node = &rig->nodes[id];
            uint64_t reason = random_below(8);
            is_barred[id] = reason < 5;
            if (reason == 0) node->member.load.admission = ADMISSION_DRAINING;
            if (reason == 1) node->member.state = MEMBER_SILENT;
            if (reason == 2) node->is_linked = false;
            if (reason == 3) node->profile.front_only = true;
            if (reason == 4) node->profile.backends = "other";
            /* A node's limit on sandboxes says nothing about its room for tasks. */
            if (reason == 5) node->member.load.sandboxes = node->profile.max_sandboxes;
            rig_restart(rig, id);
        }
        for (uint32_t i = 0; i < 20 * count; i++) place(rig, any_task());
        for (node_id id = 0; id < count; id++) assert_int_equal(rig->nodes[id].placed == 0, is_barred[id]);
        rig_free(rig);
    }
}

static void a_cloud_node_takes_the_overflow_and_no_more_than_its_share(void **state) {
    (void)state;
    struct rig *rig = rig_for_tasks(2, 10, FRONT_ONLY);
    rig->nodes[1].profile.cloud = true;
    rig_restart(rig, 1);
    struct task_traits task = any_task();
    for (int i = 0; i < 8; i++) assert_int_equal(place(rig, task), 0);
    for (int i = 0; i < 10; i++) assert_int_equal(place(rig, task), 1);
    for (int i = 0; i < 182; i++) place(rig, task);
    assert_in_range(rig->nodes[1].placed, 99, 101);
    rig_free(rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(this_node_takes_tasks_while_it_has_a_free_processor),
        cmocka_unit_test(serial_tasks_keep_to_one_warm_node_whichever_front_end_they_come_by),
        cmocka_unit_test(a_program_goes_back_to_where_it_was_compiled),
        cmocka_unit_test(one_image_fills_the_whole_cluster_evenly),
        cmocka_unit_test(shares_go_by_processors_and_by_what_others_have_sent),
        cmocka_unit_test(a_task_of_many_inputs_counts_for_many),
        cmocka_unit_test(no_task_goes_to_a_node_that_cannot_take_it),
        cmocka_unit_test(a_cloud_node_takes_the_overflow_and_no_more_than_its_share),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
