/* From the protocol header to connection.open-ok. */
#include "broker/amqp/counting.h"
#include "broker/login.h"
#include "broker/version.h"
#include "proto/table.h"

enum { MAX_KEPT_PROPERTIES_BYTES = 2 * KIB };

static const char *const CAPABILITIES[] = {
    "publisher_confirms",           "exchange_exchange_bindings", "basic.nack",
    "consumer_cancel_notify",       "connection.blocked",         "consumer_priorities",
    "authentication_failure_close", "per_consumer_qos",           "direct_reply_to",
};

static void write_members(struct writer *w, const struct cluster *cluster)
{
    /* A client need take no larger frame than FRAME_MIN_SIZE before the tuning. */
    enum { MAX_BYTES = FRAME_MIN_SIZE / 2 };
    const char **addresses = cluster_addresses(cluster);
    size_t start = table_begin_array(w, "members");
    ARRAY_FOREACH (address, addresses)
        if (w->len - start < MAX_BYTES)
            table_write_string(w, nullptr, bytes_of_string(*address));
    table_end(w, start);
    arrfree(addresses);
}

static void write_server_properties(struct writer *w, const struct connection *c)
{
    size_t capabilities = table_begin_table(w, "capabilities");
    for (size_t i = 0; i < ARRAY_LEN(CAPABILITIES); i++)
        table_write_bool(w, CAPABILITIES[i], true);
    table_end(w, capabilities);
    table_write_string(w, "cluster_name", bytes_of_string(cluster_name(c->server->cluster).text));
    table_write_string(w, "copyright", BYTES_LITERAL("Copyright (c) the Tercet project"));
    table_write_string(
        w, "information",
        BYTES_LITERAL("A clustered AMQP broker in which every queue is replicated, and a confirm "
                      "means that the message is synced to disk on a majority."));
    write_members(w, c->server->cluster);
    table_write_string(w, "node", bytes_of_string(connection_context(c)->settings->name));
    table_write_string(w, "platform", BYTES_LITERAL("C"));
    table_write_string(w, "product", BYTES_LITERAL("Tercet"));
    table_write_string(w, "version", BYTES_LITERAL(TERCET_VERSION));
}

void handshake_begin(struct connection *c)
{
    struct writer *w = connection_writer(c), *properties = &c->server->translated;
    properties->len = 0;
    write_server_properties(properties, c);
    size_t method = method_begin(w, 0, CONNECTION_START);
    write_u16(w, dialect_version(c->dialect));
    size_t table = table_begin(w);
    if (c->dialect == DIALECT_0_9_1)
        write_bytes(w, writer_bytes(properties));
    else
        dialect_narrow_table(w, writer_bytes(properties));
    table_end(w, table);
    write_long_string(
        w, bytes_of_string(c->certified_user.len ? "PLAIN AMQPLAIN EXTERNAL" : "PLAIN AMQPLAIN"));
    write_long_string(w, BYTES_LITERAL("en_US"));
    method_end(w, method);
    c->state = AWAITING_START_OK;
}

static bool has_capability(struct bytes client_properties, const char *name)
{
    struct field field;
    bool value = false;
    if (table_find(client_properties, "capabilities", &field) && field.type == FIELD_TABLE &&
        table_find(field.value, name, &field))
        field_bool(&field, &value);
    return value;
}

static struct bytes string_in(struct bytes table, const char *name)
{
    struct field field;
    struct bytes value = {};
    if (table_find(table, name, &field))
        field_string(&field, &value);
    return value;
}

/* Takes what comes before the next NUL, and the NUL. */
static struct bytes take_part(struct bytes *rest)
{
    size_t len = rest->len ? strnlen((const char *)rest->ptr, rest->len) : 0;
    struct bytes part = {rest->ptr, len};
    *rest = bytes_from(*rest, MIN(len + 1, rest->len));
    return part;
}

