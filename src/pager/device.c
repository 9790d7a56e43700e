#include "pager/device.h"

#include "pager/blob_links.h"

#define FUSE_USE_VERSION 35
#include <fuse_lowlevel.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Nothing here ever changes. */
#define VALID_SECONDS 1e9
/* The kernel holds back every read beyond this many, even those that could be answered at once. */
enum { BACKGROUND_MAX = 60000, PAGE_BYTES_MIN = 4096 };

struct device {
    const struct session *session;
    struct device_handlers handlers;
    struct fuse_session *fuse;
    struct slot *delivering;
    uint32_t free_count;
    uint16_t free_slots[SLOT_COUNT];
};

_Static_assert(offsetof(struct slot, body) == offsetof(struct slot, header) + sizeof(struct fuse_in_header),
               "a slot holds a request as it came");
enum { READ_REQUEST_BYTES = sizeof(struct fuse_in_header) + sizeof(struct fuse_read_in) };

static void on_init(void *context, struct fuse_conn_info *connection) {
    (void)context;
    connection->want = connection->capable & (FUSE_CAP_ASYNC_READ | FUSE_CAP_ASYNC_DIO | FUSE_CAP_PARALLEL_DIROPS);
    connection->max_write = REQUEST_DATA_MAX; /* libfuse derives the size of reads from it */
    connection->max_background = connection->congestion_threshold = BACKGROUND_MAX;
}

static int describe(struct stat *out, fuse_req_t request, uint64_t inode, const struct digest *layer) {
    const struct device *device = fuse_req_userdata(request);
    uint64_t size = 0;
    bool is_root = inode == FUSE_ROOT_ID;
    int code = is_root ? 0 : device->handlers.measure(device->handlers.context, &size, inode, layer);
    *out = (struct stat){
        .st_ino = inode, .st_mode = is_root ? S_IFDIR | 0500 : S_IFREG | 0400, .st_nlink = 1, .st_size = (off_t)size};
    return code;
}

static void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name) {
    (void)parent;
    struct digest layer;
    struct fuse_entry_param entry = {.attr_timeout = VALID_SECONDS, .entry_timeout = VALID_SECONDS};
    int code = digest_parse_hex(&layer, name) ? describe(&entry.attr, request, blob_inode(&layer), &layer) : -ENOENT;
    entry.ino = entry.attr.st_ino;
    if (code < 0)
        fuse_reply_err(request, -code);
    else
        fuse_reply_entry(request, &entry);
}

static void on_getattr(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *file) {
    (void)file;
    struct stat status;
    int code = describe(&status, request, inode, NULL);
    if (code < 0)
        fuse_reply_err(request, -code);
    else
        fuse_reply_attr(request, &status, VALID_SECONDS);
}

static void on_open(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *file) {
    (void)inode;
    file->keep_cache = 1;
    file->noflush = 1; /* or a dying daemon would wait, unkillably, for a dead pager */
    fuse_reply_open(request, file);
}

static void on_read(fuse_req_t request, fuse_ino_t inode, size_t size, off_t offset, struct fuse_file_info *file) {
    (void)inode, (void)size, (void)offset, (void)file;
    const struct device *device = fuse_req_userdata(request);
    device->handlers.on_read(device->handlers.context, (struct device_read){request, device->delivering});
}

int device_open(struct device **out, const struct session *session, struct device_handlers handlers, dsec_error *err) {
    /* If the kernel had to fault a page in to deliver a request, a SIGKILL just then would fail that request. */
    if (madvise(session->shared->landing, FUSE_MIN_READ_BUFFER, MADV_POPULATE_WRITE) < 0)
        return error_errno(err, "prepare the shared memory");
    mlock(session->shared->landing, FUSE_MIN_READ_BUFFER);

    static const struct fuse_lowlevel_ops operations = {
        .init = on_init, .lookup = on_lookup, .getattr = on_getattr, .open = on_open, .read = on_read};
    struct device *device = must_new(struct device);
    device->session = session;
    device->handlers = handlers;
    char name[] = "dsec-pager", path[32];
    struct fuse_args arguments = FUSE_ARGS_INIT(1, (char *[]){name});
    device->fuse = fuse_session_new(&arguments, &operations, sizeof operations, device);
    fuse_opt_free_args(&arguments);
    snprintf(path, sizeof path, "/dev/fd/%d", session->fds[SESSION_DEVICE]); /* libfuse's way to adopt a mount */
    if (!device->fuse || fuse_session_mount(device->fuse, path) < 0) {
        free(device);
        return error_set(err, -EIO, "libfuse refused the connection");
    }
    *out = device;
    return 0;
}

