#include "backends/vm/qemu/command.h"

#include "base/memory.h"
#include "unit/base/support.h"

#include <string.h>

static dsec_error err;
static struct drive drives[DRIVES_MAX];
static struct monitor_plan plan;
static struct command command;

static const struct drive disk = {DRIVE_BLOCK, true, .file_count = 1}, pmem = {DRIVE_PMEM, .file_count = 1};

static int enter(void **state) {
    (void)state;
    plan = (struct monitor_plan){.shape = {KIND_MICRO, ACCELERATOR_NONE, 256 * MIB, 2, true}, .drives = drives};
    return 0;
}

static int leave(void **state) {
    (void)state;
    command_fini(&command);
    return 0;
}

static void make(struct command_wishes wishes) {
    wishes.program = "qemu";
    wishes.plan = &plan;
    for (size_t i = 0; i < DRIVES_MAX; i++) wishes.drive_bytes[i] = (i + 1) * 2 * MIB;
    assert_works(command_check_plan(&plan, &err));
    command_fini(&command);
    command_make(&command, &wishes);
    assert_null(command.words[command.count]);
}

/* How many values of the option hold the text. */
static size_t count(const char *option, const char *text) {
    size_t found = 0;
    for (size_t i = 1; i + 1 < command.count; i++)
        found += strcmp(command.words[i], option) == 0 && strstr(command.words[i + 1], text);
    return found;
}

/* The values of the option that are JSON. */
static json_t *objects(const char *option) {
    json_t *all = json_array();
    for (size_t i = 1; i + 1 < command.count; i++)
        if (strcmp(command.words[i], option) == 0 && command.words[i + 1][0] == '{')
            assert_int_equal(json_array_append_new(all, json_loads(command.words[i + 1], 0, NULL)), 0);
    return all;
}

static void a_clone_maps_its_memory_privately_and_loads_no_kernel(void **state) {
    (void)state;
    make((struct command_wishes){.tsc_khz = 1234});
    assert_int_equal(count("-kernel", ""), 1);
    assert_int_equal(count("-append", " tsc_early_khz=1234"), 1);
    assert_int_equal(count("-object", "memory-backend-ram,id=ram,size=256M"), 1);
    make((struct command_wishes){.restores = true, .shares_memory = true});
    assert_int_equal(count("-kernel", ""), 0);
    assert_int_equal(count("-object", "memory-backend-file,id=ram,size=256M,share=off"), 1);
    assert_int_equal(count("-device", "free-page-reporting=on"), 1);
    plan.shape.reports_free_pages = false;
    make((struct command_wishes){0});
    assert_int_equal(count("-device", "balloon"), 0);
}

static void only_a_clones_first_disk_grows(void **state) {
    (void)state;
    make((struct command_wishes){0});
    assert_int_equal(count("-device", "placeholder"), 1);
    json_auto_t *of_template = objects("-device");
    drives[plan.drive_count++] = disk;
    make((struct command_wishes){.restores = true});
    assert_int_equal(json_integer_value(json_object_get(command.growth, "size")), 2 * MIB);
    json_auto_t *of_clone = objects("-device");
    json_object_set(json_array_get(of_template, 0), "drive", json_object_get(command.growth, "node-name"));
    assert_true(json_equal(of_template, of_clone));
    make((struct command_wishes){.restores = true, .saved_drive_count = 1});
    assert_null(command.growth);
}

static void any_drives_get_places_of_their_own_and_the_same_ones_when_restored(void **state) {
    (void)state;
    for (int round = 0; round < 200; round++) {
        plan.drive_count = round == 0 ? DRIVES_MAX : 1 + random_below(DRIVES_MAX);
        size_t pmem_count = 0;
        for (size_t i = 0; i < plan.drive_count; i++) {
            drives[i] = random_below(2) ? pmem : disk;
            drives[i].is_writable &= random_below(2) > 0;
            pmem_count += drives[i].bus == DRIVE_PMEM;
        }
        make((struct command_wishes){.restores = true});
        json_auto_t *plugged = objects("-device");
        json_auto_t *places = json_object();
        for (size_t i = 0; i < json_array_size(plugged); i++)
            json_object_set(places, json_string_value(json_object_get(json_array_get(plugged, i), "addr")),
                            json_true());
        assert_int_equal(json_object_size(places), plan.drive_count + !drives[0].is_writable);
        assert_int_equal(count("-object", "share=on,readonly=on"), pmem_count);
        assert_int_equal(count("-device", "\"werror\":\"stop\",\"rerror\":\"stop\",\"discard\":false"),
                         json_array_size(plugged) - pmem_count);
        make((struct command_wishes){.restores = true, .saved_drive_count = plan.drive_count});
        json_auto_t *restored = objects("-device");
        assert_true(json_equal(plugged, restored));
    }
}

