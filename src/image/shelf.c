/* A ticket and a mark both begin with a line that has their format and their slot. An image's name is its slot too. So
 * each of the three can be seen to have expired without the others. */
#include "image/shelf.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"
#include "iam/warrant.h"
#include "image/extend.h"
#include "image/names.h"
#include "layer/bytes.h"

#include <inttypes.h>
#include <stdio.h>

#define TICKETS_FOLDER "stored/tickets"
#define MARKS_FOLDER "stored/restored"
#define FORMAT_PREFIX "dsec stored "
#define FORMAT_LINE FORMAT_PREFIX "1 "
#define HEX_DIGITS "0123456789abcdef"
#define OBJECT_BYTES_MAX (8 * MIB)

enum { TIME_DIGITS = 12, SLOT_LENGTH = SHELF_ID_DIGITS + 2 * SHELF_TAG_DIGITS + 2 * TIME_DIGITS + 4 };

bool shelf_is_id(const char *text) {
    return strspn(text, HEX_DIGITS) == SHELF_ID_DIGITS && !text[SHELF_ID_DIGITS];
}

static struct shelf_name spell(const struct shelf_slot *slot, const char *suffix) {
    struct shelf_name name;
    snprintf(name.text, sizeof name.text, "%s-%s-%s-%0*" PRIx64 "-%0*" PRIx64 "%s", slot->id, slot->nonce, slot->owner,
             TIME_DIGITS, (uint64_t)slot->created_unix_ms, TIME_DIGITS, (uint64_t)slot->until_unix_ms, suffix);
    return name;
}

static bool take_digits(char *out, const char **text, size_t count) {
    memcpy(out, *text, count);
    out[count] = '\0';
    *text += count + 1;
    return strspn(out, HEX_DIGITS) == count;
}

static bool read_slot(struct shelf_slot *out, const char *text, size_t size) {
    char created[TIME_DIGITS + 1], until[TIME_DIGITS + 1];
    if (size <= SLOT_LENGTH || !take_digits(out->id, &text, SHELF_ID_DIGITS) ||
        !take_digits(out->nonce, &text, SHELF_TAG_DIGITS) || !take_digits(out->owner, &text, SHELF_TAG_DIGITS) ||
        !take_digits(created, &text, TIME_DIGITS) || !take_digits(until, &text, TIME_DIGITS))
        return false;
    out->created_unix_ms = strtoll(created, NULL, 16);
    out->until_unix_ms = strtoll(until, NULL, 16);
    return true;
}

struct shelf_name shelf_part_name(const struct shelf_slot *slot, enum shelf_part part) {
    return spell(slot, part == SHELF_FILES ? ".files" : ".machine");
}

int64_t shelf_entry_expiry_unix_ms(const struct shelf_entry *entry) {
    return entry->slot.until_unix_ms + (*entry->restored_as ? SHELF_MARK_EXTRA_MS : 0);
}

void shelf_encode(struct buffer *out, const struct shelf_entry *entry) {
    buffer_append_text(out, FORMAT_LINE);
    buffer_append_text(out, spell(&entry->slot, "\n").text);
    buffer_append(out, buffer_data(&entry->ticket), buffer_size(&entry->ticket));
}

int shelf_decode(struct shelf_entry *out, const void *data, size_t size, dsec_error *err) {
    size_t slot_at = strlen(FORMAT_LINE), body_at = slot_at + SLOT_LENGTH + 1;
    bool has_our_format = bytes_have_at(data, size, 0, FORMAT_LINE);
    if (!has_our_format && bytes_have_at(data, size, 0, FORMAT_PREFIX))
        return error_set(err, -ENOTSUP, "it was stored by a later version of dsecd");
    struct shelf_entry entry = {0};
    if (!has_our_format || !read_slot(&entry.slot, (const char *)data + slot_at, size - slot_at))
        return error_set(err, -EBADMSG, "its record in the store is damaged");
    buffer_append(&entry.ticket, (const char *)data + body_at, size - body_at);
    *out = entry;
    return 0;
}

void shelf_entry_fini(struct shelf_entry *entry) {
    buffer_fini(&entry->ticket);
}

static struct warrant shelf_warrant(struct iam *iam) {
    return (struct warrant){iam, CALLER_NODE.name, SHELF_PROJECT};
}

int shelf_put_stack(struct images *images, struct iam *iam, const struct shelf_slot *slot,
                    const struct image_stack *stack, struct progress *progress, dsec_error *err) {
    struct warrant warrant = shelf_warrant(iam);
    struct image_info *info;
    if (images_extend(&info, images, &warrant, shelf_part_name(slot, SHELF_FILES).text, stack, NULL, 0, progress, err) <
        0)
        return error_code(err);
    image_info_free(info);
    return 0;
}

