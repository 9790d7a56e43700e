#include "backends/vm/description.h"

#include "base/fd.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

#include <assert.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define DESCRIPTION_FILE "machine.json"
#define DRAFT_FILE "machine.json.new"

enum { DESCRIPTION_VERSION = 1 };

struct vm_drive *description_add_drive(struct vm_description *description, enum drive_bus bus) {
    assert(description->drive_count < DRIVES_MAX);
    struct vm_drive *drive = &description->drives[description->drive_count++];
    drive->bus = bus;
    drive->file_count = 0;
    return drive;
}

static void add_file(struct vm_drive *drive, const char *name, bool is_local, bool is_qcow2) {
    assert(drive->file_count < DRIVE_FILES_MAX && strlen(name) < VM_FILE_NAME_SIZE);
    struct vm_file *file = &drive->files[drive->file_count++];
    *file = (struct vm_file){.is_local = is_local, .is_qcow2 = is_qcow2};
    text_copy(file->name, sizeof file->name, name);
}

void drive_add_volume(struct vm_drive *drive, const struct digest *name, bool is_qcow2) {
    add_file(drive, name->hex, false, is_qcow2);
}

void drive_add_local(struct vm_drive *drive, const char *name, bool is_qcow2) {
    add_file(drive, name, true, is_qcow2);
}

struct local_files description_local_files(const struct vm_description *description) {
    struct local_files files = {0};
    for (size_t i = 0; i < description->drive_count; i++) {
        const struct vm_drive *drive = &description->drives[i];
        for (size_t j = 0; j < drive->file_count; j++)
            if (drive->files[j].is_local) files.names[files.count++] = drive->files[j].name;
    }
    if (description->shape.kind == KIND_FULL_UEFI) files.names[files.count++] = VM_VARIABLES_FILE;
    return files;
}

static json_int_t pack_address(const uint8_t *bytes, size_t size) {
    json_int_t number = 0;
    for (size_t i = 0; i < size; i++) number = number << 8 | bytes[i];
    return number;
}

static void unpack_address(uint8_t *bytes, size_t size, json_int_t number) {
    for (uint64_t rest = (uint64_t)number; size > 0; rest >>= 8) bytes[--size] = (uint8_t)rest;
}

static json_t *encode_drive(const struct vm_drive *drive) {
    json_t *files = json_array();
    for (const struct vm_file *file = drive->files; file < drive->files + drive->file_count; file++)
        json_array_append_new(
            files, json_pack("{s:s, s:b, s:b}", "name", file->name, "local", file->is_local, "qcow2", file->is_qcow2));
    return json_pack("{s:b, s:o}", "pmem", drive->bus == DRIVE_PMEM, "files", files);
}

char *description_encode(const struct vm_description *d) {
    json_t *drives = json_array();
    for (size_t i = 0; i < d->drive_count; i++) json_array_append_new(drives, encode_drive(&d->drives[i]));
    const struct machine_shape *s = &d->shape;
    const struct guest_identity *i = &d->identity;
    json_t *shape = json_pack("{s:i, s:b, s:I, s:i, s:b}", "kind", (int)s->kind, "kvm",
                              s->accelerator == ACCELERATOR_KVM, "memory_bytes", (json_int_t)s->memory_bytes, "cpus",
                              (int)s->cpus, "reports_free_pages", s->reports_free_pages);
    json_t *identity = json_pack("{s:s, s:I, s:I}", "hostname", i->hostname, "mac", pack_address(i->mac, sizeof i->mac),
                                 "ipv4", pack_address(i->ipv4, sizeof i->ipv4));
    json_auto_t *root = json_pack("{s:i, s:s, s:I, s:o, s:o, s:o, s:I}", "version", DESCRIPTION_VERSION, "driver",
                                  d->driver, "slot", (json_int_t)d->slot, "shape", shape, "identity", identity,
                                  "drives", drives, "disk_bytes", (json_int_t)d->disk_bytes);
    return json_dumps(root, JSON_COMPACT);
}

int description_write(int dir_fd, const struct vm_description *description, bool durably, dsec_error *err) {
    AUTO_FREE char *text = description_encode(description);
    if (!text) return error_set(err, -ENOMEM, "encode " DESCRIPTION_FILE);
    if (durably) return file_replace(dir_fd, DESCRIPTION_FILE, text, strlen(text), 0600, err);
    AUTO_FD int fd = openat(dir_fd, DRAFT_FILE, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0 || fd_write_all(fd, text, strlen(text)) < 0 ||
        renameat(dir_fd, DRAFT_FILE, dir_fd, DESCRIPTION_FILE) < 0)
        return error_errno(err, "write " DESCRIPTION_FILE);
    return 0;
}

