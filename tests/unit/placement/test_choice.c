#include "unit/placement/rig.h"

static uint32_t most_placed(const struct rig *rig) {
    uint32_t most = 0;
    for (uint32_t i = 0; i < rig->count; i++)
        if (rig->nodes[i].placed > most) most = rig->nodes[i].placed;
    return most;
}

static void cache(struct rig *rig, node_id node, const uint64_t *images, size_t count) {
    rig->nodes[node].member.summary = summary_new(images, count);
    rig_report(rig, node);
}

/* Leaves no trace of the sandbox but the memory of its images. */
static node_id place_and_wait(struct rig *rig) {
    node_id node = rig_place(rig);
    placer_release(rig->placer, node, 1, NULL, rig->now_ns);
    rig->now_ns += 60 * NS_PER_S;
    return node;
}

static void a_burst_of_one_image_is_shared_out_before_any_node_has_answered(void **state) {
    (void)state;
    for (uint32_t count = 2; count <= RIG_NODES_MAX; count += 1 + count / 2) {
        struct rig *rig = rig_new(count, 1000);
        for (uint32_t i = 0; i < 100 * count; i++) rig_place(rig);
        assert_in_range(most_placed(rig), 100, 106);
        rig_free(rig);
    }
}

static void the_small_excesses_of_many_front_ends_do_not_add_up_at_one_node(void **state) {
    (void)state;
    uint32_t totals[RIG_NODES_MAX] = {0};
    for (int front = 0; front < 32; front++) {
        struct rig *rig = rig_new(RIG_NODES_MAX, 1000);
        for (int i = 0; i < 6 * RIG_NODES_MAX; i++) totals[rig_place(rig)]++;
        rig_free(rig);
    }
    for (size_t i = 0; i < RIG_NODES_MAX; i++) assert_in_range(totals[i], 0, 32 * 6 * 115 / 100);
}

static void a_trickle_of_one_image_does_not_pile_up_where_it_is_cached(void **state) {
    (void)state;
    struct rig *rig = rig_new(3, 16384);
    for (int i = 0; i < 90; i++, rig->now_ns += 60 * NS_PER_S) {
        node_id node = rig_run(rig);
        if (rig->nodes[node].placed == 1) cache(rig, node, &rig->image, 1);
    }
    assert_in_range(most_placed(rig), 30, 45);
    rig_free(rig);
}

static void front_ends_agree_on_a_stack_wherever_its_rare_image_lies(void **state) {
    (void)state;
    for (size_t rare = 0; rare < 3; rare++) {
        struct rig *one = rig_new(40, 1000), *other = rig_new(40, 1000);
        uint64_t stack[] = {summary_hash("base"), summary_hash("compiler"), summary_hash("agent")};
        for (node_id id = 0; id < 40; id++) {
            cache(one, id, stack, 3);
            cache(other, id, stack, 3);
        }
        one->demand.images = other->demand.images = stack;
        one->demand.image_count = other->demand.image_count = 3;
        for (int task = 0; task < 400; task++) {
            stack[rare] = rng_next(&one->rng);
            assert_int_equal(place_and_wait(one), place_and_wait(other));
        }
        assert_in_range(most_placed(one), 10, 40);
        rig_free(one);
        rig_free(other);
    }
}

static void a_node_that_leaves_moves_only_its_own_images(void **state) {
    (void)state;
    struct rig *whole = rig_new(20, 1000), *lesser = rig_new(20, 1000);
    placer_forget(lesser->placer, 7);
    for (int task = 0; task < 300; task++) {
        whole->image = lesser->image = rng_next(&whole->rng);
        node_id before = place_and_wait(whole), after = place_and_wait(lesser);
        assert_int_equal(before == after, before != 7);
    }
    rig_free(whole);
    rig_free(lesser);
}

static void an_image_turned_away_from_its_home_goes_where_it_is_cached(void **state) {
    (void)state;
    struct rig *rig = rig_new(4, 1000), *probe = rig_new(4, 1000);
    node_id home = rig_place(probe), holder = (home + 2) % 4;
    rig->nodes[home].member.load.memory_pressure = 90;
    rig_report(rig, home);
    cache(rig, holder, &rig->image, 1);
    assert_int_equal(rig_place(rig), holder);
    rig_free(rig);
    rig_free(probe);
}

static void it_follows_its_own_last_choice_before_any_summary_shows_it(void **state) {
    (void)state;
    struct rig *rig = rig_new(RIG_NODES_MAX, 1000), *probe = rig_new(RIG_NODES_MAX, 1000);
    node_id home = rig_place(probe);
    rig->nodes[home].member.load.starting = 900;
    rig_report(rig, home);
    node_id first = rig_place(rig);
    assert_int_not_equal(first, home);
    assert_int_equal(rig_place(rig), first);
    assert_int_equal(rig_place(rig), first);
    rig_free(rig);
    rig_free(probe);
}

static void each_sign_of_load_counts_against_a_node(void **state) {
    (void)state;
    const struct member_load loads[] = {
        {.sandboxes = 500}, {.starting = 500}, {.memory_used = 90}, {.cpu_pressure = 90}, {.memory_pressure = 30}};
    for (size_t i = 0; i < COUNT_OF(loads); i++) {
        for (node_id loaded = 0; loaded < 2; loaded++) {
            struct rig *rig = rig_new(2, 1000);
            rig->nodes[loaded].member.load = loads[i];
            rig->nodes[loaded].member.load.stamp_ms = 1;
            cache(rig, 0, &rig->image, 1);
            cache(rig, 1, &rig->image, 1);
            assert_int_not_equal(rig_place(rig), loaded);
            rig_free(rig);
        }
    }
}

static void an_old_report_of_queued_starts_fades(void **state) {
    (void)state;
    struct rig *rig = rig_new(8, 1000);
    node_id home = place_and_wait(rig);
    rig->nodes[home].member.load.starting = 900;
    rig_report(rig, home);
    rig->now_ns += 10 * NS_PER_S;
    assert_int_equal(rig_place(rig), home);
    rig_free(rig);
}

static void a_node_three_times_the_size_takes_three_times_as_many(void **state) {
    (void)state;
    struct rig *rig = rig_new(2, 1000);
    rig->nodes[1].profile.max_sandboxes = 3000;
    rig_restart(rig, 1);
    for (int i = 0; i < 800; i++) rig_run(rig);
    assert_in_range(rig->nodes[1].placed, 560, 640);
    rig_free(rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_burst_of_one_image_is_shared_out_before_any_node_has_answered),
        cmocka_unit_test(the_small_excesses_of_many_front_ends_do_not_add_up_at_one_node),
        cmocka_unit_test(a_trickle_of_one_image_does_not_pile_up_where_it_is_cached),
        cmocka_unit_test(front_ends_agree_on_a_stack_wherever_its_rare_image_lies),
        cmocka_unit_test(a_node_that_leaves_moves_only_its_own_images),
        cmocka_unit_test(an_image_turned_away_from_its_home_goes_where_it_is_cached),
        cmocka_unit_test(it_follows_its_own_last_choice_before_any_summary_shows_it),
        cmocka_unit_test(each_sign_of_load_counts_against_a_node),
        cmocka_unit_test(an_old_report_of_queued_starts_fades),
        cmocka_unit_test(a_node_three_times_the_size_takes_three_times_as_many),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
