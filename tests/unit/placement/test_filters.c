#include "cluster/rendezvous.h"
#include "unit/placement/rig.h"

static void placements_in_flight_fill_a_node_until_they_are_released(void **state) {
    (void)state;
    struct rig *rig = rig_new(7, 10);
    assert_int_equal(rig_fill(rig), 70);
    assert_int_equal(rig_try(rig), PLACEMENT_FULL);
    assert_false(placer_has_room(rig->placer));

    placer_release(rig->placer, 3, 2, NULL, 0);
    placer_release(rig->placer, 4, 10, &(struct member_load){.stamp_ms = 5, .sandboxes = 9}, 0);
    assert_true(placer_has_room(rig->placer));
    assert_int_equal(rig_fill(rig), 3);
    assert_int_equal(rig->nodes[3].placed, 12);
    assert_int_equal(rig->nodes[4].placed, 11);
    rig_free(rig);
}

static void a_node_that_may_come_back_means_full(void **state) {
    (void)state;
    for (int trouble = 0; trouble < 6; trouble++) {
        struct rig *rig = rig_new(2, 10);
        struct rig_node *node = &rig->nodes[1];
        node->profile.backends = "container,microvm";
        node->member.state = trouble == 0 ? MEMBER_SILENT : MEMBER_ALIVE;
        node->member.load.admission = trouble <= ADMISSION_STALLED ? trouble : ADMISSION_OPEN;
        node->is_linked = trouble != 4;
        node->member.load.memory_used = trouble == 5 ? 95 : 0;
        rig_restart(rig, 1);
        rig->demand.backend = "microvm";
        assert_int_equal(rig_try(rig), PLACEMENT_FULL);

        node->member.state = MEMBER_ALIVE;
        node->member.load = (struct member_load){.stamp_ms = 9, .memory_used = 94};
        node->is_linked = true;
        rig_report(rig, 1);
        assert_int_equal(rig_place(rig), 1);

        node->member.state = MEMBER_FENCED;
        rig_report(rig, 1);
        assert_int_equal(rig_try(rig), PLACEMENT_UNSUITED);
        rig_free(rig);
    }
}

static void only_a_node_that_offers_enough_devices_suits(void **state) {
    (void)state;
    static const char *const offers[] = {"", "a.com/gpu=1", "a.com/fpga=1,b.com/gpu=4", "a.com/mig=7"};
    static const struct {
        char *kind;
        uint32_t count;
        unsigned nodes;
    } cases[] = {{"gpu", 0, 1 << 1 | 1 << 2},
                 {"gpu", 2, 1 << 2},
                 {"gpu", 5, 0},
                 {"a.com/gpu", 1, 1 << 1},
                 {"mig", 7, 1 << 3},
                 {"pu", 1, 0},
                 {"a.com/gpu@0:1", 1, 1 << 1 | 1 << 3}};
    struct rig *rig = rig_new(COUNT_OF(offers), 10);
    for (node_id id = 0; id < COUNT_OF(offers); id++) {
        rig->nodes[id].profile.devices = offers[id];
        rig_restart(rig, id);
    }
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Dsec__V1__DeviceRequest want = {.kind = cases[i].kind, .count = cases[i].count}, *wants[] = {&want};
        rig->demand.devices = (struct device_wants){wants, 1};
        assert_int_equal(rig_fill(rig), 10 * __builtin_popcount(cases[i].nodes));
        assert_int_equal(rig_try(rig), cases[i].nodes ? PLACEMENT_FULL : PLACEMENT_UNSUITED);
        for (node_id id = 0; id < COUNT_OF(offers); id++) {
            assert_int_equal(rig->nodes[id].placed, cases[i].nodes >> id & 1 ? 10 : 0);
            placer_release(rig->placer, id, rig->nodes[id].placed, NULL, 0);
            rig->nodes[id].placed = 0;
        }
    }
    rig->demand.devices = (struct device_wants){0};
    assert_int_equal(rig_fill(rig), 40);
    rig_free(rig);
}

