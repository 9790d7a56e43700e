/* Files.Upload. */
#pragma once

#include "front/front.h"

#include <dsec/v1/files.pb-c.h>

void upload_serve(struct rpc_call *call, struct front *front, const Dsec__V1__UploadStart *start);
