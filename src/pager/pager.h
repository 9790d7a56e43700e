/* The daemon's side of the pager, which presents the blob of each layer as a file and fetches what is read of it.
 * Thread-safe. Everything may block, but never on the store.
 *
 * A read is answered with verified data or not at all. It fails only when nobody is left who could take the failure
 * for a result: its process is being killed, or no sandbox has the layer any more. */
#pragma once

#include "base/digest.h"

#include <sys/types.h>

struct pager;

/* Under STATE/images. The daemon keeps each layer that is in use here, verified, as a file named by its digest. */
#define PAGER_LAYERS_FOLDER "paged"
/* Also there. It holds a file for each volume that is in use, as volume_file.h describes. */
#define PAGER_VOLUMES_FOLDER "volumes"
/* In the store. It holds a folder of lists for each image, named by the image's digest. */
#define PREFETCH_FOLDER "prefetch"

/* Where the helper processes live, so that they outlast the daemon and a purge finds them. These run on a thread
 * that has only the descriptors that were open at pager_open. */
struct pager_home {
    int (*place)(void *context, pid_t pid, dsec_error *err);
    /* Kills every process that was ever placed, or descends from one, except `keep`, which may be 0, and waits. */
    int (*sweep)(void *context, pid_t keep, dsec_error *err);
    void *context;
};

/* Borrowed until pager_close. */
struct pager_options {
    const char *state_dir, *program_dir, *store_url;
    uint64_t cache_bytes; /* 0 for a store that is on the node's own disk: no cache, read-ahead or prefetching */
    uint64_t patience_ms;
    struct pager_home home;
    /* About once a second, on a thread of the pager's, for as long as a read of the layer has waited beyond the
     * patience, or waits for a chunk that has proved to be damaged or missing. */
    void (*on_overdue)(void *context, const struct digest *layer, const char *reason);
    void *context;
};

/* Takes over from the last daemon's pager if any part of it is alive, and sets *resumed. Otherwise every blob that was
 * open is broken for good. No layer may be mounted yet. */
int pager_open(struct pager **out, bool *resumed, const struct pager_options *options, dsec_error *err);
/* If `in_use`, the pager goes on serving without a daemon. */
void pager_close(struct pager *pager, bool in_use);

/* Once the connection is aborted, reads fail, and a command may take that for its own failure. So this must come
 * between hearing of an outcome and believing it. One system call, which never blocks. */
void pager_exit_if_aborted(const struct pager *pager);

/* Opens the blob of a layer in PAGER_LAYERS_FOLDER, read-only, for a mount or a loop device. */
int pager_open_blob(int *out, struct pager *pager, const struct digest *layer, dsec_error *err);
/* Opens a volume in PAGER_VOLUMES_FOLDER, read-only. The layers that it names must be in PAGER_LAYERS_FOLDER. */
int pager_open_volume(int *out, struct pager *pager, const struct digest *name, dsec_error *err);
/* No sandbox has the layer or the volume any more. When this returns, the reads that were waiting are failing, and its
 * file can go. */
void pager_drop(struct pager *pager, const struct digest *name);

enum { PAGER_STACK_IMAGES_MAX = 33, PAGER_STACK_LAYERS_MAX = 160 };

/* The images of a sandbox, lowest first, and those of their layers that have blobs. */
struct pager_stack {
    uint32_t image_count, layer_count;
    struct {
        struct digest digest;
        uint32_t layers_end; /* how many of the layers belong to it or to the images beneath it */
    } images[PAGER_STACK_IMAGES_MAX];
    struct {
        struct digest digest, content;
    } layers[PAGER_STACK_LAYERS_MAX];
};

/* Starts to fetch what the images' lists name, behind any read that is waiting. */
void pager_prefetch(struct pager *pager, const struct pager_stack *stack);
/* Starts to publish what has been read of the stack, for each image whose lists lack much of it and are still few. */
void pager_publish(struct pager *pager, const struct pager_stack *stack);

/* Totals count from pager_open. Sizes of chunks are as stored, so compressed. */
struct pager_stats {
    uint64_t fetched_bytes;       /* from the store */
    uint64_t touched_bytes;       /* of the distinct chunks that reads have asked for */
    uint64_t cache_written_bytes; /* to the local disk */
    uint64_t cache_bytes;         /* on it now */
    uint64_t cache_hits, cache_misses;
    uint64_t waited_ns, failing_ns; /* by the stall clocks */
};

/* Never blocks. */
void pager_read_stats(struct pager_stats *out, struct pager *pager);