int shelf_put_machine(struct images *images, struct iam *iam, const struct shelf_slot *slot,
                      const struct added_file *files, size_t count, struct progress *progress, dsec_error *err) {
    struct warrant warrant = shelf_warrant(iam);
    struct image_info *info;
    if (stack_extend(&info, &(struct stack){0}, images_repository(images), &warrant,
                     shelf_part_name(slot, SHELF_MACHINE).text, files, count, progress, err) < 0)
        return error_code(err);
    image_info_free(info);
    return 0;
}

int shelf_open_part(const struct image_stack **out, struct images *images, const struct shelf_slot *slot,
                    enum shelf_part part, dsec_error *err) {
    struct shelf_name name = shelf_part_name(slot, part);
    return images_stack(out, images, SHELF_PROJECT, &(const char *){name.text}, 1, NULL, err);
}

static int drop_image(struct images *images, const char *name, dsec_error *err) {
    int code = images_remove(images, SHELF_PROJECT, name, err);
    return code == -ENOENT ? 0 : code;
}

int shelf_drop_parts(struct images *images, const struct shelf_slot *slot, dsec_error *err) {
    int code = drop_image(images, shelf_part_name(slot, SHELF_MACHINE).text, err);
    return code < 0 ? code : drop_image(images, shelf_part_name(slot, SHELF_FILES).text, err);
}

static int put_object(struct images *images, const char *folder, const struct shelf_entry *entry, dsec_error *err) {
    AUTO_BUFFER struct buffer bytes = {0};
    shelf_encode(&bytes, entry);
    int code = store_put(images_repository(images)->store, object_key(folder, entry->slot.id).text, buffer_data(&bytes),
                         buffer_size(&bytes), err);
    return code < 0 ? fault_not_of_request(err) : 0;
}

/* -ENOENT if there is none. */
static int get_object(struct shelf_entry *out, struct images *images, const char *folder, const char *id,
                      dsec_error *err) {
    AUTO_BUFFER struct buffer bytes = {0};
    int code = store_get(&bytes, images_repository(images)->store, object_key(folder, id).text, OBJECT_BYTES_MAX, err);
    if (code < 0) return code == -ENOENT ? code : fault_not_of_request(err);
    return shelf_decode(out, buffer_data(&bytes), buffer_size(&bytes), err);
}

static int remove_object(struct images *images, const char *folder, const char *id, dsec_error *err) {
    int code = store_remove(images_repository(images)->store, object_key(folder, id).text, err);
    return code < 0 ? fault_not_of_request(err) : 0;
}

int shelf_put_ticket(struct images *images, const struct shelf_entry *entry, dsec_error *err) {
    return put_object(images, TICKETS_FOLDER, entry, err);
}

/* Whether or not it has expired. It needs shelf_entry_fini even after a failure. */
static int read_entry(struct shelf_entry *out, struct images *images, const char *id, dsec_error *err) {
    AUTO_SHELF_ENTRY struct shelf_entry mark = {0};
    if (get_object(out, images, TICKETS_FOLDER, id, err) < 0) return error_code(err);
    int code = get_object(&mark, images, MARKS_FOLDER, id, err);
    if (code < 0) return code == -ENOENT ? 0 : code;
    if (buffer_size(&mark.ticket) == SHELF_ID_DIGITS)
        memcpy(out->restored_as, buffer_data(&mark.ticket), SHELF_ID_DIGITS);
    return shelf_is_id(out->restored_as) ? 0 : error_set(err, -EBADMSG, "the record of its new id is damaged");
}

int shelf_find(struct shelf_entry *out, struct images *images, const char *id, bool waits, dsec_error *err) {
    AUTO_SHELF_ENTRY struct shelf_entry entry = {0};
    int code = shelf_is_id(id) ? read_entry(&entry, images, id, err) : -ESRCH;
    if (code == -ENOENT && waits && (code = images_await_settling(images, err)) == 0)
        code = read_entry(&entry, images, id, err);
    if (code == -ENOENT || code == -ESRCH || (code == 0 && shelf_entry_expiry_unix_ms(&entry) <= clock_unix_ms()))
        return error_set(err, -ESRCH, "no such stored sandbox: \"%.100s\"", id);
    if (code < 0) return error_wrap(err, "stored sandbox %s", id);
    *out = entry;
    entry = (struct shelf_entry){0};
    return 0;
}

int shelf_mark_restored(struct images *images, const struct shelf_slot *slot, const char *new_id, dsec_error *err) {
    AUTO_SHELF_ENTRY struct shelf_entry mark = {*slot};
    buffer_append_text(&mark.ticket, new_id);
    if (put_object(images, MARKS_FOLDER, &mark, err) < 0) return error_code(err);
    if (shelf_drop_parts(images, slot, err) < 0)
        log_warning("the images of stored sandbox %s stay until they expire: %s", slot->id, err->message);
    return 0;
}

