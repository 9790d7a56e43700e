#include "oci/message.h"

#include "base/text.h"

#include <ctype.h>

void oci_message_scrub(dsec_error *err) {
    text_scrub(err->message);
    for (unsigned char *at = (unsigned char *)err->message; *at; at++) {
        if (*at < ' ' || *at == 0x7f) *at = isspace(*at) ? ' ' : '?';
        if (at[0] == 0xc2 && at[1] < 0xa0) at[0] = at[1] = '?'; /* U+0080 to U+009F are controls too */
    }
}