static void a_cluster_without_workers_is_full(void **state) {
    (void)state;
    struct rig *rig = rig_new(2, 10);
    rig->nodes[0].profile.front_only = true;
    rig_restart(rig, 0);
    rig->demand.backend = "contain";
    assert_int_equal(rig_try(rig), PLACEMENT_UNSUITED);
    placer_forget(rig->placer, 1);
    assert_int_equal(rig_try(rig), PLACEMENT_FULL);
    assert_false(placer_has_room(rig->placer));
    placer_release(rig->placer, 1, 1, NULL, 0);
    placer_forget(rig->placer, 1);
    rig_free(rig);
}

static void refusers_are_passed_over_and_not_held_against_other_demands(void **state) {
    (void)state;
    struct rig *rig = rig_new(3, 1);
    rig->demand.refusers = (node_id[]){0, 2, 1};
    rig->demand.refuser_count = 2;
    assert_int_equal(rig_place(rig), 1);
    assert_int_equal(rig_try(rig), PLACEMENT_FULL);
    rig->demand.refuser_count = 3;
    assert_int_equal(rig_try(rig), PLACEMENT_REFUSED);
    rig->demand.refuser_count = 0;
    assert_int_equal(rig_fill(rig), 2);
    rig_free(rig);
}

static void a_suspect_node_is_the_last_resort(void **state) {
    (void)state;
    struct rig *rig = rig_new(3, 10);
    rig->nodes[0].member.state = MEMBER_SUSPECT;
    rig->nodes[1].profile.cloud = true;
    rig_report(rig, 0);
    rig_restart(rig, 1);
    for (int i = 0; i < 20; i++) assert_int_not_equal(rig_place(rig), 0);
    assert_int_equal(rig_fill(rig), 10);
    rig_free(rig);
}

static struct rig *four_nodes_and_four_in_the_cloud(void) {
    struct rig *rig = rig_new(8, 100);
    for (node_id id = 4; id < 8; id++) {
        rig->nodes[id].profile.cloud = true;
        rig_restart(rig, id);
    }
    return rig;
}

static void the_cloud_takes_only_the_overflow(void **state) {
    (void)state;
    struct rig *rig = four_nodes_and_four_in_the_cloud();
    rig->nodes[0].member.load.memory_used = 80;
    rig_report(rig, 0);
    for (int i = 0; i < 3 * 80; i++) assert_in_range(rig_run(rig), 1, 3);
    for (int i = 0; i < 4 * 100; i++) assert_in_range(rig_run(rig), 4, 7);
    assert_int_equal(rig_fill(rig), 100 + 3 * 20);
    rig_free(rig);
}

static void what_the_cloud_refuses_fills_the_others_first(void **state) {
    (void)state;
    struct rig *rig = four_nodes_and_four_in_the_cloud();
    rig->demand.refusers = (node_id[]){5};
    rig->demand.refuser_count = 1;
    for (int i = 0; i < 4 * 100; i++) assert_in_range(rig_run(rig), 0, 3);
    assert_int_equal(rig_fill(rig), 3 * 100);
    rig_free(rig);
}

static void only_nodes_that_suit_count_towards_the_threshold(void **state) {
    (void)state;
    struct rig *rig = four_nodes_and_four_in_the_cloud();
    rig->nodes[2].profile.labels = rig->nodes[6].profile.labels = "disk=nvme";
    rig_restart(rig, 2);
    rig_restart(rig, 6);
    rig->demand.constraints = (const char *[]){"disk"};
    rig->demand.constraint_count = 1;
    for (int i = 0; i < 80; i++) assert_int_equal(rig_run(rig), 2);
    assert_int_equal(rig_run(rig), 6);
    rig_free(rig);
}

static void a_spread_keeps_its_nodes_until_one_is_fenced(void **state) {
    (void)state;
    struct rig *rig = rig_new(20, 5);
    rig->demand.spreads = &(struct spread){summary_hash("/team"), 3};
    rig->demand.spread_count = 1;
    node_id first = rig_place(rig);
    for (enum member_state s = MEMBER_SUSPECT; s <= MEMBER_SILENT; s++) {
        rig->nodes[first].member.state = s;
        rig->nodes[first].is_linked = false;
        rig_report(rig, first);
        assert_int_equal(rig_fill(rig), s == MEMBER_SUSPECT ? 10 : 0);
    }
    rig->nodes[first].member.state = MEMBER_FENCED;
    rig_report(rig, first);
    assert_int_equal(rig_fill(rig), 5);
    rig_free(rig);
}