static enum status authenticate(struct connection *c, const struct method_start_ok *m,
                                struct amqp_error *err)
{
    struct bytes user = {}, password = {};
    bool is_certified = bytes_is(m->mechanism, "EXTERNAL");
    if (is_certified) {
        user = c->certified_user;
        if (user.len == 0)
            return amqp_refuse(err, AMQP_ACCESS_REFUSED,
                               "EXTERNAL needs a client certificate with the name that "
                               "tls-login-from asks for");
    } else if (bytes_is(m->mechanism, "PLAIN")) {
        password = m->response;
        take_part(&password);
        user = take_part(&password);
    } else if (!bytes_is(m->mechanism, "AMQPLAIN")) {
        return amqp_refuse(
            err, AMQP_ACCESS_REFUSED,
            "unknown authentication mechanism '%.*s'; use PLAIN, AMQPLAIN or EXTERNAL",
            BYTES_FORMAT(m->mechanism));
    } else if (table_validate(m->response, err) == ST_OK) {
        user = string_in(m->response, "LOGIN");
        password = string_in(m->response, "PASSWORD");
    }

    const char *port = strrchr(c->peer, ':');
    struct bytes source = {(const uint8_t *)c->peer, port ? (size_t)(port - c->peer) : 0};
    struct credentials credentials = {user, password, source, .loopback = c->loopback,
                                      .is_certified = is_certified};
    struct login_refusal refusal;
    enum status status =
        cluster_can_route(c->server->cluster)
            ? login_check(connection_context(c)->logins, &c->login, &credentials, &refusal)
            : ST_AGAIN;
    if (status == ST_AGAIN)
        return ST_AGAIN;
    login_free(c->login);
    c->login = nullptr;
    if (status == ST_REFUSED)
        return amqp_refuse(err, refusal.is_temporary ? AMQP_CONNECTION_FORCED : AMQP_ACCESS_REFUSED,
                           "Login was refused using authentication mechanism %.*s. %s",
                           BYTES_FORMAT(m->mechanism), refusal.reason);
    c->user_name = bytes_copy(user);
    /* If it has been deleted this very moment, connection.open will say so. */
    const struct user *known = catalog_user(cluster_catalog(c->server->cluster), user);
    c->user_id = known ? known->entity.id : 0;
    return ST_OK;
}

void handshake_note_client(struct connection *c, struct bytes properties)
{
    bytes_free(c->client_properties);
    bytes_free(c->wanted_queue);
    c->client_properties = bytes_copy(table_start(properties, MAX_KEPT_PROPERTIES_BYTES));
    c->wanted_queue = bytes_copy(string_in(properties, "x-queue"));
}

static enum status on_start_ok(struct connection *c, const struct method_start_ok *m,
                               struct amqp_error *err)
{
    enum status status = authenticate(c, m, err);
    if (status != ST_OK)
        return status;
    handshake_note_client(c, m->client_properties);
    c->mechanism = bytes_copy(m->mechanism);
    c->hears_cancel = has_capability(m->client_properties, "consumer_cancel_notify");
    c->hears_blocked = has_capability(m->client_properties, "connection.blocked");
    /* Celery counts on it from every broker that is not called RabbitMQ. */
    c->qos_is_channel_wide = bytes_is(string_in(m->client_properties, "product"), "py-amqp");
    /* Some clients of 0-9-1 start with the header of 0-9, which had no capabilities. */
    if (c->dialect == DIALECT_0_9 &&
        (c->qos_is_channel_wide ||
         table_find(m->client_properties, "capabilities", &(struct field){})))
        c->dialect = DIALECT_0_9_1;

    uint8_t *to = method_extend(connection_writer(c), 0, CONNECTION_TUNE, 8);
    store_be16(store_be32(store_be16(to, CHANNEL_MAX), FRAME_MAX), HEARTBEAT_S);
    c->state = AWAITING_TUNE_OK;
    return ST_OK;
}

