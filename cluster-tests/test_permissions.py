"""What a user may do over AMQP, and what happens to open connections when that changes."""
import pika
import pytest
from pika import spec
from pika.exceptions import ChannelClosedByBroker, ConnectionClosedByBroker

from harness.clients import (Inbox, assert_reply, declare_queue, exists, get_all, get_when_ready,
                             publish, ready_count, refused, send, unique)
from harness.cluster import wait_until
from harness.tenants import ALL, Tenant
from harness.wire import Wire

RIGHTS = ("configure", "write", "read")
Q, E = "queue 'q'", "exchange 'e'"

# Each operation, the rights that it takes, and whether it fails where q and e do not exist.
OPERATIONS = {
    "queue.declare": (lambda c: c.queue_declare("q", durable=True), [("configure", Q)], False),
    "queue.declare with a dead-letter exchange": (
        lambda c: c.queue_declare("new", arguments={"x-dead-letter-exchange": "e"}),
        [("configure", "queue 'new'"), ("read", "queue 'new'"), ("write", E)], False),
    "queue.declare, passive": (lambda c: c.queue_declare("q", passive=True), [], True),
    "queue.bind": (lambda c: c.queue_bind("q", "e"), [("write", Q), ("read", E)], True),
    "queue.unbind": (lambda c: c.queue_unbind("q", "e", "k"), [("write", Q), ("read", E)], False),
    "queue.purge": (lambda c: c.queue_purge("q"), [("read", Q)], True),
    "queue.delete": (lambda c: c.queue_delete("q"), [("configure", Q)], False),
    "exchange.declare": (lambda c: c.exchange_declare("e"), [("configure", E)], False),
    "exchange.declare with an alternate": (
        lambda c: c.exchange_declare("new", arguments={"alternate-exchange": "e"}),
        [("configure", "exchange 'new'"), ("read", "exchange 'new'"), ("write", E)], False),
    "exchange.declare, passive": (lambda c: c.exchange_declare("e", passive=True), [], True),
    "exchange.bind": (lambda c: c.exchange_bind("e", "amq.direct"),
                      [("write", E), ("read", "exchange 'amq.direct'")], True),
    "exchange.unbind": (lambda c: c.exchange_unbind("amq.direct", "e"),
                        [("write", "exchange 'amq.direct'"), ("read", E)], False),
    "exchange.delete": (lambda c: c.exchange_delete("e"), [("configure", E)], False),
    "basic.publish": (lambda c: send(c, "k", b"new", "e"), [("write", E)], True),
    "basic.publish to the default exchange": (
        lambda c: send(c, "q", b"new"), [("write", "exchange 'amq.default'")], False),
    "basic.get": (lambda c: c.basic_get("q", auto_ack=True), [("read", Q)], True),
    "basic.consume": (lambda c: Inbox(c, "q"), [("read", Q)], True),
}
every_operation = pytest.mark.parametrize("name", OPERATIONS)

# These name no queue or exchange, and so take no right.
UNGUARDED = {"basic.qos", "basic.cancel", "basic.ack", "basic.nack", "basic.reject",
             "basic.recover", "basic.recoverasync", "confirm.select", "tx.select", "tx.commit",
             "tx.rollback", "channel.open", "channel.flow", "channel.close", "access.request"}
SENT_BY_BROKERS = {"basic.deliver", "basic.return", "basic.getempty"}
REQUESTS = {method.NAME.lower(): method for method in spec.methods.values()
            if not method.NAME.startswith("Connection") and not method.NAME.endswith("Ok")
            and method.NAME.lower() not in SENT_BY_BROKERS}


@pytest.fixture
def tenant(cluster):
    return Tenant(cluster[0])


@pytest.fixture
def furnished(cluster, connect, tenant):
    """A channel of the tenant, whose vhost has e, bound to q, which holds one message."""
    channel = connect(cluster[1], **tenant.options)
    channel.queue_declare("q", durable=True)
    channel.exchange_declare("e")
    channel.queue_bind("q", "e", "k")
    publish(channel, "q", 1)
    return channel


