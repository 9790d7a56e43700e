#include "unit/store/usrbio_double.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum { FDS_MAX = 2048, ENTRIES_MAX = 64, SANE_FD_LIMIT = 1 << 20 };

/* F_SETSIG marks an open file, and unlike its number the mark is never passed on to another. */
enum { MARK_REGISTERED = SIGUSR1, MARK_DEAD = SIGUSR2 };

struct memory_state {
    bool is_unlinked;
    int in_flight;
};

struct ring_state {
    pthread_t owner;
    int daemon, entries, count, submitted;
    struct request {
        struct memory_state *memory;
        uint8_t *at;
        int fd;
        size_t offset, size;
        const void *tag;
    } requests[ENTRIES_MAX];
};

/* Indexed by the caller's descriptor. */
static struct registration { int duplicate, daemon, in_flight; } registered[FDS_MAX];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static enum double_fault next_fault;
static int current_daemon, unfreed;
static char held_mount[USRBIO_MOUNT_MAX];

static void require(bool is_kept, const char *rule) {
    if (is_kept) return;
    fprintf(stderr, "USRBIO test double: breach: %s\n", rule);
    abort();
}

static void unlock(const int *guard) {
    (void)guard;
    pthread_mutex_unlock(&lock);
}
#define HOLD_LOCK __attribute__((cleanup(unlock), unused)) int guard = pthread_mutex_lock(&lock)

static void check_registered_are_open(void) {
    for (int fd = 0; fd < FDS_MAX; fd++)
        if (registered[fd].duplicate && registered[fd].daemon == current_daemon)
            require(fcntl(fd, F_GETSIG) == MARK_REGISTERED, "a descriptor was closed while registered");
}

__attribute__((constructor)) static void on_load(void) {
    struct rlimit limit;
    require(getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_max <= SANE_FD_LIMIT,
            "loaded with a huge limit on descriptors");
}

__attribute__((destructor)) static void on_unload(void) {
    HOLD_LOCK;
    check_registered_are_open();
    require(!getenv("DSEC_USRBIO_CHECK_LEAKS") || unfreed == 0, "a ring or its memory was never destroyed");
}

static bool strikes(enum double_fault fault) {
    if (next_fault != fault) return false;
    next_fault = FAULT_NONE;
    return true;
}

static bool is_in_mount(int fd) {
    char link[32], path[PATH_MAX + 32] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (readlink(link, path, PATH_MAX) < 0 || *path != '/') return false;
    for (char *end = path + strlen(path); end; end = strrchr(path, '/')) {
        snprintf(end, 32, "/3fs-virt/iovs");
        if (access(path, F_OK) == 0) return true;
        *end = '\0';
    }
    return false;
}

/* The old daemon's descriptors stop working, and its rings are never answered. */
static void restart_daemon(void) {
    current_daemon++;
    for (int fd = 0; fd < FDS_MAX; fd++)
        if (is_in_mount(fd)) fcntl(fd, F_SETSIG, MARK_DEAD);
}

enum double_fault double_inject(enum double_fault fault) {
    HOLD_LOCK;
    enum double_fault earlier = next_fault;
    next_fault = fault;
    if (strikes(FAULT_RESTART_NOW)) restart_daemon();
    return earlier;
}

bool hf3fs_is_hf3fs(int fd) {
    return is_in_mount(fd) && fcntl(fd, F_GETSIG) != MARK_DEAD;
}

/* As the real library does, this keeps a descriptor for good, without close-on-exec. */
static int hold_mount(const char *mount) {
    require(strlen(mount) < USRBIO_MOUNT_MAX, "the mount's path is too long");
    if (strcmp(mount, held_mount) == 0) return 0;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/3fs-virt/iovs", mount);
    if (open(path, O_RDONLY | O_DIRECTORY) < 0) return -errno;
    snprintf(held_mount, sizeof held_mount, "%s", mount);
    return 0;
}

int hf3fs_iovcreate(struct usrbio_memory *memory, const char *mount, size_t size, size_t block_size, int numa_node) {
    HOLD_LOCK;
    require(size > 0 && block_size <= size, "a block is larger than its memory");
    int code = strikes(FAULT_NO_MEMORY) ? -EIO : hold_mount(mount);
    if (code < 0) return code;
    *memory = (struct usrbio_memory){.base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANON, -1, 0),
                                     .handle = calloc(1, sizeof(struct memory_state)),
                                     .size = size,
                                     .block_size = block_size,
                                     .numa_node = numa_node};
    unfreed++;
    return 0;
}

void hf3fs_iovunlink(struct usrbio_memory *memory) {
    ((struct memory_state *)memory->handle)->is_unlinked = true;
}

void hf3fs_iovdestroy(struct usrbio_memory *memory) {
    HOLD_LOCK;
    struct memory_state *state = memory->handle;
    require(state && state->in_flight == 0, "memory was destroyed twice, or under a read");
    munmap(memory->base, memory->size);
    free(state);
    memory->handle = NULL;
    unfreed--;
}

int hf3fs_iorcreate4(struct usrbio_ring *ring, const char *mount, int entries, bool for_read, int batch, int timeout_ms,
                     int numa_node, uint64_t flags) {
    (void)numa_node;
    HOLD_LOCK;
    require(entries > 0 && entries <= ENTRIES_MAX && timeout_ms >= 0, "a ring's size or timeout is out of range");
    require(flags < 2, "a ring with these flags is never unregistered");
    int code = strikes(FAULT_NO_RING) ? -EIO : hold_mount(mount);
    if (code < 0) return code;
    struct ring_state *state = malloc(sizeof *state);
    *state = (struct ring_state){.owner = pthread_self(), .daemon = current_daemon, .entries = entries};
    *ring = (struct usrbio_ring){.handle = state, .for_read = for_read, .batch = batch, .flags = flags};
    snprintf(ring->mount, sizeof ring->mount, "%s", mount);
    unfreed++;
    return 0;
}

