/* All that a stored sandbox takes with it, apart from its files and memory. */
#include "base/clock.h"
#include "iam/iam.h"
#include "node/departure.h"
#include "node/network.h"

#include <sys/param.h>

static void pack(struct stored *stored, const Dsec__Internal__Ticket *ticket) {
    struct buffer *bytes = &stored->entry.ticket;
    size_t size = dsec__internal__ticket__get_packed_size(ticket);
    buffer_commit(bytes, dsec__internal__ticket__pack(ticket, buffer_reserve(bytes, size)));
    if (ticket_read(stored, NULL) < 0) abort(); /* only memory can be lacking */
}

void ticket_write(struct departure *d, const struct origin *origin) {
    const struct sandbox *s = d->sandbox;
    Dsec__V1__SandboxSpec spec = *(s->changed_spec ? s->changed_spec : s->spec);
    struct inherited_ports ports;
    network_inherit_ports(&spec, &ports, s->network);

    Dsec__Internal__Ticket ticket = DSEC__INTERNAL__TICKET__INIT;
    ticket.project = s->project;
    ticket.project_serial = iam_project_serial(s->node->options.iam, s->project);
    ticket.spec = &spec;
    ticket.stored_unix_ms = clock_unix_ms();
    ticket.ttl_left_ms = (uint64_t)MAX(lifetime_end_unix_ms(s) - ticket.stored_unix_ms, 1);
    ticket.rules_by_operator = s->network && s->network->policy && !policy_is_confined(s->network->policy);
    ticket.pause_cause = (Dsec__V1__PauseCause)(s->pause_cause == PAUSE_PRESSURE ? PAUSE_NONE : s->pause_cause);
    ticket.is_evacuated = d->is_evacuation;
    ticket.incidents = s->incidents.items;
    ticket.n_incidents = s->incidents.count;

    struct machine_record_space machine;
    struct network_record_space network;
    if (origin) {
        ticket.machine = machine_past_record(&machine, &origin->past);
        ticket.age_ms = origin->age_ms;
        ticket.agent_totals = origin->agent_totals.items;
        ticket.n_agent_totals = origin->agent_totals.count;
        ticket.outages = network_record_outages(&network, &origin->outages);
        ticket.n_outages = origin->outages.count;
    }
    pack(&d->stored, &ticket);
}

int ticket_read(struct stored *stored, dsec_error *err) {
    const struct buffer *bytes = &stored->entry.ticket;
    stored->ticket = dsec__internal__ticket__unpack(NULL, buffer_size(bytes), buffer_data(bytes));
    if (stored->ticket && stored->ticket->spec) return 0;
    return error_set(err, -EBADMSG, "the record of stored sandbox %s is damaged", stored->entry.slot.id);
}

/* It then starts as the copy of a machine does. */
static void give_origin(struct sandbox *s, const Dsec__Internal__Ticket *ticket) {
    struct origin *origin = s->origin = origin_new(s);
    machine_past_load(&origin->past, ticket->machine);
    origin->age_ms = ticket->age_ms;
    incident_table_load(&origin->agent_totals, ticket->agent_totals, ticket->n_agent_totals);
    network_load_outages(&origin->outages, ticket->outages, ticket->n_outages);
    sandbox_take_image_command(s);
}

void ticket_apply(struct sandbox *s, const struct stored *stored) {
    const Dsec__Internal__Ticket *ticket = stored->ticket;
    /* Which also ends it if its job has ended since. */
    s->created_unix_ms = stored->entry.slot.created_unix_ms;
    s->stored_pause_cause = (enum pause_cause)ticket->pause_cause;
    spec_unref(s->spec);
    s->spec = spec_copy(ticket->spec);
    s->instance.protected_paths = s->spec->protected_paths;
    s->instance.protected_count = s->spec->n_protected_paths;
    s->ttl_left_ms = ticket->ttl_left_ms;
    incident_table_fini(&s->incidents);
    incident_table_load(&s->incidents, ticket->incidents, ticket->n_incidents);
    if (ticket->machine) give_origin(s, ticket);
}