def another(channel):
    fresh = channel.connection.channel()
    fresh.confirm_delivery()
    return fresh


def assert_closed(channel, code, words):
    with pytest.raises(ConnectionClosedByBroker) as closed:
        wait_until("the connection is closed", channel.connection.process_data_events)
    assert_reply(closed.value, code, words)


def test_no_operation_is_left_out():
    assert {name.split()[0].rstrip(",") for name in OPERATIONS} | UNGUARDED == set(REQUESTS)


@pytest.mark.parametrize("after", ["nothing", "a wrong password", "a password but no vhost"])
def test_no_operation_works_without_a_login(cluster, after):
    for request in REQUESTS.values():
        method = request()
        for field, value in vars(method).items():
            if field in ("class_id", "method_id", "reply_code", "delivery_tag", "active"):
                setattr(method, field, 1)
            elif field == "type" or (value is None and field != "arguments"):
                setattr(method, field, "x")
        with Wire(cluster[0]) as wire:
            if after == "nothing":
                wire.greet()
            elif after == "a wrong password":
                wire.log_in("\0guest\0")
            else:
                wire.tune()
            wire.send_method(1, method)
            assert wire.expect(spec.Connection.Close).reply_code in (403, 504), method


@every_operation
def test_an_operation_takes_its_rights_and_no_others(tenant, furnished, name):
    operation, needs, _ = OPERATIONS[name]
    for right, what in needs:
        tenant.permit(**{other: ALL for other in RIGHTS if other != right})
        channel = another(furnished)
        with refused(channel, 403, tenant.refusal(right, what)):
            operation(channel)
    assert ready_count(furnished, "q") == 1 and exists(furnished, "e", "exchange")
    tenant.permit(**{right: "^" + what.split("'")[1] + "$" for right, what in needs})
    operation(furnished)
    furnished.basic_qos()


@every_operation
def test_an_operation_does_not_reach_another_vhost(cluster, connect, furnished, name):
    operation, _, needs_them = OPERATIONS[name]
    stranger = Tenant(cluster[0])
    channel = connect(cluster[1], **stranger.options)
    if needs_them:
        with pytest.raises(ChannelClosedByBroker, match=f"NOT_FOUND .* vhost '{stranger.vhost}'"):
            operation(channel)
    else:
        operation(channel)
    send(furnished, "k", b"2", "e")
    assert get_all(furnished, "q") == [b"1", b"2"]


def test_a_vhost_takes_a_permission(cluster, connect, tenant):
    for vhost, words in [("/", f"access to vhost '/' refused for user '{tenant.name}'"),
                         ("nowhere", "vhost nowhere not found")]:
        with pytest.raises(pika.exceptions.AMQPConnectionError) as error:
            connect(cluster[1], **tenant.options | {"virtual_host": vhost})
        assert words in repr(error.value).replace("\\", "")


def test_a_generated_name_takes_the_right_to_configure_it(tenant, furnished):
    tenant.permit(configure=r"^amq\.gen-")
    furnished.queue_declare("", exclusive=True)
    tenant.permit(configure="^$")
    with refused(furnished, 403, "configure access to queue 'amq.gen-"):
        furnished.queue_declare("", exclusive=True)


def test_a_missing_queue_or_exchange_is_refused_like_any_other(tenant, furnished):
    tenant.permit()
    with refused(furnished, 403, tenant.refusal("write", "exchange 'none'")):
        send(furnished, "", b"", "none")
    with refused(channel := another(furnished), 403, tenant.refusal("read", "queue 'none'")):
        channel.basic_get("none")


def test_an_expression_that_backtracks_without_end_grants_nothing(tenant, furnished):
    tenant.permit(configure="^(a+)+$")
    furnished.queue_declare("aaa")
    with refused(furnished, 403, "configure access to queue"):
        furnished.queue_declare("a" * 200 + "b")