static void each_file_of_a_chain_names_what_lies_beneath_and_only_the_last_is_writable(void **state) {
    (void)state;
    plan.shape.kind = KIND_FULL_BIOS;
    drives[plan.drive_count++] = (struct drive){DRIVE_BLOCK, true, .file_count = DRIVE_FILES_MAX};
    for (size_t i = 0; i < DRIVE_FILES_MAX; i++) drives[0].files[i].is_qcow2 = true;
    make((struct command_wishes){0});
    json_auto_t *nodes = objects("-blockdev");
    assert_int_equal(json_array_size(nodes), DRIVE_FILES_MAX);
    const json_t *beneath = json_null();
    for (size_t i = 0; i < DRIVE_FILES_MAX; i++) {
        const json_t *node = json_array_get(nodes, i), *file = json_object_get(node, "file");
        json_auto_t *name = json_sprintf("/dev/fdset/%zu", QEMU_FD_DRIVES + i);
        assert_true(json_equal(json_object_get(node, "backing"), beneath));
        assert_true(json_equal(json_object_get(file, "filename"), name));
        assert_int_equal(json_is_true(json_object_get(file, "read-only")), i + 1 < DRIVE_FILES_MAX);
        beneath = json_object_get(node, "node-name");
    }
    json_auto_t *devices = objects("-device");
    assert_true(json_equal(json_object_get(json_array_get(devices, 0), "drive"), beneath));
    drives[0].files[0].is_qcow2 = false;
    make((struct command_wishes){0});
    assert_int_equal(count("-blockdev", "qcow2"), DRIVE_FILES_MAX - 1);
}

static void only_a_full_machine_reboots_and_only_a_microvm_sees_the_hosts_cpu(void **state) {
    (void)state;
    plan.shape.accelerator = ACCELERATOR_KVM;
    for (plan.shape.kind = KIND_MICRO; plan.shape.kind <= KIND_FULL_UEFI; plan.shape.kind++) {
        bool is_micro = plan.shape.kind == KIND_MICRO;
        make((struct command_wishes){0});
        assert_int_equal(count("-accel", "kvm"), 1);
        assert_int_equal(count("-sandbox", "spawn=deny"), 1);
        assert_int_equal(count("-machine", "-7.2,"), 1);
        assert_int_equal(count("-action", "shutdown=pause,panic=pause"), 1);
        assert_int_equal(count("-action", "reboot=shutdown"), is_micro);
        assert_int_equal(count("-cpu", "host"), is_micro);
        assert_int_equal(count("-machine", "pflash1"), plan.shape.kind == KIND_FULL_UEFI);
    }
}

static void a_card_leads_only_to_the_tap(void **state) {
    (void)state;
    plan.home.guest = &(struct cell_guest){{2, 0, 0, 0, 0, 0xab}};
    for (plan.shape.kind = KIND_MICRO; plan.shape.kind <= KIND_FULL_UEFI; plan.shape.kind++) {
        make((struct command_wishes){0});
        assert_int_equal(count("-netdev", ""), 1);
        assert_int_equal(count("-netdev", "tap,id=network,ifname=" CELL_TAP ",script=no"), 1);
        assert_int_equal(count("-device", "netdev=network,romfile=,mac=02:00:00:00:00:ab"), 1);
    }
}

static void plans_that_no_machine_can_have_are_refused(void **state) {
    (void)state;
    plan.drive_count = 1;
    drives[0] = (struct drive){DRIVE_PMEM, true, .file_count = 1};
    assert_refused(command_check_plan(&plan, &err), -EINVAL, "cannot be written");
    drives[0] = (struct drive){DRIVE_BLOCK, .file_count = 2};
    assert_refused(command_check_plan(&plan, &err), -EINVAL, "only a qcow2 file");
    drives[0].file_count = 0;
    assert_refused(command_check_plan(&plan, &err), -EINVAL, "from 1 to");
    drives[0].file_count = DRIVE_FILES_MAX;
    for (size_t i = 0; i < DRIVE_FILES_MAX; i++) drives[0].files[i].is_qcow2 = true;
    for (; plan.drive_count < 4; plan.drive_count++) drives[plan.drive_count] = drives[0];
    assert_refused(command_check_plan(&plan, &err), -EINVAL, "too many files");
    plan.drive_count = 0;
    plan.shape.memory_bytes += KIB;
    assert_refused(command_check_plan(&plan, &err), -EINVAL, "whole number of MiB");
    plan.shape.cpus = 0;
    assert_refused(command_check_plan(&plan, &err), -EINVAL, "CPUs");
}

#define plan_test(function) cmocka_unit_test_setup_teardown(function, enter, leave)

int main(void) {
    const struct CMUnitTest tests[] = {
        plan_test(a_clone_maps_its_memory_privately_and_loads_no_kernel),
        plan_test(only_a_clones_first_disk_grows),
        plan_test(any_drives_get_places_of_their_own_and_the_same_ones_when_restored),
        plan_test(each_file_of_a_chain_names_what_lies_beneath_and_only_the_last_is_writable),
        plan_test(only_a_full_machine_reboots_and_only_a_microvm_sees_the_hosts_cpu),
        plan_test(a_card_leads_only_to_the_tap),
        plan_test(plans_that_no_machine_can_have_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
