#include "broker/replica/machine.h"

#include "broker/logger.h"

enum { RECORD_SESSION = 0 };

void machine_emit(struct machine *m, uint32_t node, Pb__EventKind kind, uint64_t subject,
                  uint64_t first, uint64_t second)
{
    Pb__Event event = PB__EVENT__INIT;
    event.kind = kind;
    event.subject = subject;
    event.first = first;
    event.second = second;
    arrput(m->sessions[node].events, event);
}

void machine_emit_text(struct machine *m, uint32_t node, Pb__EventKind kind, uint64_t subject,
                       uint64_t first, struct bytes text)
{
    machine_emit(m, node, kind, subject, first, 0);
    arrlast(m->sessions[node].events).text = pb_of_bytes(bytes_copy(text));
}

uint64_t session_next_event(const struct session *s)
{
    return s->first_event + arrlenu(s->events);
}

static void drop_events_before(struct session *s, uint64_t next_event)
{
    if (next_event <= s->first_event)
        return;
    size_t count = MIN(next_event - s->first_event, arrlenu(s->events));
    for (size_t i = 0; i < count; i++)
        free(s->events[i].text.data);
    if (count > 0)
        arrdeln(s->events, 0, count);
    s->first_event += count;
}

static void close_session(struct machine *m, uint32_t node)
{
    struct session *s = &m->sessions[node];
    if (s->epoch == 0 || s->closed)
        return;
    m->ops->close_session(m, node);
    drop_events_before(s, UINT64_MAX);
    s->closed = true;
}

static void apply_batch(struct machine *m, const struct command_header *header, struct span ops)
{
    struct session *s = &m->sessions[header->node];
    if (header->epoch > s->epoch && header->number == 1) {
        close_session(m, header->node);
        *s = (struct session){.epoch = header->epoch, .events = s->events};
    }
    /* A repeat has been applied already; after a gap the link will send both again. */
    if (header->epoch != s->epoch || s->closed || header->number != s->applied + 1)
        return;
    s->applied++;
    drop_events_before(s, header->next_event);
    m->ops->apply_batch(m, header->node, ops);
}

void machine_apply(struct machine *m, uint64_t time_ms, struct span command)
{
    struct reader r = {.rest = command.bytes};
    struct command_header header = command_header_read(&r);
    if (header.version != MACHINE_VERSION)
        log_fatal("the log holds a command of version %u, and this release applies only %d; "
                  "upgrade this node",
                  header.version, MACHINE_VERSION);
    INVARIANT(!r.failed && header.node <= MAX_NODES);
    m->time_ms = MAX(m->time_ms, time_ms);
    if (header.kind == COMMAND_BATCH)
        apply_batch(m, &header, (struct span){command.buffer, r.rest});
    else if (header.kind == COMMAND_MACHINE)
        m->ops->apply_command(m, r.rest);
    else if (header.epoch == m->sessions[header.node].epoch)
        close_session(m, header.node);
}

void machine_save(struct machine *m, struct checkpoint *cp)
{
    for (uint32_t node = 1; node <= MAX_NODES; node++) {
        const struct session *s = &m->sessions[node];
        if (s->epoch == 0)
            continue;
        Pb__Event **events = nullptr;
        ARRAY_FOREACH (event, s->events)
            arrput(events, event);
        Pb__Session record = PB__SESSION__INIT;
        record.epoch = s->epoch;
        record.closed = s->closed;
        record.applied = s->applied;
        record.first_event = s->first_event;
        PB_SET_ARRAY(record, events, events);
        checkpoint_put(cp, m->space, (struct record_key){RECORD_SESSION, node, 0}, &record.base);
        arrfree(events);
    }
    m->ops->save(m, cp);
}

static void load_session(void *context, struct record_key key, struct bytes value)
{
    struct session *s = &((struct machine *)context)->sessions[key.id];
    Pb__Session *record = protobuf_unpack(&pb__session__descriptor, value);
    *s = (struct session){record->epoch, record->closed, record->applied, record->first_event,
                          nullptr};
    for (size_t i = 0; i < record->n_events; i++) {
        arrput(s->events, *record->events[i]);
        record->events[i]->text = (ProtobufCBinaryData){};
    }
    protobuf_free(record);
}

void machine_free_sessions(struct machine *m)
{
    for (struct session *s = m->sessions; s <= &m->sessions[MAX_NODES]; s++) {
        drop_events_before(s, UINT64_MAX);
        arrfree(s->events);
        *s = (struct session){};
    }
}

void machine_reload(struct machine *m, struct keyspace space, uint64_t time_ms)
{
    machine_free_sessions(m);
    m->space = space;
    m->time_ms = time_ms;
    store_scan_records(space, RECORD_SESSION, load_session, m);
    m->ops->reload(m);
}
