#include "cli/arguments.h"
#include "cli/output.h"
#include "cli/records.h"

#include <string.h>

static int parse_ports(struct port_list *out, const struct invocation *call) {
    int status = 0;
    for (size_t i = 1; status == 0 && i < call->operands.count; i++)
        status = argument_ports(out, call, "PORT", call->operands.items[i]);
    return status;
}

/* It stops at the first failure, so that each line of output stands for the port in that place. */
static int run_publish(const struct invocation *call) {
    AUTO_PORTS struct port_list ports = {0};
    int status = parse_ports(&ports, call);
    if (status) return status;
    json_t *records = json_array();
    for (size_t i = 0; status == 0 && i < ports.count; i++) {
        AUTO_RESULT dsec_published_port *made = NULL;
        dsec_error err;
        if (dsec_port_publish(&made, call->client, call->operands.items[0], &ports.items[i], &err) < 0)
            status = verb_failed(call, &err);
        else if (call->options.json)
            json_array_append_new(records, port_record(made));
        else
            print_line("%s:%u", made->node_address, made->node_port);
    }
    if (json_array_size(records) > 0)
        print_json(records);
    else
        json_decref(records);
    return status;
}

/* One that fails spares no other, since each is a way in. */
static int run_unpublish(const struct invocation *call) {
    for (size_t i = 1; i < call->operands.count; i++)
        if (strchr(call->operands.items[i], ':'))
            return verb_misused(call, "PORT: \"%s\" is more than the port inside", call->operands.items[i]);
    AUTO_PORTS struct port_list ports = {0};
    int status = parse_ports(&ports, call);
    if (status) return status;
    for (const dsec_published_port *port = ports.items; port < ports.items + ports.count; port++) {
        dsec_error err;
        if (dsec_port_unpublish(call->client, call->operands.items[0], port->port, port->udp, &err) < 0)
            status = verb_failed(call, &err);
    }
    if (status == 0 && call->options.json) print_json(json_object());
    return status;
}

const struct verb publish_verb = {
    .name = "publish",
    .operands = "ID PORT...",
    .summary = "Publish a sandbox's ports on its node, and print where",
    .details = "Each is " PORT_SYNTAX ", where ports may be ranges such as 8000-8009.\n"
               "By default the node's port is a free one, on 127.0.0.1. The server must listen on all addresses.\n"
               "\n  curl \"http://$(dsec publish \"$id\" 8000)/\"",
    .operands_min = 2,
    .operands_max = ANY_NUMBER,
    .run = run_publish,
};

const struct verb unpublish_verb = {
    .name = "unpublish",
    .operands = "ID PORT...",
    .summary = "Take published ports away, and cut their connections",
    .details = "Each is the port inside, or a range of them, with /udp if it is not TCP.",
    .operands_min = 2,
    .operands_max = ANY_NUMBER,
    .run = run_unpublish,
};
