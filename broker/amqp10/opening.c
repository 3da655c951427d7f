/* SASL, open and close, which become the handshake and the close of 0-9-1. */
#include "broker/amqp10/driver.h"
#include "broker/version.h"

#include <proton/condition.h>
#include <proton/sasl.h>
#include <proton/sasl_plugin.h>

#define VHOST_PREFIX "vhost:"

/* A client need take no larger frame than 512 bytes before the opens, but all take this. */
enum { MAX_FAILOVER_LIST_BYTES = 2 * KIB };

static const char *list_mechanisms(pn_transport_t *transport)
{
    const struct amqp10 *t = pnx_sasl_get_context(transport);
    return t->connection->certified_user.len ? "EXTERNAL PLAIN" : "PLAIN";
}

static bool offer_mechanisms(pn_transport_t *transport)
{
    pnx_sasl_set_desired_state(transport, SASL_POSTED_MECHANISMS);
    return true;
}

static void log_in(pn_transport_t *transport, const char *mechanism, const pn_bytes_t *response)
{
    struct writer w = {};
    struct bytes name = bytes_of_name(mechanism);
    size_t start = method_begin(&w, 0, CONNECTION_START_OK);
    write_long_string(&w, (struct bytes){});
    write_short_string(&w, bytes_slice(name, 0, MIN(name.len, UINT8_MAX)));
    write_long_string(&w, (struct bytes){(const uint8_t *)response->start, response->size});
    write_short_string(&w, (struct bytes){});
    method_end(&w, start);
    struct amqp10 *t = pnx_sasl_get_context(transport);
    t->is_waiting = true;
    driver_tell(t, &w);
}

static void ignore_bytes(pn_transport_t *, const pn_bytes_t *)
{
}

static void do_nothing(pn_transport_t *)
{
}

static bool decline(pn_transport_t *)
{
    return false;
}

static bool decline_mechanisms(pn_transport_t *transport, const char *)
{
    return decline(transport);
}

/* Proton calls these without looking, so those of a client are there too. */
static const pnx_sasl_implementation SASL = {
    .free = do_nothing,
    .list_mechanisms = list_mechanisms,
    .init_server = offer_mechanisms,
    .init_client = decline,
    .prepare_write = do_nothing,
    .process_init = log_in,
    .process_response = ignore_bytes,
    .process_mechanisms = decline_mechanisms,
    .process_challenge = ignore_bytes,
    .process_outcome = ignore_bytes,
    .can_encrypt = decline,
};

void opening_begin(struct amqp10 *t)
{
    pn_transport_t *transport = t->driver.transport;
    pn_transport_require_auth(transport, true);
    pn_sasl_set_allow_insecure_mechs(pn_sasl(transport), true);
    pnx_sasl_set_implementation(transport, &SASL, t);
    t->connection->state = AWAITING_START_OK;
}

static void on_logged_in(struct amqp10 *t)
{
    enum { TUNE_SIZE = 8 };
    t->is_authenticated = t->connection->hears_cancel = true;
    t->is_waiting = false;
    pnx_sasl_set_succeeded(t->driver.transport, "", nullptr);
    pnx_sasl_set_desired_state(t->driver.transport, SASL_POSTED_OUTCOME);
    struct writer w = {};
    memset(method_extend(&w, 0, CONNECTION_TUNE_OK, TUNE_SIZE), 0, TUNE_SIZE);
    driver_tell(t, &w);
}

static void note_client(struct amqp10 *t)
{
    struct connection *c = t->connection;
    struct writer room = {}, table = {};
    struct value properties =
        data_get(pn_connection_remote_properties(t->driver.connection), &room);
    if (properties.type == VALUE_MAP)
        inbound_write_table(&table, &properties);
    table_write_string(&table, "container_id",
                       bytes_of_name(pn_connection_remote_container(t->driver.connection)));
    handshake_note_client(c, writer_bytes(&table));
    /* The members' addresses are those of their plain ports. */
    if (c->tls_protocol)
        c->wanted_queue.len = 0;
    writer_free(&room);
    writer_free(&table);
}

void opening_on_open(struct amqp10 *t)
{
    struct bytes host = bytes_of_name(pn_connection_remote_hostname(t->driver.connection));
    struct bytes vhost = bytes_has_prefix(host, BYTES_LITERAL(VHOST_PREFIX))
                             ? bytes_from(host, strlen(VHOST_PREFIX))
                             : BYTES_LITERAL("/");
    struct amqp_error err;
    if (t->connection->state != AWAITING_OPEN || vhost.len > UINT8_MAX) {
        amqp_error_set(&err, AMQP_NOT_ALLOWED,
                       "open has to come once, after SASL, with a vhost of at most %d bytes",
                       UINT8_MAX);
        connection_fail(t->connection, &err, 0);
        return;
    }
    note_client(t);
    t->is_waiting = true;
    struct writer w = {};
    uint8_t *to = method_extend(&w, 0, CONNECTION_OPEN, 1 + vhost.len + 2);
    store_be16(store_short_string(to, vhost), 0);
    driver_tell(t, &w);
}

