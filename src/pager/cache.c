#include "pager/cache.h"

#include "base/buffer.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/remove.h"
#include "base/room.h"
#include "layer/chunk.h"
#include "pager/cache_index.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* An index file is this, which ends in the format's version, and then a struct cache_record for each chunk. */
static const char INDEX_HEADER[16] = "dsec cache 1";
#define DATA ".data"
#define INDEX ".index"

enum { SEGMENTS_WANTED = 16, SEGMENT_BYTES_MAX = 256 * MIB, SEGMENT_ID_MAX = INT32_MAX, RECORDS_AT_ONCE = 1024 };

struct segment {
    uint32_t id;
    uint64_t bytes; /* of both files */
};

struct cache {
    int dir_fd;
    uint64_t limit_bytes, segment_bytes;
    _Atomic uint64_t bytes;

    pthread_mutex_t lock; /* for these two, and never held across I/O */
    struct cache_index index;
    uint32_t youngest_aging_segment;

    /* The writer's. */
    struct buffer segments; /* oldest first */
    uint32_t last_id;
    int data_fd, index_fd; /* of the last segment, if it is being filled */
    uint32_t data_bytes;
};

struct file_name {
    char text[24];
};

static struct file_name file_name(uint32_t id, const char *suffix) {
    struct file_name name;
    snprintf(name.text, sizeof name.text, "%08x%s", id, suffix);
    return name;
}

/* Chunks whose hashes start alike only push each other out. */
static uint64_t key_of(const uint8_t hash[DIGEST_BYTES]) {
    uint64_t key;
    memcpy(&key, hash, sizeof key);
    return key;
}

static size_t segment_count(const struct cache *cache) {
    return buffer_size(&cache->segments) / sizeof(struct segment);
}

static struct segment *segment_at(const struct cache *cache, size_t position) {
    return (struct segment *)buffer_data(&cache->segments) + position;
}

static void remove_segment(const struct cache *cache, uint32_t id) {
    dsec_error ignored;
    remove_tree(cache->dir_fd, file_name(id, INDEX).text, &ignored);
    remove_tree(cache->dir_fd, file_name(id, DATA).text, &ignored);
}

static void seal(struct cache *cache) {
    fd_close(&cache->data_fd);
    fd_close(&cache->index_fd);
}

static void evict_oldest(struct cache *cache) {
    struct segment oldest = *segment_at(cache, 0);
    if (segment_count(cache) == 1) seal(cache);
    pthread_mutex_lock(&cache->lock);
    cache->index.oldest_segment = oldest.id + 1;
    pthread_mutex_unlock(&cache->lock);
    remove_segment(cache, oldest.id);
    buffer_consume(&cache->segments, sizeof oldest);
    cache->bytes -= oldest.bytes;
}

/* A segment is aging once three quarters of the limit have been written after it. */
static void mark_aging(struct cache *cache) {
    size_t count = segment_count(cache);
    for (uint64_t younger = 0; count > 0 && younger < cache->limit_bytes / 4 * 3;)
        younger += segment_at(cache, --count)->bytes;
    pthread_mutex_lock(&cache->lock);
    cache->youngest_aging_segment = count > 0 ? segment_at(cache, count - 1)->id : 0;
    pthread_mutex_unlock(&cache->lock);
}

static bool load_segment(struct cache *cache, uint32_t id) {
    struct stat data, index;
    char header[sizeof INDEX_HEADER];
    AUTO_FD int fd = openat(cache->dir_fd, file_name(id, INDEX).text, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &index) < 0 || fstatat(cache->dir_fd, file_name(id, DATA).text, &data, 0) < 0 ||
        !S_ISREG(data.st_mode) || fd_read_all(fd, header, sizeof header) != sizeof header ||
        memcmp(header, INDEX_HEADER, sizeof header) != 0)
        return false;
    struct cache_record records[RECORDS_AT_ONCE];
    for (ssize_t size; (size = fd_read_all(fd, records, sizeof records)) > 0;)
        for (const struct cache_record *r = records; r < records + (size_t)size / sizeof *r; r++)
            if (r->size > 0 && r->size <= CHUNK_STORED_MAX && (off_t)r->offset + r->size <= data.st_size)
                cache_index_put(&cache->index, (struct cache_entry){*r, id});
    struct segment segment = {id, (uint64_t)data.st_size + (uint64_t)index.st_size};
    buffer_append(&cache->segments, &segment, sizeof segment);
    cache->bytes += segment.bytes;
    return true;
}

