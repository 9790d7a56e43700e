/* A tag may come out of a completion queue on another thread than put it in. gRPC orders the two, but it is not built
 * with ThreadSanitizer, which therefore has to be told. */
#pragma once

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define HANDOFF_GIVE(tag) __tsan_release(tag)
#define HANDOFF_TAKE(tag) __tsan_acquire(tag)
#else
#define HANDOFF_GIVE(tag) ((void)(tag))
#define HANDOFF_TAKE(tag) ((void)(tag))
#endif
