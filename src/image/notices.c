#include "image/notices.h"

#include "base/clock.h"
#include "base/digest.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>

#define HEADING "dsec keys 1\n"
#define NOTICE_MAX (256 * MIB)

enum { READ_TRIES = 32, DIGEST_DIGITS = 2 * DIGEST_BYTES };

/* The heading, a key on each line, and the digest of all that. */
int notice_post(struct object_key *posted, struct repository *r, const char *folder, const struct key_set *keys,
                dsec_error *err) {
    AUTO_BUFFER struct buffer text = {0};
    buffer_append_text(&text, HEADING);
    KEY_SET_EACH (key, keys) {
        buffer_append_text(&text, key->text);
        buffer_append_text(&text, "\n");
    }
    struct digest digest;
    digest_of_bytes(&digest, buffer_data(&text), buffer_size(&text));
    buffer_append_text(&text, digest.hex);
    char random[17], name[128];
    random_hex(random, sizeof random - 1);
    snprintf(name, sizeof name, "%s-%" PRId64 "-%s", r->node_id, clock_unix_ms() + NOTICE_LIFE_MS, random);
    struct object_key own = object_key(folder, name);
    if (posted) *posted = own;
    return store_put(r->store, own.text, buffer_data(&text), buffer_size(&text), err) < 0 ? fault_not_of_request(err)
                                                                                          : 0;
}

static bool has_lapsed(const char *name) {
    const char *dash = strchr(name, '-');
    return !dash || strtoll(dash + 1, NULL, 10) < clock_unix_ms();
}

static int read_notice(struct key_set *keys, struct repository *r, const char *key, dsec_error *err) {
    AUTO_BUFFER struct buffer text = {0};
    if (store_get(&text, r->store, key, NOTICE_MAX, err) < 0) return error_code(err);
    char *lines = (char *)buffer_data(&text);
    size_t size = buffer_size(&text) - DIGEST_DIGITS;
    struct digest digest;
    bool is_ours = buffer_size(&text) >= strlen(HEADING) + DIGEST_DIGITS && !strncmp(lines, HEADING, strlen(HEADING));
    if (is_ours) digest_of_bytes(&digest, lines, size);
    if (!is_ours || memcmp(digest.hex, lines + size, DIGEST_DIGITS) != 0)
        return error_set(err, -EIO, "the store's %s is damaged, or from a later dsecd", key);
    lines[size] = '\0';
    lines += strlen(HEADING);
    for (char *line; (line = strsep(&lines, "\n"));)
        if (*line) key_set_add(keys, line);
    return 0;
}

int notices_read(struct key_set *keys, struct key_set *seen, struct repository *r, const char *folder,
                 dsec_error *err) {
    AUTO_KEY_SET struct key_set read_now = {0};
    if (!seen) seen = &read_now;
    /* One that has gone since the listing may have been replaced by one that the listing lacks. */
    for (int tries = 0; tries < READ_TRIES; tries++) {
        AUTO_LISTING struct store_listing listing = {0};
        if (store_list(&listing, r->store, folder, err) < 0) return fault_not_of_request(err);
        bool is_complete = true;
        for (size_t i = 0; i < listing.count; i++) {
            if (strcmp(listing.names[i], PROJECTS_BARRIER) == 0) continue;
            if (has_lapsed(listing.names[i]) || key_set_find(seen, listing.names[i])) continue;
            int code = read_notice(keys, r, object_key(folder, listing.names[i]).text, err);
            if (code < 0 && code != -ENOENT) return fault_not_of_request(err);
            if (code == 0) key_set_add(seen, listing.names[i]);
            is_complete = is_complete && code == 0;
        }
        if (is_complete) return 0;
    }
    return error_set(err, -EAGAIN, "the store's %s change faster than they can be read", folder);
}

int notices_list_removable(struct key_set *notices, struct repository *r, const char *folder, dsec_error *err) {
    AUTO_LISTING struct store_listing listing = {0};
    if (store_list(&listing, r->store, folder, err) < 0) return fault_not_of_request(err);
    for (size_t i = 0; i < listing.count; i++)
        if (has_lapsed(listing.names[i]) || text_starts_with(listing.names[i], r->node_id))
            key_set_add(notices, object_key(folder, listing.names[i]).text);
    return 0;
}