static void process(struct device *device, void *request, size_t size) {
    fuse_session_process_buf(device->fuse, &(struct fuse_buf){.mem = request, .size = size});
}

static void deliver(struct device *device, struct slot *slot) {
    device->delivering = slot;
    process(device, &slot->header, READ_REQUEST_BYTES);
}

static bool is_full(const struct device *device) {
    return device->free_count == 0 && device->session->shared->slots_used == SLOT_COUNT;
}

/* Empties the landing, once its request is answered or kept elsewhere. */
static void admit(struct device *device) {
    struct shared *shared = device->session->shared;
    struct fuse_in_header *header = (struct fuse_in_header *)shared->landing;
    struct slot *slot = NULL;
    if (header->opcode == FUSE_READ) {
        slot = &shared->slots[device->free_count > 0 ? device->free_slots[--device->free_count] : shared->slots_used++];
        slot->header = *header;
        slot->body = *(struct fuse_read_in *)(header + 1);
        slot->damaged = slot->from_user = false;
        slot->patience_from_ns = clock_monotonic_ns();
        slot->arrived_ns = slot->patience_from_ns;
    } else if (header->opcode != FUSE_INTERRUPT) { /* a signal is no reason to fail a read */
        if (header->opcode == FUSE_INIT && header->len <= sizeof shared->init) {
            memcpy(shared->init, header, header->len);
            shared->init_size = header->len;
        }
        process(device, header, header->len);
    }
    __atomic_store_n(&header->len, 0, __ATOMIC_SEQ_CST);
    if (slot) deliver(device, slot);
}

/* The kernel ignores a second answer, and never uses a request's number again. */
void device_replay(struct device *device) {
    struct shared *shared = device->session->shared;
    struct fuse_in_header *landed = (struct fuse_in_header *)shared->landing;
    if (shared->init_size > 0) process(device, shared->init, shared->init_size);
    for (uint32_t i = shared->slots_used; i-- > 0;) {
        struct slot *slot = &shared->slots[i];
        if (!slot->arrived_ns) {
            device->free_slots[device->free_count++] = (uint16_t)i;
            continue;
        }
        if (slot->header.unique == landed->unique) landed->len = 0;
        deliver(device, slot);
    }
    if (landed->len > 0) admit(device);
}

int device_receive(struct device *device, dsec_error *err) {
    struct shared *shared = device->session->shared;
    while (!is_full(device)) {
        if (read(device->session->fds[SESSION_DEVICE], shared->landing, sizeof shared->landing) > 0)
            admit(device);
        else if (errno == EAGAIN)
            break;
        else if (errno != EINTR && errno != ENOENT)
            return error_errno(err, "read /dev/fuse");
    }
    return 0;
}

void device_answer(struct device_read read, const struct iovec *parts, int count) {
    /* If the kernel had to fault a page in to copy it, a SIGKILL just then would fail the read. */
    for (const struct iovec *part = parts; part < parts + count; part++) {
        const volatile uint8_t *bytes = part->iov_base;
        for (size_t at = 0; at < part->iov_len; at += PAGE_BYTES_MIN) (void)bytes[at];
        (void)bytes[part->iov_len - 1];
    }
    fuse_reply_iov(read.request, parts, count);
}

void device_refuse(struct device_read read) {
    fuse_reply_err(read.request, EIO);
}

bool device_forget(struct device *device, struct device_read read) {
    bool was_full = is_full(device);
    read.slot->arrived_ns = 0;
    device->free_slots[device->free_count++] = (uint16_t)(read.slot - device->session->shared->slots);
    return was_full;
}
