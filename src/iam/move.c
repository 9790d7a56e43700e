/* Moving the records between SQLite and etcd. The target's head says "moving" until all have come, so no daemon uses a
 * part of them, and a repeat knows that it may start afresh. */
#include "iam/iam.h"

#include "base/fd.h"
#include "base/log.h"
#include "base/memory.h"
#include "iam/audit.h"
#include "iam/mirror.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#define SET_ASIDE_NAME DATABASE_NAME ".moved"

struct side {
    struct kv *kv;
    const char *name;
    Dsec__Internal__Head head;
    int64_t revision; /* of the head */
};

static int changed_meanwhile(const struct side *side, dsec_error *err) {
    return error_set(err, -EBUSY, "the records in %s were changed during the move; stop its daemons and repeat",
                     side->name);
}

static int copy_range(struct kv *to, struct kv *from, const char *prefix, const struct side *guard, dsec_error *err) {
    AUTO_KV_ENTRIES struct kv_entries all = {0};
    int code = kv_range(&all, from, prefix, "", 0, err);
    for (size_t at = 0; at < all.count && code == 0;) {
        struct kv_step steps[KV_STEPS_MAX];
        size_t count = 0;
        if (guard) steps[count++] = (struct kv_step){KV_EXPECT, HEAD_KEY, guard->revision};
        for (; at < all.count && count < KV_STEPS_MAX; at++)
            steps[count++] = (struct kv_step){KV_PUT, all.items[at].key, 0, all.items[at].value, all.items[at].size};
        code = kv_commit(to, steps, count, err);
    }
    return code == -EAGAIN && guard ? changed_meanwhile(guard, err) : code;
}

static int put_head(struct side *target, const struct side *source, bool is_moving, dsec_error *err) {
    Dsec__Internal__Head head = source->head;
    head.stamp = mirror_new_stamp();
    head.moved_from = source->head.stamp;
    head.is_moving = is_moving;
    struct kv_entry entry = roster_pack(HEAD_KEY, &head);
    struct kv_step steps[] = {{KV_EXPECT, HEAD_KEY, target->revision}, {KV_PUT, HEAD_KEY, 0, entry.value, entry.size}};
    int code = kv_commit_revision(&target->revision, target->kv, steps, COUNT_OF(steps), err);
    free(entry.value);
    return code == -EAGAIN ? changed_meanwhile(target, err) : code;
}

static int replace_records(struct side *target, const struct side *source, dsec_error *err) {
    /* Leases stay behind, since they are of the other store's nodes; a node leases anew as it starts. */
    static const char *const cleared[] = {PROJECTS_PREFIX, TOKENS_PREFIX, JOURNAL_PREFIX, KV_LEDGERS_PREFIX,
                                          KV_FENCES_PREFIX};
    if (put_head(target, source, true, err) < 0) return error_code(err);
    for (size_t i = 0; i < COUNT_OF(cleared); i++)
        if (kv_trim(target->kv, cleared[i], 0, err) < 0) return error_code(err);
    struct side after = *source;
    if (copy_range(target->kv, source->kv, PROJECTS_PREFIX, target, err) < 0 ||
        copy_range(target->kv, source->kv, TOKENS_PREFIX, target, err) < 0 ||
        mirror_read_head(&after.head, &after.revision, source->kv, err) < 0)
        return error_code(err);
    return after.revision == source->revision ? put_head(target, source, false, err) : changed_meanwhile(source, err);
}

static int move(struct side *target, struct side *source, struct kv *outbox, dsec_error *err) {
    if (mirror_read_head(&source->head, &source->revision, source->kv, err) < 0 ||
        mirror_read_head(&target->head, &target->revision, target->kv, err) < 0)
        return error_code(err);
    if (source->head.is_moving)
        return error_set(err, -EBUSY, "a move to %s is unfinished; run that one again first", source->name);
    bool has_them = !target->head.is_moving && target->head.moved_from == source->head.stamp;
    if (!source->revision) {
        if (target->head.is_moving)
            return error_set(err, -ENOENT, "a move to %s is unfinished, but %s holds no records", target->name,
                             source->name);
        log_info("%s holds no projects or tokens", source->name);
    } else if (!has_them) {
        bool is_their_origin = target->head.stamp == source->head.moved_from;
        if (target->revision && !target->head.is_moving && !is_their_origin)
            return error_set(err, -EEXIST, "%s has projects and tokens of its own, and two sets cannot be merged",
                             target->name);
        if (replace_records(target, source, err) < 0) return error_code(err);
    }
    if (copy_range(target->kv, source->kv, KV_JOBS_PREFIX, NULL, err) < 0 ||
        copy_range(target->kv, source->kv, AUDIT_PREFIX, NULL, err) < 0 ||
        copy_range(target->kv, outbox, AUDIT_PREFIX, NULL, err) < 0)
        return error_code(err);
    return kv_trim(target->kv, AUDIT_PREFIX, AUDIT_KEPT, err);
}

/* Closing a database has emptied its log into it, unless the disk is full. */
static int retire(int state_fd, const char *name, const char *new_name, dsec_error *err) {
    char log[32], new_log[32];
    snprintf(log, sizeof log, "%s-wal", name);
    snprintf(new_log, sizeof new_log, "%s-wal", new_name ? new_name : "");
    const char *names[][2] = {{name, new_name}, {log, new_log}};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        int result =
            new_name ? renameat(state_fd, names[i][0], state_fd, names[i][1]) : unlinkat(state_fd, names[i][0], 0);
        if (result < 0 && errno != ENOENT) return error_errno(err, "set %s aside", names[i][0]);
    }
    return 0;
}

int iam_move(const char *state_dir, const struct etcd_options *options, bool to_etcd, dsec_error *err) {
    if (!options->urls) return error_set(err, -EINVAL, "moving the records needs --etcd");
    AUTO_FD int state_fd = open(state_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (state_fd < 0) return error_errno(err, "open %s", state_dir);
    struct side etcd = {.name = "etcd"};
    if (kv_open_etcd(&etcd.kv, options, err) < 0) return error_code(err);
    struct side local = {kv_open_sqlite(state_dir, DATABASE_NAME), DATABASE_NAME};
    struct kv *copy = kv_open_sqlite(state_dir, COPY_NAME);
    int code = to_etcd ? move(&etcd, &local, copy, err) : move(&local, &etcd, copy, err);
    kv_close(copy);
    kv_close(local.kv);
    kv_close(etcd.kv);
    if (code < 0) return code;
    return to_etcd ? retire(state_fd, DATABASE_NAME, SET_ASIDE_NAME, err) : retire(state_fd, COPY_NAME, NULL, err);
}
