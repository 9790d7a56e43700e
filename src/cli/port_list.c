#include "cli/port_list.h"

#include "base/text.h"
#include "cli/allocate.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

struct range {
    uint64_t first, last;
};

/* Cuts the text at its last `separator`, and returns what followed; NULL if there is none. */
static char *cut_end(char *text, char separator) {
    char *at = strrchr(text, separator);
    if (at) *at++ = '\0';
    return at;
}

static bool parse_range(struct range *out, char *text) {
    const char *last = cut_end(text, '-');
    return text_to_number(&out->first, text, UINT16_MAX) &&
           text_to_number(&out->last, last ? last : text, UINT16_MAX) && out->first <= out->last &&
           (out->first > 0 || out->last == 0);
}

const char *port_list_add(struct port_list *list, const char *text) {
    AUTO_FREE char *copy = allocate_text("%s", text);
    const char *protocol = cut_end(copy, '/');
    bool udp = protocol && strcasecmp(protocol, "udp") == 0;
    if (protocol && !udp && strcasecmp(protocol, "tcp") != 0) return "has a protocol that is neither tcp nor udp";
    char *inside = cut_end(copy, ':'), *outside = inside ? cut_end(copy, ':') : NULL;
    const char *address = outside ? copy : "";
    if (!outside && inside) outside = copy;
    if (*address && inet_pton(AF_INET, address, &(struct in_addr){0}) != 1) return "has an address that is not IPv4";

    struct range ports, node_ports = {0};
    if (!parse_range(&ports, inside ? inside : copy) || ports.first == 0 ||
        (outside && *outside && !parse_range(&node_ports, outside)))
        return "is not " PORT_SYNTAX ", with ports from 1 to 65535";
    size_t count = ports.last - ports.first + 1;
    if (node_ports.first && node_ports.last - node_ports.first + 1 != count) return "has ranges of different lengths";
    if (list->count + count > PORT_LIST_MAX) return "makes more than 64 ports";

    list->items = reallocate(list->items, (list->count + count) * sizeof *list->items);
    for (size_t i = 0; i < count; i++)
        list->items[list->count++] =
            (dsec_published_port){.port = (uint32_t)(ports.first + i),
                                  .node_port = (uint32_t)(node_ports.first ? node_ports.first + i : 0),
                                  .node_address = allocate_text("%s", address),
                                  .udp = udp};
    return NULL;
}

void port_list_fini(struct port_list *list) {
    while (list->count > 0) free((char *)list->items[--list->count].node_address);
    free(list->items);
    list->items = NULL;
}