static void write_text_entry(struct writer *w, const char *key, struct bytes text)
{
    value_write_symbol(w, key);
    value_write_bytes(w, VALUE_STRING, text);
}

/* As a redirection and the failover list name a node. */
static void write_node(struct writer *w, const struct amqp10 *t, const char *address)
{
    const char *colon = strrchr(address, ':');
    bool has_brackets = address[0] == '[';
    struct bytes host = {(const uint8_t *)address + has_brackets,
                         colon ? (size_t)(colon - address) - (has_brackets ? 2 : 0) : 0};
    struct bytes asked = bytes_of_name(pn_connection_remote_hostname(t->driver.connection));
    size_t start = value_begin(w, VALUE_MAP);
    write_text_entry(w, "network-host", host);
    value_write_symbol(w, "port");
    value_write_number(w, VALUE_INT, colon ? strtoul(colon + 1, nullptr, 10) : 0);
    write_text_entry(w, "scheme", BYTES_LITERAL("amqp"));
    write_text_entry(w, "hostname",
                     bytes_has_prefix(asked, BYTES_LITERAL(VHOST_PREFIX)) ? asked : host);
    value_end(w, start, 8);
}

static void write_failover_list(struct writer *w, const struct amqp10 *t)
{
    const struct connection *c = t->connection;
    const char **addresses = c->tls_protocol ? nullptr : cluster_addresses(c->server->cluster);
    size_t start = value_begin(w, VALUE_LIST);
    uint32_t count = 0;
    for (; count < arrlenu(addresses) && w->len - start < MAX_FAILOVER_LIST_BYTES; count++)
        write_node(w, t, addresses[count]);
    value_end(w, start, count);
    arrfree(addresses);
}

static void send_open(struct amqp10 *t, bool is_admitted)
{
    const struct connection *c = t->connection;
    const char *node = connection_context(c)->settings->name;
    struct writer w = {};
    size_t start = value_begin(&w, VALUE_MAP);
    write_text_entry(&w, "product", BYTES_LITERAL("Tercet"));
    write_text_entry(&w, "version", BYTES_LITERAL(TERCET_VERSION));
    write_text_entry(&w, "platform", BYTES_LITERAL("C"));
    write_text_entry(&w, "node", bytes_of_string(node));
    write_text_entry(&w, "cluster_name", bytes_of_string(cluster_name(c->server->cluster).text));
    value_write_symbol(&w, is_admitted ? "failover-server-list"
                                       : "amqp:connection-establishment-failed");
    if (is_admitted)
        write_failover_list(&w, t);
    else
        value_write_number(&w, VALUE_BOOL, true);
    value_end(&w, start, 12);

    pn_connection_t *connection = t->driver.connection;
    data_set(pn_connection_properties(connection), &w);
    data_set_symbols(pn_connection_offered_capabilities(connection),
                     (const char *[]){"ANONYMOUS-RELAY", "SHARED-SUBS", nullptr});
    pn_connection_set_container(connection, node);
    pn_connection_open(connection);
    t->is_waiting = false;
}

static void send_close(struct amqp10 *t, const struct amqp_error *err)
{
    pn_connection_t *connection = t->driver.connection;
    if (pn_connection_state(connection) & PN_LOCAL_UNINIT)
        send_open(t, false);
    pn_condition_t *condition = pn_connection_condition(connection);
    if (err)
        condition_set(condition, err);
    if (err && err->code == AMQP_REDIRECT) {
        struct writer w = {};
        write_node(&w, t, amqp_error_reason(err));
        data_set(pn_condition_info(condition), &w);
    }
    pn_connection_close(connection);
    /* Proton would keep our close until the client's open has come. */
    if (err && (pn_connection_state(connection) & PN_REMOTE_UNINIT)) {
        condition_set(pn_transport_condition(t->driver.transport), err);
        pn_connection_driver_read_close(&t->driver);
    }
}

static void on_failed(struct amqp10 *t, const struct amqp_error *err)
{
    pn_transport_t *transport = t->driver.transport;
    if (t->is_authenticated) {
        send_close(t, err);
    } else {
        pn_sasl_done(pn_sasl(transport),
                     err->code == AMQP_CONNECTION_FORCED ? PN_SASL_TEMP : PN_SASL_AUTH);
        pnx_sasl_set_desired_state(transport, SASL_POSTED_OUTCOME);
    }
    connection_set_closed(t->connection, CONNECTION_CLOSED);
}

void opening_on_reply(struct amqp10 *t, enum method_id id, struct reader arguments)
{
    if (id == CONNECTION_TUNE) {
        on_logged_in(t);
    } else if (id == CONNECTION_OPEN_OK) {
        send_open(t, true);
    } else if (id == CONNECTION_CLOSE_OK) {
        send_close(t, nullptr);
    } else if (id == CONNECTION_CLOSE) {
        struct amqp_error err = error_of_close(arguments);
        on_failed(t, &err);
    }
}