static void the_later_of_two_reports_stands(void **state) {
    (void)state;
    struct rig *rig = rig_new(1, 10);
    struct member_load *gossiped = &rig->nodes[0].member.load;
    placer_release(rig->placer, 0, 0, &(struct member_load){.stamp_ms = 100, .sandboxes = 10}, 0);
    placer_release(rig->placer, 0, 0, &(struct member_load){.stamp_ms = 99}, 0);
    gossiped->stamp_ms = 99;
    rig_report(rig, 0);
    assert_false(placer_has_room(rig->placer));
    rig_report(rig, 0);
    assert_true(placer_has_room(rig->placer));
    rig_free(rig);
}

static void a_node_whose_clock_was_reset_is_heard_again(void **state) {
    (void)state;
    struct rig *rig = rig_new(1, 10);
    struct member_load before_reboot = {.stamp_ms = 1000000, .sandboxes = 10};
    placer_release(rig->placer, 0, 0, &before_reboot, 0);
    rig_restart(rig, 0);
    assert_true(placer_has_room(rig->placer));

    placer_release(rig->placer, 0, 0, &before_reboot, 0);
    assert_false(placer_has_room(rig->placer));
    rig->now_ns = 11 * NS_PER_S;
    rig_report(rig, 0);
    assert_true(placer_has_room(rig->placer));
    rig_free(rig);
}

/* The rest restates the rules with no caches, and compares the placer with that over random histories. */

static bool is_worker(const struct rig_node *node) {
    return node->member.profile && !node->profile.front_only && node->member.state != MEMBER_FENCED;
}

static bool is_within(const struct rig *rig, node_id id, size_t spread_count) {
    bool within[RIG_NODES_MAX];
    for (node_id i = 0; i < rig->count; i++) within[i] = is_worker(&rig->nodes[i]);
    for (size_t s = 0; s < spread_count; s++) {
        const struct spread *spread = &rig->demand.spreads[s];
        uint32_t above[RIG_NODES_MAX] = {0};
        for (node_id a = 0; a < rig->count; a++)
            for (node_id b = 0; b < rig->count; b++) {
                bool a_cloud = rig->nodes[a].profile.cloud, b_cloud = rig->nodes[b].profile.cloud;
                bool heavier = rendezvous_weight(spread->project, b) > rendezvous_weight(spread->project, a);
                above[a] += within[b] && (a_cloud == b_cloud ? heavier : a_cloud);
            }
        for (node_id i = 0; i < rig->count; i++) within[i] = within[i] && above[i] < spread->max_nodes;
    }
    return id < rig->count && within[id];
}

static bool is_open(const struct rig_node *node) {
    const struct member_load *load = &node->member.load;
    return is_worker(node) && node->is_linked && member_answers(&node->member) && load->admission == ADMISSION_OPEN &&
           load->sandboxes + node->placed < node->profile.max_sandboxes && load->memory_used < 95;
}

static void change_a_node(struct rig *rig) {
    node_id id = (node_id)random_below(rig->count);
    struct rig_node *node = &rig->nodes[id];
    switch (node->member.profile ? random_below(8) : 0) {
    case 0:
        node->profile.front_only = random_below(8) == 0;
        node->profile.cloud = random_below(4) == 0;
        node->profile.labels = (const char *[]){"", "zone=a", "zone=b,gpu=8"}[random_below(3)];
        node->profile.max_sandboxes = (uint32_t)random_below(12);
        node->member.profile = &node->profile;
        node->member.run++;
        break;
    case 1:
        placer_forget(rig->placer, id);
        node->member.profile = NULL;
        node->placed = 0;
        return;
    case 2:
        node->member.state = random_below(2) ? MEMBER_ALIVE : (enum member_state)random_below(4);
        node->is_linked = random_below(8) != 0;
        break;
    case 3:
        node->member.load.admission = random_below(6) ? ADMISSION_OPEN : ADMISSION_DRAINING;
        node->member.load.sandboxes = (uint32_t)random_below(8);
        node->member.load.memory_used = (uint8_t)random_below(101);
        break;
    default:
        placer_release(rig->placer, id, node->placed, NULL, rig->now_ns);
        node->placed = 0;
        return;
    }
    rig_report(rig, id);
}

