/* Ports to publish, written as for Docker. */
#pragma once

#include <dsec/networks.h>

#define PORT_SYNTAX "[[ADDRESS:][NODE_PORT]:]PORT[/tcp|/udp]"

enum { PORT_LIST_MAX = 64 };

static inline const char *port_protocol(const dsec_published_port *port) {
    return port->udp ? "udp" : "tcp";
}

/* Zeroed means empty. */
struct port_list {
    dsec_published_port *items;
    size_t count;
};

/* PORT may be a range, FIRST-LAST, and NODE_PORT then one as long. Returns NULL, or what is wrong with the text as the
 * end of a sentence about it; the list is then unchanged. */
const char *port_list_add(struct port_list *list, const char *text);
void port_list_fini(struct port_list *list);
#define AUTO_PORTS __attribute__((cleanup(port_list_fini)))
