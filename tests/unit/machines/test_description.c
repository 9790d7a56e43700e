#include "backends/vm/vm.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "unit/base/support.h"

#include <fcntl.h>
#include <string.h>

static dsec_error err;

static void fill_randomly(struct vm_description *d, size_t drives, size_t files) {
    memset(d, 0, sizeof *d);
    d->shape.kind = (enum machine_kind)random_below(3);
    d->shape.accelerator = (enum accelerator)random_below(2);
    d->shape.memory_bytes = 1 + random_below(UINT64_C(1) << 46);
    d->shape.cpus = 1 + (uint32_t)random_below(64);
    d->shape.reports_free_pages = random_below(2);
    d->disk_bytes = random_below(UINT64_C(1) << 46);
    d->slot = (uint32_t)random_below(UINT32_MAX);
    text_copy(d->driver, sizeof d->driver, "qemu");
    vm_choose_identity(&d->identity, "0123456789abcdef");
    for (size_t i = 0; i < drives; i++) {
        struct vm_drive *drive = description_add_drive(d, (enum drive_bus)random_below(2));
        struct digest name;
        for (size_t j = 1; j < files; j++) {
            digest_of_bytes(&name, &j, sizeof j);
            drive_add_volume(drive, &name, random_below(2));
        }
        drive_add_local(drive, "disk", random_below(2));
    }
}

static void assert_same(const struct vm_description *a, const struct vm_description *b) {
    assert_true(a->shape.kind == b->shape.kind && a->shape.accelerator == b->shape.accelerator &&
                a->shape.memory_bytes == b->shape.memory_bytes && a->shape.cpus == b->shape.cpus &&
                a->shape.reports_free_pages == b->shape.reports_free_pages && a->slot == b->slot);
    assert_true(a->disk_bytes == b->disk_bytes);
    assert_string_equal(a->driver, b->driver);
    assert_memory_equal(&a->identity, &b->identity, sizeof a->identity);
    assert_int_equal(a->drive_count, b->drive_count);
    for (size_t i = 0; i < a->drive_count; i++) {
        assert_true(a->drives[i].bus == b->drives[i].bus && a->drives[i].file_count == b->drives[i].file_count);
        assert_memory_equal(a->drives[i].files, b->drives[i].files, sizeof a->drives[i].files);
    }
}

static void what_is_written_is_read_back(void **state) {
    (void)state;
    AUTO_FD int dir_fd = open(".", O_RDONLY | O_CLOEXEC);
    for (int round = 0; round < 100; round++) {
        struct vm_description written, read;
        bool is_largest = round == 0;
        fill_randomly(&written, is_largest ? DRIVES_MAX : random_below(DRIVES_MAX),
                      is_largest ? DRIVE_FILES_MAX : 1 + random_below(DRIVE_FILES_MAX));
        assert_works(description_write(dir_fd, &written, is_largest, &err));
        assert_works(description_read(&read, dir_fd, &err));
        assert_same(&written, &read);
        assert_int_equal(count_entries("."), 1);
    }
}

#define VERSION_1(file)                                                                                           \
    "{\"version\":1,\"driver\":\"qemu\",\"slot\":7,\"shape\":{\"kind\":2,\"kvm\":true,\"memory_bytes\":4096,"     \
    "\"cpus\":2,\"reports_free_pages\":false},\"identity\":{\"hostname\":\"h\",\"mac\":258,\"ipv4\":1681915905}," \
    "\"drives\":[{\"pmem\":false,\"files\":[{\"name\":" file ",\"qcow2\":true}]}]}"

static void version_1_stays_readable(void **state) {
    (void)state;
    struct vm_description d;
    put_file("machine.json", VERSION_1("\"disk\",\"local\":true"));
    assert_works(description_read(&d, AT_FDCWD, &err));
    assert_true(d.shape.kind == KIND_FULL_UEFI && d.shape.accelerator == ACCELERATOR_KVM && d.slot == 7);
    assert_memory_equal(d.identity.ipv4, ((uint8_t[]){100, 64, 0, 1}), 4);
    struct local_files files = description_local_files(&d);
    assert_int_equal(files.count, 2);
    assert_string_equal(files.names[0], "disk");
    assert_string_equal(files.names[1], VM_VARIABLES_FILE);
}

static void damage_and_later_versions_are_refused(void **state) {
    (void)state;
    static const char *const damaged[] = {"", "[]", "{\"version\":1}", VERSION_1("\"../disk\",\"local\":true"),
                                          VERSION_1("\"disk\",\"local\":false")};
    struct vm_description d;
    for (size_t i = 0; i < COUNT_OF(damaged); i++) {
        put_file("machine.json", damaged[i]);
        assert_refused(description_read(&d, AT_FDCWD, &err), -EBADMSG, "damaged");
    }
    put_file("machine.json", "{\"version\":2}");
    assert_refused(description_read(&d, AT_FDCWD, &err), -ENOTSUP, "later version");
}

static void identities_are_in_their_ranges(void **state) {
    (void)state;
    for (int round = 0; round < 2000; round++) {
        struct guest_identity identity;
        vm_choose_identity(&identity, "ffff0123456789ab");
        assert_string_equal(identity.hostname, "sandbox-0123456789ab");
        assert_int_equal(identity.mac[0] & 3, 2);
        assert_int_equal(identity.ipv4[0], 100);
        assert_in_range(identity.ipv4[1], 64, 127);
        assert_in_range(identity.ipv4[3], 1, 254);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(what_is_written_is_read_back),
        scratch_test(version_1_stays_readable),
        scratch_test(damage_and_later_versions_are_refused),
        cmocka_unit_test(identities_are_in_their_ranges),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