/* Zero means that the client has no limit of its own. */
static enum status on_tune_ok(struct connection *c, const struct method_tune_ok *m,
                              struct amqp_error *err)
{
    if (m->frame_max != 0 && (m->frame_max < FRAME_MIN_SIZE || m->frame_max > FRAME_MAX))
        return amqp_refuse(err, AMQP_NOT_ALLOWED,
                           "negotiated frame_max = %" PRIu32 "; it must be from %d to %d",
                           m->frame_max, FRAME_MIN_SIZE, FRAME_MAX);
    if (m->channel_max > CHANNEL_MAX)
        return amqp_refuse(err, AMQP_NOT_ALLOWED,
                           "negotiated channel_max = %u; it must be at most %d", m->channel_max,
                           CHANNEL_MAX);
    c->frame_max = m->frame_max ? m->frame_max : FRAME_MAX;
    c->channel_max = m->channel_max ? m->channel_max : CHANNEL_MAX;
    c->heartbeat_s = m->heartbeat_s;
    c->state = AWAITING_OPEN;
    return ST_OK;
}

/* The members' addresses, as many as fit in a short string. 0-9-1 has dropped them. */
static struct bytes known_hosts(const struct connection *c)
{
    struct writer *w = &c->server->translated;
    const char **addresses =
        c->dialect == DIALECT_0_9_1 ? nullptr : cluster_addresses(c->server->cluster);
    w->len = 0;
    ARRAY_FOREACH (address, addresses) {
        if (w->len + 1 + strlen(*address) > UINT8_MAX)
            break;
        if (w->len > 0)
            write_u8(w, ',');
        write_bytes(w, bytes_of_string(*address));
    }
    arrfree(addresses);
    return writer_bytes(w);
}

static enum status on_open(struct connection *c, const struct method_open *m,
                           struct amqp_error *err)
{
    if (!cluster_can_route(c->server->cluster))
        return ST_AGAIN;
    struct vhost *vhost = catalog_vhost(cluster_catalog(c->server->cluster), m->vhost);
    if (!vhost)
        return amqp_refuse(err, AMQP_NOT_ALLOWED, "vhost %.*s not found", BYTES_FORMAT(m->vhost));
    c->vhost_id = vhost->entity.id;
    bytes_free(c->vhost_name);
    c->vhost_name = bytes_copy(vhost->name);
    if (connection_open_rights(c, err) != ST_OK)
        return ST_REFUSED;
    const struct queue_info *queue = catalog_queue(vhost, c->wanted_queue);
    const char *leader = queue ? cluster_redirection(c->server->cluster, queue->shard) : nullptr;
    if (leader && c->dialect == DIALECT_0_9_1)
        return amqp_refuse(err, AMQP_REDIRECT, "%s", leader);
    if (leader && !m->insist && strlen(leader) <= UINT8_MAX) {
        dialect_write_redirect(c->dialect, connection_writer(c), bytes_of_string(leader),
                               known_hosts(c));
        return ST_OK; /* It is for the client to close. */
    }
    enum status status = connection_claim(c, err);
    if (status != ST_OK)
        return status;

    /* It may have been made before the node had an id. */
    endpoint_remove(connection_context(c), &c->control->endpoint);
    endpoint_add(connection_context(c), &c->control->endpoint, &CHANNEL_OPS);
    struct bytes hosts = known_hosts(c);
    store_short_string(method_extend(connection_writer(c), 0, CONNECTION_OPEN_OK, 1 + hosts.len),
                       hosts);
    c->state = CONNECTION_RUNNING;
    c->opened_ms = connection_context(c)->wall_ms;
    server_count(c->server, COUNT_CONNECTION_CREATED, 1);
    c->deadline_ms = 0;
    return ST_OK;
}

enum status handshake_method(struct connection *c, const struct method *m, struct amqp_error *err)
{
    enum method_id expected = c->state == AWAITING_START_OK  ? CONNECTION_START_OK
                              : c->state == AWAITING_TUNE_OK ? CONNECTION_TUNE_OK
                                                             : CONNECTION_OPEN;
    if (m->id != expected)
        return amqp_refuse(err, AMQP_COMMAND_INVALID, "expected '%s', got '%s'",
                           method_name(expected), method_name(m->id));
    if (expected == CONNECTION_START_OK)
        return on_start_ok(c, &m->start_ok, err);
    if (expected == CONNECTION_TUNE_OK)
        return on_tune_ok(c, &m->tune_ok, err);
    return on_open(c, &m->open, err);
}