static bool decode_file(struct vm_drive *drive, json_t *file) {
    const char *name;
    int is_local, is_qcow2;
    if (json_unpack(file, "{s:s, s:b, s:b}", "name", &name, "local", &is_local, "qcow2", &is_qcow2) < 0) return false;
    bool is_plain = *name && *name != '.' && !strchr(name, '/') && strlen(name) < VM_FILE_NAME_SIZE;
    if (is_local ? !is_plain : !digest_parse_hex(&(struct digest){0}, name)) return false;
    add_file(drive, name, is_local, is_qcow2);
    return true;
}

static bool decode_drive(struct vm_description *d, json_t *encoded) {
    int is_pmem;
    json_t *files;
    if (json_unpack(encoded, "{s:b, s:o}", "pmem", &is_pmem, "files", &files) < 0) return false;
    size_t count = json_array_size(files);
    if (count == 0 || count > DRIVE_FILES_MAX) return false;
    struct vm_drive *drive = description_add_drive(d, is_pmem ? DRIVE_PMEM : DRIVE_BLOCK);
    for (size_t i = 0; i < count; i++)
        if (!decode_file(drive, json_array_get(files, i))) return false;
    return true;
}

static bool decode_shape(struct machine_shape *out, json_t *shape) {
    int kind, uses_kvm, cpus, reports_free_pages;
    json_int_t memory_bytes;
    if (json_unpack(shape, "{s:i, s:b, s:I, s:i, s:b}", "kind", &kind, "kvm", &uses_kvm, "memory_bytes", &memory_bytes,
                    "cpus", &cpus, "reports_free_pages", &reports_free_pages) < 0 ||
        kind < KIND_MICRO || kind > KIND_FULL_UEFI || memory_bytes <= 0 || cpus <= 0)
        return false;
    *out = (struct machine_shape){.kind = (enum machine_kind)kind,
                                  .accelerator = uses_kvm ? ACCELERATOR_KVM : ACCELERATOR_NONE,
                                  .memory_bytes = (uint64_t)memory_bytes,
                                  .cpus = (uint32_t)cpus,
                                  .reports_free_pages = reports_free_pages};
    return true;
}

static bool decode_identity(struct guest_identity *out, json_t *identity) {
    const char *hostname;
    json_int_t mac, ipv4;
    if (json_unpack(identity, "{s:s, s:I, s:I}", "hostname", &hostname, "mac", &mac, "ipv4", &ipv4) < 0) return false;
    unpack_address(out->mac, sizeof out->mac, mac);
    unpack_address(out->ipv4, sizeof out->ipv4, ipv4);
    return text_copy(out->hostname, sizeof out->hostname, hostname);
}

static bool decode(struct vm_description *d, json_t *root) {
    const char *driver;
    json_int_t slot;
    json_t *shape, *identity, *drives;
    if (json_unpack(root, "{s:s, s:I, s:o, s:o, s:o}", "driver", &driver, "slot", &slot, "shape", &shape, "identity",
                    &identity, "drives", &drives) < 0 ||
        slot < 0 || slot > UINT32_MAX || !json_is_array(drives) || json_array_size(drives) > DRIVES_MAX)
        return false;
    d->slot = (uint32_t)slot;
    d->disk_bytes = (uint64_t)json_integer_value(json_object_get(root, "disk_bytes"));
    for (size_t i = 0; i < json_array_size(drives); i++)
        if (!decode_drive(d, json_array_get(drives, i))) return false;
    return text_copy(d->driver, sizeof d->driver, driver) && decode_shape(&d->shape, shape) &&
           decode_identity(&d->identity, identity);
}

int description_decode(struct vm_description *out, const char *text, size_t size, dsec_error *err) {
    json_auto_t *root = json_loadb(text, size, 0, NULL);
    json_int_t version = json_integer_value(json_object_get(root, "version"));
    if (version > DESCRIPTION_VERSION)
        return error_set(err, -ENOTSUP, DESCRIPTION_FILE " was written by a later version of dsecd");
    struct vm_description description = {0};
    if (version < 1 || !decode(&description, root)) return error_set(err, -EBADMSG, DESCRIPTION_FILE " is damaged");
    *out = description;
    return 0;
}

int description_read(struct vm_description *out, int dir_fd, dsec_error *err) {
    AUTO_FREE char *text = must_realloc(NULL, DESCRIPTION_BYTES_MAX);
    ssize_t size = file_read(text, DESCRIPTION_BYTES_MAX, dir_fd, DESCRIPTION_FILE, err);
    return size < 0 ? (int)size : description_decode(out, text, (size_t)size, err);
}
