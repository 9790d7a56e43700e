/* Plain files stand in for those that the pager serves. qemu-img is the judge of what qcow2 is. */
#include "backends/fullvm/firmware.h"
#include "backends/fullvm/qcow2_io.h"
#include "backends/fullvm/snapshot.h"
#include "backends/vm/memory_map.h"
#include "base/fd.h"
#include "base/memory.h"
#include "image/qcow2.h"
#include "unit/base/support.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static dsec_error err;

static int create(const char *path) {
    return open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
}

static void put_bytes(const char *path, const void *data, size_t size) {
    AUTO_FD int fd = create(path);
    assert_int_equal(fd_write_all(fd, data, size), 0);
}

static struct stack_file file_at(const char *path) {
    return (struct stack_file){{.bytes = (uint64_t)status_of(path).st_size}, open(path, O_RDWR | O_CLOEXEC), 60000};
}

static void qcow2_reads_as_the_raw_disk_that_it_was_made_from(void **state) {
    (void)state;
    static const char *const ways[][2] = {{"-q", "compat=0.10"},      {"-c", "compat=0.10"},
                                          {"-q", "cluster_size=512"}, {"-c", "cluster_size=2M"},
                                          {"-q", "extended_l2=on"},   {"-c", "compression_type=zstd"},
                                          {"-c", "cluster_size=1K"},  {"-q", "preallocation=metadata"}};
    static uint8_t content[256 * KIB], seen[sizeof content];
    for (int i = 0; i < 12; i++) random_fill(content + random_below(sizeof content - 9000), random_below(9000));
    put_bytes("raw", content, sizeof content);
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        assert_runs("qemu-img", "convert", "-f", "raw", "-O", "qcow2", ways[i][0], "-o", ways[i][1], "raw", "qcow2");
        AUTO_DISK struct disk disk = {file_at("qcow2")};
        assert_works(disk_examine(&disk, DISK_BY_CONTENT, &err));
        assert_true(disk.is_qcow2 && disk.bytes == sizeof content);
        size_t from = random_below(5000);
        assert_works(disk_read(seen, &disk, from, sizeof content - from, &err));
        assert_memory_equal(seen, content + from, sizeof content - from);
    }
}

static void a_damaged_qcow2_file_is_never_the_nodes_fault(void **state) {
    (void)state;
    uint8_t content[4096] = {[446 + 4] = 0xef};
    put_bytes("raw", content, sizeof content);
    assert_runs("qemu-img", "convert", "-f", "raw", "-O", "qcow2", "-c", "-o", "cluster_size=512", "raw", "qcow2");
    unsigned refusals = 0;
    for (int round = 0; round < 600; round++) {
        AUTO_DISK struct disk disk = {file_at("qcow2")};
        off_t at = (off_t)(random_below(disk.file.volume.bytes / 512) * 512 + random_below(round % 2 ? 8 : 112));
        uint8_t old, new = (uint8_t)random_below(256);
        assert_true(pread(disk.file.fd, &old, 1, at) == 1 && pwrite(disk.file.fd, &new, 1, at) == 1);
        enum firmware firmware;
        int code = disk_examine(&disk, DISK_QCOW2, &err);
        if (code == 0) code = firmware_for_disk(&firmware, &disk, &err);
        assert_true(code == 0 || code == MACHINE_UNFIT);
        refusals += code < 0;
        assert_int_equal(pwrite(disk.file.fd, &old, 1, at), 1);
    }
    assert_in_range(refusals, 20, 580);
}

static void an_empty_overlay_passes_qemus_check(void **state) {
    (void)state;
    const uint64_t sizes[] = {512, 512 * MIB, 512 * MIB + 512, DISK_BYTES_MAX};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        AUTO_FD int fd = create("overlay");
        assert_works(qcow2_write_empty(fd, sizes[i], &err));
        assert_runs("qemu-img", "check", "-q", "-f", "qcow2", "overlay");
        AUTO_DISK struct disk disk = {file_at("overlay")};
        assert_works(disk_examine(&disk, DISK_QCOW2, &err));
        assert_int_equal(disk.bytes, sizes[i]);
    }
}

static enum firmware firmware_of(const uint8_t *content, size_t size) {
    put_bytes("raw", content, size);
    AUTO_DISK struct disk disk = {file_at("raw")};
    enum firmware firmware = FIRMWARE_DEFAULT;
    assert_works(disk_examine(&disk, DISK_RAW, &err));
    assert_works(firmware_for_disk(&firmware, &disk, &err));
    return firmware;
}

