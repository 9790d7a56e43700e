/* The images in a store, as one node sees them. docs/images.md lists what each folder holds. */
#pragma once

#include "image/threads.h"
#include "store/store.h"

/* Of manifests, of the folders in a store, and of STATE/images. */
enum { IMAGE_FORMAT = 2 };

#define NAMES_FOLDER "names"
#define LAYERS_FOLDER "layers"
#define INDEXES_FOLDER "indexes"
#define CHAINS_FOLDER "chains"
#define PINS_FOLDER "pins"
#define CONDEMNED_FOLDER "condemned"
#define DAMAGED_FOLDER "damaged"

struct repository {
    struct store *store;
    const char *node_id;
    int staging_fd; /* for temporary files */
    struct pins *pins;
    struct chunk_index *index;
    struct legacy *legacy;
    struct turns turns;
    atomic_bool has_our_format;
};

struct object_key {
    char text[STORE_KEY_MAX];
};

struct object_key object_key(const char *folder, const char *name);

/* Refuses a store of a later format, and with `for_writing` marks an empty one as ours. Asks the store only once. */
int repository_check(struct repository *r, bool for_writing, dsec_error *err);

/* For a failure of the store or of the node's disk: replaces the codes that would blame the request. Returns the code.
 */
int fault_not_of_request(dsec_error *err);
