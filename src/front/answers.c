#include "front/answers.h"

#include "base/text.h"

const dsec_error front_cancelled = {-ECANCELED, "the call was cancelled"};
const dsec_error front_shutting_down = {-ENOTCONN, "the daemon is shutting down"};

Dsec__V1__Error *error_answer_fill(struct error_answer *out, const dsec_error *failure) {
    *out = (struct error_answer){DSEC__V1__ERROR__INIT, *failure};
    text_scrub(out->text.message);
    out->error.name = (char *)error_name(failure->code);
    out->error.message = out->text.message;
    return &out->error;
}

void message_free(void *message) {
    if (message) protobuf_c_message_free_unpacked(message, NULL);
}