static void uefi_is_for_a_system_partition_without_boot_code(void **state) {
    (void)state;
    uint8_t disk[20 * KIB] = {[512] = 'E',     'F', 'I', ' ', 'P', 'A', 'R', 'T', [512 + 72] = 3, [512 + 80] = 128,
                              [512 + 84] = 128};
    assert_int_equal(firmware_of(disk, sizeof disk), FIRMWARE_BIOS);
    disk[446 + 16 + 4] = 0xef;
    assert_int_equal(firmware_of(disk, 512), FIRMWARE_UEFI);
    disk[446 + 16 + 4] = 0;
    static const uint8_t type[16] = "\x28\x73\x2a\xc1\x1f\xf8\xd2\x11\xba\x4b\x00\xa0\xc9\x3e\xc9\x3b";
    memcpy(disk + 3 * 512 + 14 * 128, type, sizeof type);
    assert_int_equal(firmware_of(disk, sizeof disk), FIRMWARE_UEFI);
    memset(disk + 512 + 80, 0xff, 4);
    assert_int_equal(firmware_of(disk, sizeof disk), FIRMWARE_UEFI);
    disk[439] = 1;
    assert_int_equal(firmware_of(disk, sizeof disk), FIRMWARE_BIOS);
}

static void memory_is_copied_without_its_holes(void **state) {
    (void)state;
    const off_t places[] = {0, MIB - 2, 9 * MIB + 77, 70 * MIB - 4};
    AUTO_FD int fd = create("memory"), copy_fd = create("copy");
    for (size_t i = 0; i < COUNT_OF(places); i++) assert_int_equal(pwrite(fd, "data", 4, places[i]), 4);
    assert_int_equal(ftruncate(fd, 100 * MIB), 0);
    AUTO_BUFFER struct buffer bits = {0};
    assert_works(memory_map_make(&bits, fd, &err));
    put_bytes("map", buffer_data(&bits), buffer_size(&bits));
    AUTO_STACK_FILE struct stack_file memory = file_at("memory"), map = file_at("map");
    assert_works(memory_map_copy(copy_fd, &memory, &map, &err));
    assert_runs("cmp", "memory", "copy");
    assert_true(status_of("copy").st_blocks * 512 < (blkcnt_t)(20 * MIB));
    map.volume.bytes--;
    assert_refused(memory_map_copy(copy_fd, &memory, &map, &err), MACHINE_UNFIT, "wrong size");
}

static void a_description_comes_back_unless_it_was_tampered_with(void **state) {
    (void)state;
    struct snapshot made = {{KIND_FULL_UEFI, ACCELERATOR_KVM, 6 * GIB, 3}, SNAPSHOT_DEPTH_MAX, {2, 1, 2, 3, 4, 255}},
                    read;
    AUTO_FREE char *text = snapshot_encode(&made);
    assert_works(snapshot_decode(&read, text, strlen(text), &err));
    AUTO_FREE char *again = snapshot_encode(&read);
    assert_string_equal(again, "{\"version\":1,\"depth\":16,\"firmware\":\"uefi\",\"accelerator\":\"kvm\","
                               "\"memory_bytes\":6442450944,\"cpus\":3,\"mac\":[2,1,2,3,4,255]}");
    static const char *const changes[][3] = {{"n\":1", "n\":2", "later version"},
                                             {"n\":1", "n\":0", "version"},
                                             {":16", ":17", "depth"},
                                             {":16", ":0", "depth"},
                                             {":16", ":\"1\"", "fields"},
                                             {"uefi", "micro", "firmware"},
                                             {"kvm", "xen", "accelerator"},
                                             {"944", "945", "memory_bytes"},
                                             {":644", ":-644", "memory_bytes"},
                                             {":3,", ":4294967299,", "cpus"},
                                             {"[2", "[3", "mac"},
                                             {"255", "256", "mac"},
                                             {"255", "255,1", "fields"},
                                             {"}", ",\"depth\":1}", "JSON"},
                                             {"}", "", "JSON"}};
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        const char *at = strstr(text, changes[i][0]);
        char changed[256];
        snprintf(changed, sizeof changed, "%.*s%s%s", (int)(at - text), text, changes[i][1],
                 at + strlen(changes[i][0]));
        assert_refused(snapshot_decode(&read, changed, strlen(changed), &err), MACHINE_UNFIT, changes[i][2]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(qcow2_reads_as_the_raw_disk_that_it_was_made_from),
        scratch_test(a_damaged_qcow2_file_is_never_the_nodes_fault),
        scratch_test(an_empty_overlay_passes_qemus_check),
        scratch_test(uefi_is_for_a_system_partition_without_boot_code),
        scratch_test(memory_is_copied_without_its_holes),
        cmocka_unit_test(a_description_comes_back_unless_it_was_tampered_with),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