def test_topic_permissions_cover_keys_copies_and_bindings(cluster, connect):
    tenant = Tenant(cluster[0], name=unique("a.b"))
    channel = connect(cluster[1], **tenant.options)
    queue, own = declare_queue(channel), f"{tenant.vhost}.{tenant.name}.x"
    send(channel, "any", b"", "amq.topic")
    for exchange in ("amq.topic", "amq.direct"):
        tenant.permit_topics(exchange, write=r"^{vhost}\.{username}\.", read="^{username}$")
    send(channel, own, b"", "amq.topic")
    send(channel, "any", b"", "amq.direct")
    channel.queue_bind(queue, "amq.topic", tenant.name)
    lookalike = own.replace("a.b", "a-b")
    for right, key, operation in [
            ("write", "any", lambda c: send(c, "any", b"", "amq.topic")),
            ("write", lookalike, lambda c: send(c, lookalike, b"", "amq.topic")),
            ("write", "cc", lambda c: send(c, own, b"", "amq.topic", headers={"CC": ["cc"]})),
            ("write", "bcc", lambda c: send(c, own, b"", "amq.topic", headers={"BCC": ["bcc"]})),
            ("read", "#", lambda c: c.queue_bind(queue, "amq.topic", "#")),
            ("read", "#", lambda c: c.queue_unbind(queue, "amq.topic", "#")),
            ("read", "#", lambda c: c.exchange_bind("amq.fanout", "amq.topic", "#"))]:
        words = tenant.refusal(right, f"topic '{key}' in exchange 'amq.topic'")
        with refused(fresh := another(channel), 403, words):
            operation(fresh)
    cluster[0].api("DELETE", f"/api/topic-permissions/{tenant.vhost}/{tenant.name}")
    send(channel, "any", b"", "amq.topic")


def test_only_an_impersonator_may_give_another_user_id(tenant, furnished):
    send(furnished, "q", b"", user_id=tenant.name)
    tenant.set_tags("impersonator")
    send(furnished, "q", b"", user_id="bob")
    tenant.set_tags("administrator")
    with refused(furnished, 406, "user_id property set to 'bob' but authenticated user was"):
        send(furnished, "q", b"", user_id="bob")


def test_a_publisher_loses_its_right_between_two_messages(tenant, furnished):
    send(furnished, "k", b"2", "e")
    tenant.permit(write="^other$", read=ALL)
    with refused(furnished, 403, tenant.refusal("write", E)):
        send(furnished, "k", b"3", "e")
    assert get_all(another(furnished), "q") == [b"1", b"2"]


def test_a_consumer_that_loses_its_right_is_closed_and_gives_back(cluster, connect, tenant,
                                                                  furnished):
    Inbox(furnished, "q").wait_for(1)
    furnished.queue_declare("kept")
    kept = Inbox(another(furnished), "kept")
    tenant.permit(read="^kept$")
    guest = connect(cluster[2], virtual_host=tenant.vhost)
    publish(guest, "kept", 1)
    assert kept.wait_for(1) == [b"1"]
    assert furnished.is_closed
    assert get_when_ready(guest, "q").method.redelivered


@pytest.mark.parametrize("path, code, words", [
    ("users/{name}", 320, "user '{name}' is deleted"),
    ("vhosts/{vhost}", 320, "vhost '{vhost}' is deleted"),
    ("permissions/{vhost}/{name}", 530, "access to vhost '{vhost}' refused")])
def test_a_deletion_closes_connections_on_every_node(cluster, connect, channel, tenant, path, code,
                                                     words):
    channels = [connect(node, **tenant.options) for node in cluster]
    cluster[2].api("DELETE", "/api/" + path.format(**vars(tenant)))
    for doomed in channels:
        assert_closed(doomed, code, words.format(**vars(tenant)))
    channel.basic_qos()