static struct ring_state *state_of(const struct usrbio_ring *ring) {
    struct ring_state *state = ring->handle;
    require(state, "a ring was used after it was destroyed");
    require(pthread_equal(state->owner, pthread_self()), "a ring was used by two threads");
    return state;
}

void hf3fs_iordestroy(struct usrbio_ring *ring) {
    HOLD_LOCK;
    struct ring_state *state = state_of(ring);
    require(state->count == 0 || state->daemon != current_daemon, "a ring was destroyed under a read");
    for (int i = 0; i < state->count; i++) state->requests[i].memory->in_flight--;
    free(state);
    ring->handle = NULL;
    unfreed--;
}

int hf3fs_reg_fd(int fd, uint64_t flags) {
    (void)flags;
    HOLD_LOCK;
    check_registered_are_open();
    if (!hf3fs_is_hf3fs(fd) || fd >= FDS_MAX || strikes(FAULT_NO_REGISTRATION)) return EBADF;
    if (registered[fd].duplicate) return EINVAL;
    int duplicate = dup(fd);
    if (duplicate < 0) return errno;
    fcntl(fd, F_SETSIG, MARK_REGISTERED);
    registered[fd] = (struct registration){duplicate, current_daemon};
    return -duplicate;
}

/* The real one also does nothing for a descriptor whose daemon has died, and so leaves its number taken. */
void hf3fs_dereg_fd(int fd) {
    HOLD_LOCK;
    check_registered_are_open();
    if (!hf3fs_is_hf3fs(fd) || fd >= FDS_MAX || !registered[fd].duplicate) return;
    require(registered[fd].in_flight == 0 || registered[fd].daemon != current_daemon,
            "a descriptor was deregistered under a read");
    close(registered[fd].duplicate);
    registered[fd] = (struct registration){0};
}

int hf3fs_prep_io(const struct usrbio_ring *ring, const struct usrbio_memory *memory, bool is_read, void *at, int fd,
                  size_t offset, uint64_t size, const void *tag) {
    HOLD_LOCK;
    struct ring_state *state = state_of(ring);
    struct memory_state *shared = memory->handle;
    size_t start = (uintptr_t)at - (uintptr_t)memory->base, block = memory->block_size;
    require(is_read && ring->for_read, "the direction is not the ring's");
    require(shared && size > 0 && start < memory->size && size <= memory->size - start, "a read is outside its memory");
    require(!block || start / block == (start + size - 1) / block, "a read crosses a block of its memory");
    require(shared->is_unlinked, "memory was not unlinked, so a crash would leave it behind");
    require(fd >= 0 && fd < FDS_MAX && registered[fd].duplicate, "a descriptor is not registered");
    require(registered[fd].daemon == current_daemon, "a stale registration would read another file");
    require(fcntl(registered[fd].duplicate, F_GETFD) == FD_CLOEXEC, "the duplicate would leak into children");
    for (const struct request *other = state->requests; other < state->requests + state->count; other++)
        require((uint8_t *)at + size <= other->at || other->at + other->size <= (uint8_t *)at,
                "a buffer was used again before its read completed");
    if (state->count == state->entries || (state->count > 0 && strikes(FAULT_RING_FULL))) return -EAGAIN;
    state->requests[state->count] = (struct request){shared, at, fd, offset, size, tag};
    shared->in_flight++;
    registered[fd].in_flight++;
    return state->count++;
}

int hf3fs_submit_ios(const struct usrbio_ring *ring) {
    struct ring_state *state = state_of(ring);
    state->submitted = state->count;
    return 0;
}

static struct usrbio_completion complete_newest(const struct usrbio_ring *ring, struct ring_state *state) {
    const struct request *r = &state->requests[--state->count];
    state->submitted = state->count;
    memset(r->at, '?', r->size);
    size_t size = strikes(FAULT_MISSING_CHUNK) ? r->size / 2 : r->size;
    int64_t result =
        strikes(FAULT_REMOTE_ERROR) ? -EREMOTEIO : pread(registered[r->fd].duplicate, r->at, size, (off_t)r->offset);
    r->memory->in_flight--;
    registered[r->fd].in_flight--;

    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/3fs-virt/reads", ring->mount);
    int tally = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
    if (tally >= 0 && write(tally, ".", 1) != 1) perror(path);
    if (tally >= 0) close(tally);
    return (struct usrbio_completion){.slot = state->count, .result = result, .tag = r->tag};
}

/* Where the real one would wait until the deadline, this returns at once. */
int hf3fs_wait_for_ios(const struct usrbio_ring *ring, struct usrbio_completion *out, int capacity, int at_least,
                       const struct timespec *deadline) {
    HOLD_LOCK;
    struct ring_state *state = state_of(ring);
    if (strikes(FAULT_RESTART_WAITING)) restart_daemon();
    check_registered_are_open();
    require(capacity > 0 && at_least <= capacity, "there is no room for the completions");
    require(!deadline || deadline->tv_sec > time(NULL) - 86400, "the deadline is not on CLOCK_REALTIME");
    require(state->submitted == state->count, "reads were awaited without being submitted");
    require(ring->batch <= 0 || state->count % ring->batch == 0, "a partial batch would wait forever");
    require(deadline || (state->count >= at_least && state->daemon == current_daemon), "a wait would last forever");
    if (state->daemon != current_daemon || (deadline && strikes(FAULT_SLOW))) return 0;
    int count = 0;
    while (state->count > 0 && (count == 0 || count < at_least)) out[count++] = complete_newest(ring, state);
    return count;
}
