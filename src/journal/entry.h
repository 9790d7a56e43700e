/* One call in a journal, from its request to its outcome. Whoever serves the call holds the entry, tells it what
 * passes, and lets go. The journal then asks the agent for any outcome that it has not seen.
 *
 * A NULL entry is that of a call that is not being recorded. Only the two functions for keyed uploads refuse one. */
#pragma once

#include "journal/journal.h"

struct entry;

/* As in JOURNAL_CALL(EXEC, exec, start). */
#define JOURNAL_CALL(kind, field, request)                                                  \
    (&(Dsec__V1__JournalCall){PROTOBUF_C_MESSAGE_INIT(&dsec__v1__journal_call__descriptor), \
                              .call_case = DSEC__V1__JOURNAL_CALL__CALL_##kind, .field = (request)})

/* For a call without a key, which waits for nothing. The call's number and time are filled in here. */
struct entry *entry_begin(struct journal *journal, struct sandbox *sandbox, const Dsec__V1__JournalCall *call);
/* For the request to the agent. */
uint64_t entry_ticket(const struct entry *entry);

void entry_add_input(struct entry *entry, ProtobufCBinaryData data);
void entry_close_input(struct entry *entry);
void entry_add_file(struct entry *entry, const Dsec__V1__FileEntry *file);
/* An upload has all arrived, and is about to be finished. */
void entry_seal(struct entry *entry);
/* The same with a key, where it must not be finished before this has called back. It does not after a release. */
void entry_seal_keyed(struct entry *entry, const struct digest *content,
                      void (*done)(void *owner, const dsec_error *failure), void *owner);
/* Whether a repeat is waiting for it. */
bool entry_is_awaited(const struct entry *entry);

/* Any frame on the call's channel. */
void entry_observe(struct entry *entry, const struct frame *frame);
/* The request was never sent. */
void entry_refuse(struct entry *entry, const dsec_error *why);
/* The channel is closed. `is_lost` if that is because the sandbox has ended. */
void entry_release(struct entry *entry, bool is_lost);
