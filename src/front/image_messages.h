/* Images as the API describes them. */
#pragma once

#include "image/images.h"
#include "rpc/server.h"

#include <dsec/v1/images.pb-c.h>

struct image_message {
    Dsec__V1__Image image;
    Dsec__V1__ImageConfig config;
    char digest[sizeof DIGEST_PREFIX + sizeof(struct digest)];
};

/* Without its layers. The message borrows from `info`. */
Dsec__V1__Image *image_describe(struct image_message *m, const struct image_info *info);
/* Returns their memory, which the caller frees. */
void *image_add_layers(Dsec__V1__Image *image, const struct image_info *info);

/* These finish the call with the image and its layers, as Inspect answers and as Import does. */
void image_reply(struct rpc_call *call, const struct image_info *info);
void image_reply_imported(struct rpc_call *call, const struct image_info *info);
/* As Import does. */
void image_send_progress(struct rpc_call *call, Dsec__V1__Progress *progress);