static int by_id(const void *left, const void *right) {
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

static int load(struct cache *cache, dsec_error *err) {
    AUTO_DIR DIR *listing = directory_list(cache->dir_fd, ".");
    if (!listing) return error_errno(err, "list the cache");
    AUTO_BUFFER struct buffer found = {0};
    for (struct dirent *entry; (entry = directory_next(listing));) {
        uint32_t id = (uint32_t)strtoul(entry->d_name, NULL, 16);
        bool is_ours = strcmp(entry->d_name, file_name(id, DATA).text) == 0 ||
                       strcmp(entry->d_name, file_name(id, INDEX).text) == 0;
        if (is_ours && id > 0 && id <= SEGMENT_ID_MAX)
            buffer_append(&found, &id, sizeof id);
        else
            unlinkat(cache->dir_fd, entry->d_name, 0);
    }
    uint32_t *ids = (uint32_t *)buffer_data(&found);
    size_t count = buffer_size(&found) / sizeof *ids;
    if (!ids) return 0;
    qsort(ids, count, sizeof *ids, by_id);
    for (size_t i = 0; i < count; i++) {
        if (ids[i] != cache->last_id && !load_segment(cache, ids[i])) remove_segment(cache, ids[i]);
        cache->last_id = ids[i];
    }
    while (cache->bytes > cache->limit_bytes) evict_oldest(cache);
    mark_aging(cache);
    return 0;
}

int cache_open(struct cache **out, int dir_fd, const char *name, uint64_t limit_bytes, dsec_error *err) {
    struct cache *cache = must_new(struct cache);
    cache->dir_fd = cache->data_fd = cache->index_fd = -1;
    cache->limit_bytes = limit_bytes;
    cache->segment_bytes = limit_bytes / SEGMENTS_WANTED;
    if (cache->segment_bytes > SEGMENT_BYTES_MAX) cache->segment_bytes = SEGMENT_BYTES_MAX;
    pthread_mutex_init(&cache->lock, NULL);
    if (directory_ensure(&cache->dir_fd, dir_fd, name, 0700, err) < 0 || load(cache, err) < 0) {
        cache_close(cache);
        return error_code(err);
    }
    *out = cache;
    return 0;
}

void cache_close(struct cache *cache) {
    if (!cache) return;
    seal(cache);
    fd_close(&cache->dir_fd);
    cache_index_fini(&cache->index);
    buffer_fini(&cache->segments);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

bool cache_has(struct cache *cache, const uint8_t hash[DIGEST_BYTES]) {
    pthread_mutex_lock(&cache->lock);
    bool found = cache_index_find(&cache->index, key_of(hash)) != NULL;
    pthread_mutex_unlock(&cache->lock);
    return found;
}

void cache_forget(struct cache *cache, const uint8_t hash[DIGEST_BYTES]) {
    pthread_mutex_lock(&cache->lock);
    const struct cache_entry *entry = cache_index_find(&cache->index, key_of(hash));
    if (entry) cache_index_put(&cache->index, (struct cache_entry){{.key = key_of(hash)}, entry->segment});
    pthread_mutex_unlock(&cache->lock);
}

uint64_t cache_size_bytes(const struct cache *cache) {
    return cache->bytes;
}

bool cache_read(struct cache_hit *out, struct cache *cache, const uint8_t hash[DIGEST_BYTES]) {
    pthread_mutex_lock(&cache->lock);
    const struct cache_entry *found = cache_index_find(&cache->index, key_of(hash));
    struct cache_entry entry = found ? *found : (struct cache_entry){0};
    bool aging = entry.segment <= cache->youngest_aging_segment;
    pthread_mutex_unlock(&cache->lock);
    if (!found) return false;

    AUTO_FD int fd = openat(cache->dir_fd, file_name(entry.segment, DATA).text, O_RDONLY | O_NOATIME | O_CLOEXEC);
    uint8_t *bytes = must_realloc(NULL, entry.record.size);
    if (fd < 0 || pread(fd, bytes, entry.record.size, entry.record.offset) != entry.record.size) {
        free(bytes);
        return false;
    }
    *out = (struct cache_hit){bytes, entry.record.size, aging};
    return true;
}

/* A failed write may have left a part of itself, so it counts in full. */
static int append(struct cache *cache, int fd, const void *bytes, size_t size) {
    segment_at(cache, segment_count(cache) - 1)->bytes += size;
    cache->bytes += size;
    return fd_write_all(fd, bytes, size);
}

/* A segment from before a restart may end in a torn record, so it is never appended to. */
static int begin_segment(struct cache *cache) {
    seal(cache);
    uint32_t id = ++cache->last_id;
    int flags = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
    cache->data_fd = openat(cache->dir_fd, file_name(id, DATA).text, flags, 0600);
    if (cache->data_fd < 0) return -1;
    cache->data_bytes = 0;
    buffer_append(&cache->segments, &(struct segment){.id = id}, sizeof(struct segment));
    mark_aging(cache);
    cache->index_fd = openat(cache->dir_fd, file_name(id, INDEX).text, flags, 0600);
    return cache->index_fd < 0 ? -1 : append(cache, cache->index_fd, INDEX_HEADER, sizeof INDEX_HEADER);
}

static int make_room(struct cache *cache, uint64_t bytes, dsec_error *err) {
    if (bytes > cache->limit_bytes) return error_set(err, -E2BIG, "a chunk is larger than the whole cache");
    while (cache->bytes + bytes > cache->limit_bytes) evict_oldest(cache);
    int code;
    while ((code = room_check(cache->dir_fd, bytes, err)) == -ENOSPC && segment_count(cache) > 0) evict_oldest(cache);
    return code == -ENOSPC ? error_set(err, code, "the node's disk is full") : code;
}

int cache_write(struct cache *cache, const uint8_t hash[DIGEST_BYTES], const void *bytes, uint32_t size,
                dsec_error *err) {
    struct cache_record record = {.key = key_of(hash), .size = size};
    if (make_room(cache, size + sizeof record + sizeof INDEX_HEADER, err) < 0) return error_code(err);
    uint64_t bytes_before = cache->bytes;
    int result = cache->data_fd < 0 || cache->data_bytes + size > cache->segment_bytes ? begin_segment(cache) : 0;
    record.offset = cache->data_bytes;
    if (result < 0 || append(cache, cache->data_fd, bytes, size) < 0 ||
        append(cache, cache->index_fd, &record, sizeof record) < 0) {
        seal(cache);
        return error_errno(err, "write to the cache");
    }
    cache->data_bytes += size;
    pthread_mutex_lock(&cache->lock);
    cache_index_put(&cache->index, (struct cache_entry){record, cache->last_id});
    pthread_mutex_unlock(&cache->lock);
    return (int)(cache->bytes - bytes_before);
}