/* The ticket goes first, since without its mark it could be brought back again. */
int shelf_remove(struct images *images, const struct shelf_slot *slot, dsec_error *err) {
    if (remove_object(images, TICKETS_FOLDER, slot->id, err) < 0 ||
        remove_object(images, MARKS_FOLDER, slot->id, err) < 0)
        return error_code(err);
    return shelf_drop_parts(images, slot, err);
}

static int list_folder(struct store_listing *out, struct images *images, const char *folder, dsec_error *err) {
    return store_list(out, images_repository(images)->store, folder, err) < 0 ? fault_not_of_request(err) : 0;
}

int shelf_list_ids(struct store_listing *out, struct images *images, dsec_error *err) {
    return list_folder(out, images, TICKETS_FOLDER, err);
}

struct sweep {
    struct images *images;
    struct progress *progress;
    const struct shelf_owner *owners;
    size_t owner_count;
    struct store_listing listing;
};

static int sweep_images(struct sweep *sweep, int (*step)(void *sweep, size_t index, dsec_error *err), dsec_error *err) {
    int code = names_list(&sweep->listing, images_repository(sweep->images), scope_of(SHELF_PROJECT).text, err);
    if (code == 0) code = parallel_each(sweep->listing.count, step, sweep, err);
    store_listing_fini(&sweep->listing);
    return code;
}

static int remove_if_owned(void *context, size_t index, dsec_error *err) {
    const struct sweep *sweep = context;
    const char *name = sweep->listing.names[index];
    struct shelf_slot slot;
    if (!read_slot(&slot, name, strlen(name))) return 0;
    for (const struct shelf_owner *owner = sweep->owners; owner < sweep->owners + sweep->owner_count; owner++)
        if (strcmp(slot.owner, owner->tag) == 0 && slot.created_unix_ms <= owner->created_until_unix_ms)
            return shelf_remove(sweep->images, &slot, err);
    return 0;
}

int shelf_remove_owned(struct images *images, const struct shelf_owner *owners, size_t count, dsec_error *err) {
    return sweep_images(&(struct sweep){images, .owners = owners, count}, remove_if_owned, err);
}

static int sweep_image(void *context, size_t index, dsec_error *err) {
    const struct sweep *sweep = context;
    const char *name = sweep->listing.names[index];
    struct shelf_slot slot;
    if (!read_slot(&slot, name, strlen(name)) || slot.until_unix_ms > clock_unix_ms()) return 0;
    return progress_check(sweep->progress, err) < 0 ? error_code(err) : drop_image(sweep->images, name, err);
}

/* What cannot be read is left alone, and holds nothing else in the store. */
static int unless_unreadable(int code) {
    return code == -ENOENT || code == -EBADMSG || code == -ENOTSUP ? 0 : code;
}

static int sweep_ticket(void *context, size_t index, dsec_error *err) {
    const struct sweep *sweep = context;
    const char *id = sweep->listing.names[index];
    AUTO_SHELF_ENTRY struct shelf_entry entry = {0};
    if (progress_check(sweep->progress, err) < 0 || read_entry(&entry, sweep->images, id, err) < 0)
        return unless_unreadable(err->code);
    if (shelf_entry_expiry_unix_ms(&entry) > clock_unix_ms()) return 0;
    return remove_object(sweep->images, TICKETS_FOLDER, id, err);
}

static int sweep_mark(void *context, size_t index, dsec_error *err) {
    const struct sweep *sweep = context;
    const char *id = sweep->listing.names[index];
    AUTO_SHELF_ENTRY struct shelf_entry mark = {0};
    if (progress_check(sweep->progress, err) < 0 || get_object(&mark, sweep->images, MARKS_FOLDER, id, err) < 0)
        return unless_unreadable(err->code);
    if (mark.slot.until_unix_ms + SHELF_MARK_EXTRA_MS > clock_unix_ms()) return 0;
    return remove_object(sweep->images, MARKS_FOLDER, id, err);
}

static int sweep_folder(struct sweep sweep, const char *folder, int (*step)(void *sweep, size_t index, dsec_error *err),
                        dsec_error *err) {
    int code = list_folder(&sweep.listing, sweep.images, folder, err);
    if (code == 0) code = parallel_each(sweep.listing.count, step, &sweep, err);
    store_listing_fini(&sweep.listing);
    return code;
}

int shelf_sweep(struct images *images, struct progress *progress, dsec_error *err) {
    struct sweep sweep = {images, progress};
    if (sweep_folder(sweep, TICKETS_FOLDER, sweep_ticket, err) < 0 ||
        sweep_folder(sweep, MARKS_FOLDER, sweep_mark, err) < 0 || sweep_images(&sweep, sweep_image, err) < 0)
        return error_wrap(err, "remove the stored sandboxes that have expired");
    return 0;
}