static void check_a_choice(struct rig *rig, unsigned outcomes[]) {
    const struct demand *demand = &rig->demand;
    bool may_take[RIG_NODES_MAX] = {0}, any_worker = false, any_open = false, any_suits = false, any_hope = false;
    bool any_takes = false, alive_takes = false, roomy_takes = false;
    for (node_id id = 0; id < rig->count; id++) {
        const struct rig_node *node = &rig->nodes[id];
        any_worker |= is_worker(node);
        any_open |= is_open(node);
        if (!is_within(rig, id, demand->spread_count) ||
            !labels_satisfy(node->profile.labels, demand->constraints, demand->constraint_count))
            continue;
        any_suits = true;
        if (demand->refuser_count && demand->refusers[0] == id) continue;
        any_hope = true;
        any_takes |= may_take[id] = is_open(node);
        if (!may_take[id] || node->member.state != MEMBER_ALIVE) continue;
        alive_takes = true;
        roomy_takes |= !node->profile.cloud && node->member.load.memory_used < 80 &&
                       (node->member.load.sandboxes + node->placed + 1) * 100 <= node->profile.max_sandboxes * 80;
    }
    assert_int_equal(placer_has_room(rig->placer), any_open);
    enum placement expected = any_takes                 ? PLACED
                              : any_hope || !any_worker ? PLACEMENT_FULL
                              : any_suits               ? PLACEMENT_REFUSED
                                                        : PLACEMENT_UNSUITED;
    outcomes[expected]++;
    if (expected != PLACED) {
        assert_int_equal(rig_try(rig), expected);
        return;
    }
    node_id chosen = rig_place(rig);
    assert_true(may_take[chosen]);
    assert_false(alive_takes && rig->nodes[chosen].member.state != MEMBER_ALIVE);
    assert_false(roomy_takes && rig->nodes[chosen].profile.cloud);
}

static void every_choice_in_a_random_history_follows_the_rules(void **state) {
    (void)state;
    unsigned outcomes[PLACEMENT_UNSUITED + 1] = {0};
    for (int round = 0; round < 12; round++) {
        struct rig *rig = rig_new(1 + (uint32_t)round, 6);
        for (int step = 0; step < 1500; step++) {
            if (random_below(2)) change_a_node(rig);
            /* Odd rounds have more kinds of demand than the placer keeps pools for. */
            uint64_t projects = round % 2 ? 1000 : 1;
            struct spread spreads[] = {{random_below(projects), 7}, {7 + random_below(projects), 3}};
            const char *constraints[] = {random_below(2) ? "zone!=a" : "zone", "gpu=8"};
            node_id refuser = (node_id)random_below(rig->count);
            rig->image = rng_mix(random_below(5));
            rig->demand = (struct demand){"container", constraints,     random_below(3), &rig->image,         1,
                                          spreads,     random_below(3), &refuser,        random_below(4) == 0};
            rig->now_ns += random_below(NS_PER_S);
            check_a_choice(rig, outcomes);
        }
        rig_free(rig);
    }
    for (size_t i = 0; i < COUNT_OF(outcomes); i++) assert_true(outcomes[i] > 20);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(placements_in_flight_fill_a_node_until_they_are_released),
        cmocka_unit_test(a_node_that_may_come_back_means_full),
        cmocka_unit_test(only_a_node_that_offers_enough_devices_suits),
        cmocka_unit_test(a_cluster_without_workers_is_full),
        cmocka_unit_test(refusers_are_passed_over_and_not_held_against_other_demands),
        cmocka_unit_test(a_suspect_node_is_the_last_resort),
        cmocka_unit_test(the_cloud_takes_only_the_overflow),
        cmocka_unit_test(what_the_cloud_refuses_fills_the_others_first),
        cmocka_unit_test(only_nodes_that_suit_count_towards_the_threshold),
        cmocka_unit_test(a_spread_keeps_its_nodes_until_one_is_fenced),
        cmocka_unit_test(the_later_of_two_reports_stands),
        cmocka_unit_test(a_node_whose_clock_was_reset_is_heard_again),
        cmocka_unit_test(every_choice_in_a_random_history_follows_the_rules),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
