"""AMQP 1.0 under Qpid Proton's Python client."""
import os
import uuid
from contextlib import ExitStack

import pytest
from pika import spec
from proton import (Delivery, Described, Link, Message, SSLDomain, Terminus, symbol,
                    timestamp, ulong)

from harness.amqp10 import Client, bodies, section, settle
from harness.certificates import Secured, issue
from harness.clients import (bound_queue, dead_letter_pair, declare_exchange, exists, get, get_all,
                             publish, queue_with, ready_count, send, unique)
from harness.cluster import HOST, wait_until
from harness.streams import append, declare_stream
from harness.tenants import Tenant
from harness.wire import header_frame, method_frame

TXN_DECLARE, TXN_DISCHARGE, TXN_STATE = 0x31, 0x32, 0x34
DURABLE = {"durability": Terminus.DELIVERIES, "expiry_policy": Terminus.EXPIRE_NEVER}


@pytest.fixture
def dial():
    with ExitStack() as cleanup:
        def make(node, **options):
            client = Client(node, **options)
            cleanup.callback(client.close)
            return client
        yield make


@pytest.fixture
def client(cluster, dial):
    """Not on the node that leads `queue`."""
    return dial(cluster[1])


def login(tenant):
    return {"user": tenant.name, "password": tenant.password,
            "virtual_host": f"vhost:{tenant.vhost}"}


def test_a_message_from_0_9_1_is_converted(client, channel, queue):
    identity = uuid.uuid4()
    send(channel, queue, b"\xff\0", message_id=identity.urn, correlation_id="c", priority=7,
         reply_to="a b", expiration="60000", timestamp=12, type="order", app_id="shop",
         user_id="guest", content_type="text/plain", content_encoding="gzip",
         headers={"n": 5, "text": "é", "flag": True, "table": {"a": 1}, "x-list": [1, "b"]})
    message = client.take(client.receiver(f"/queues/{queue}"))[0].message
    assert (message.body, message.id, message.correlation_id) == (b"\xff\0", identity, "c")
    assert (message.durable, message.priority, message.ttl, message.creation_time) == (
        True, 7, 60, 12)
    assert (message.reply_to, message.group_id, message.user_id) == (
        "/queues/a%20b", "shop", b"guest")
    assert (message.content_type, message.content_encoding) == ("text/plain", "gzip")
    assert message.properties == {"n": 5, "text": "é", "flag": True}
    assert message.annotations == {
        "x-exchange": "", "x-routing-key": queue, "x-basic-type": "order", "x-list": [1, "b"]}


def test_a_message_to_0_9_1_is_converted(client, channel, queue):
    identity = uuid.uuid4()
    client.send(client.sender(f"/queues/{queue}"), Message(
        b"\xff\0", inferred=True, durable=True, priority=7, ttl=60, id=identity, correlation_id=9,
        reply_to="/queues/a%20b", creation_time=12, group_id="shop", user_id=b"guest",
        content_type="text/plain", properties={"n": -5, "text": "é", "CC": "not a route"},
        annotations={symbol("x-list"): [1, "b"], symbol("other"): 1}), "a value")
    _, properties, body = get(channel, queue)
    assert body == b"\xff\0"
    assert {name: value for name, value in vars(properties).items() if value} | {"headers": 0} == {
        "delivery_mode": 2, "priority": 7, "expiration": "60000", "message_id": identity.urn,
        "correlation_id": "9", "reply_to": "a b", "timestamp": 12, "app_id": "shop",
        "user_id": "guest", "content_type": "text/plain", "headers": 0}
    assert properties.headers.pop("n") % 2**64 == -5 % 2**64  # pika reads 64 bits as unsigned.
    assert properties.headers == {"text": "é", "x-list": [1, "b"]}
    _, properties, body = get(channel, queue)
    assert (properties.type, body) == ("amqp-1.0", section(0x77, "a value"))
    send(channel, queue, body, type="amqp-1.0")
    assert bodies(client.take(client.receiver(queue))) == ["a value"]


@pytest.mark.parametrize("body", [
    [], [(0x75, b"")], [(0x75, b"ab"), (0x75, b"cd")], [(0x76, [1]), (0x76, ["b"])],
    [(0x77, {"a": [uuid.uuid4()]})], [(0x75, os.urandom(3 << 20))]], ids=range(6))
def test_the_bare_message_arrives_unchanged_even_as_a_dead_letter(client, channel, body):
    queue, dead = dead_letter_pair(channel)
    bare = b"".join(section(*each) for each in [
        (0x73, [b"\0id", None, "to", "subject"]), (0x74, {"when": timestamp(1), "u": ulong(2**63)}),
        *body, (0x78, {symbol("x-sum"): 1})])
    client.send(client.sender(queue), section(0x72, {symbol("x-mine"): 1}) + bare)
    taken, = client.take(client.receiver(queue))
    assert taken.encoded.endswith(bare)
    settle(taken, Delivery.REJECTED)
    taken, = client.take(client.receiver(dead))
    assert taken.encoded.endswith(bare)
    annotations = taken.message.annotations
    assert (annotations["x-mine"], annotations["x-first-death-queue"]) == (1, queue)
    assert annotations["x-opt-deaths"].elements[0]["reason"] == "rejected"


def test_a_0_9_1_publisher_cannot_forge_sections(wire, queue):
    wire.open()
    wire.send(method_frame(1, spec.Basic.Publish(routing_key=queue))
              + header_frame(1, 0, b"\0\2\0\0\0\0"))
    assert "unknown property flags" in wire.expect(spec.Connection.Close).reply_text


def test_addresses_and_what_a_publisher_is_told(client, channel):
    exchange = declare_exchange(channel, "direct")
    queue, full = bound_queue(channel, exchange, "a/é"), queue_with(
        channel, max_length=0, overflow="reject-publish")
    anonymous = client.sender(None)
    for address, outcome in [
            (f"/exchanges/{exchange}/a%2F%C3%A9", Delivery.ACCEPTED),
            (f"/exchange/{exchange}/a/é", Delivery.ACCEPTED), (queue, Delivery.ACCEPTED),
            (f"/exchanges/{exchange}", Delivery.RELEASED), (f"/queues/{full}", Delivery.REJECTED)]:
        assert client.send(client.sender(address), "").remote_state == outcome, address
        assert client.send(anonymous, Message(address=address)).remote_state == outcome, address
    assert ready_count(channel, queue) == 6
    for address, condition in [("/exchanges/none", "amqp:not-found"),
                               ("/queues/%zz", "amqp:invalid-field"),
                               ("/queues/" + "q" * 256, "amqp:invalid-field"),
                               ("/management", "amqp:invalid-field")]:
        assert client.ending_of(client.sender(address))[0] == condition
        assert client.ending_of(client.receiver(address))[0] == condition
        assert client.send(anonymous, Message(address=address)).remote.condition.name == condition
    assert client.ending_of(client.sender("/queues/none")) == (
        "amqp:not-found", "no queue 'none' in vhost '/'")
    fresh = unique("bare")
    client.send(client.sender(fresh), "made")
    assert bodies(client.take(client.receiver(fresh))) == ["made"]


def test_outcomes(client, channel):
    queue, dead = dead_letter_pair(channel)
    publish(channel, queue, 6)
    receiver = client.receiver(queue, 6)
    taken = client.take(receiver, 6)
    assert all(each.message.first_acquirer for each in taken)
    settle(taken[0])
    settle(taken[1], Delivery.REJECTED)
    settle(taken[2], Delivery.RELEASED)
    settle(taken[3], Delivery.MODIFIED, failed=True)
    settle(taken[4], Delivery.MODIFIED, undeliverable=True)
    client.end(receiver)
    again = client.drain(client.receiver(queue, 0))
    assert bodies(again) == [b"3", b"4", b"6"]
    assert (again[1].message.first_acquirer, again[1].message.delivery_count) == (False, 1)
    assert bodies(client.take(client.receiver(dead), 2)) == [b"2", b"5"]


def test_credit_and_drain(client, channel, queue):
    sent = publish(channel, queue, 10)
    receiver = client.receiver(queue, 3)
    assert bodies(client.take(receiver, 3)) == sent[:3]
    assert ready_count(channel, queue) == 7
    assert bodies(client.drain(receiver, 2)) == sent[3:5]
    assert bodies(client.drain(receiver, 100)) == sent[5:]
    assert client.drain(receiver) == []
    publish(channel, queue, 1)
    assert bodies(client.drain(receiver)) == [b"1"]


def test_settled_links_and_a_small_session_window(client, channel, queue):
    def settled(link):
        link.snd_settle_mode = Link.SND_SETTLED
    sender, sent = client.sender(queue, prepare=settled), [os.urandom(20_000) for _ in range(50)]
    for body in sent:
        client.start_sending(sender, Message(body, inferred=True)).settle()
    session = client.connection.session()
    session.incoming_capacity = 65536
    session.open()
    receiver = client.receiver(queue, session=session, prepare=settled)
    assert bodies(client.take(receiver, 50)) == sent
    client.end(receiver)
    assert ready_count(channel, queue) == 0


def test_ending_a_session_or_a_queue(client, channel, queue):
    publish(channel, queue, 2)
    receiver = client.receiver(queue)
    settle(client.take(receiver, 2)[0])
    client.end(receiver.session)
    receiver = client.receiver(queue)
    assert bodies(client.take(receiver)) == [b"2"]
    channel.queue_delete(queue)
    assert "is deleted" in client.ending_of(receiver)[1]


@pytest.mark.parametrize("kind", ["sender", "receiver"])
def test_a_dynamic_node_lasts_as_long_as_its_link(cluster, dial, client, channel, kind):
    owner = client.link(kind, None, dynamic=True)
    address = (owner.remote_target if kind == "sender" else owner.remote_source).address
    other = dial(cluster[2])
    assert other.send(other.sender(address), "reply").remote_state == Delivery.ACCEPTED
    assert other.ending_of(other.receiver(address))[0] == "amqp:resource-locked"
    reader = client.receiver(address) if kind == "sender" else owner
    reader.flow(1)
    assert bodies(client.take(reader)) == ["reply"]
    client.end(owner)
    assert not exists(channel, address.removeprefix("/queues/"))


def test_topics_and_durable_subscriptions(cluster, dial, client, channel):
    topic, name = unique("topic"), unique("container")
    sender = client.sender(topic, capability="topic")
    assert client.send(sender, "unheard").remote_state == Delivery.ACCEPTED
    passing = client.receiver(topic, capability="topic")
    first = dial(cluster[0], container_id=name)
    first.receiver(topic, 0, name="news", capability="topic", **DURABLE).detach()
    first.wait("the broker detaches", lambda: first.detached)
    client.send(sender, "kept")
    assert bodies(client.take(passing)) == ["kept"]

    second = dial(cluster[2], container_id=name)
    resumed = second.receiver(topic, name="news", capability="topic", **DURABLE)
    assert bodies(second.take(resumed)) == ["kept"]
    second.close()
    third = dial(cluster[2], container_id=name)
    moved = third.receiver("other" + topic, 0, name="news", capability="topic", **DURABLE)
    client.send(sender, "for the old topic")
    assert third.drain(moved) == []
    third.close()

    last = dial(cluster[0], container_id=name)
    found = last.receiver(None, name="news", type=Terminus.UNSPECIFIED)
    assert found.remote_source.address == f"/exchanges/amq.topic/other{topic}"
    last.end(found)
    assert not exists(channel, f"subscription:{name}|news")
    assert last.ending_of(last.receiver(None, name="news", type=Terminus.UNSPECIFIED))[0] == (
        "amqp:not-found")


def test_a_shared_subscription_and_a_temporary_topic(client):
    address = client.sender(None, dynamic=True, capability="temporary-topic").remote_target.address
    name = unique("shared")
    readers = [client.receiver(address, 1, name=f"{name}|{number}", capability="shared")
               for number in range(2)]
    client.send(client.sender(address), "a", "b")
    assert sorted(bodies(client.take(reader))[0] for reader in readers) == ["a", "b"]


def test_browsing_takes_nothing_and_selectors_are_refused(client, channel, queue):
    sent = publish(channel, queue, 5)
    browser = client.receiver(queue, 2, distribution_mode=Terminus.DIST_MODE_COPY)
    taken = client.take(browser, 2)
    settle(taken[0])
    assert bodies(taken + client.drain(browser)) == sent
    assert client.drain(browser) == []
    client.end(browser)
    selector = {symbol("jms-selector"): Described(ulong(0x468C00000004), "a = 1")}
    assert client.ending_of(client.receiver(queue, filters=selector))[0] == "amqp:not-implemented"
    assert get_all(channel, queue) == sent


def test_a_stream_is_read_from_an_offset(client, channel):
    stream, key = declare_stream(channel), symbol("rabbitmq:stream-offset-spec")
    append(channel, stream, range(10))
    reader = client.receiver(stream, 2, filters={key: Described(key, ulong(6))})
    taken = client.take(reader, 2)
    reader.flow(1)
    taken += client.take(reader)
    assert [each.message.annotations["x-stream-offset"] for each in taken] == [6, 7, 8]
    client.drain(reader)
    assert reader.credit == 0


def test_a_stream_is_filtered_and_remembers_a_named_reader(client, channel):
    stream = declare_stream(channel)
    client.send(client.sender(stream), "plain", *(
        Message(colour, annotations={symbol("x-stream-filter-value"): colour})
        for colour in ("red", "blue", "green")))
    filters = {symbol(name): Described(symbol(name), value) for name, value in {
        "rabbitmq:stream-offset-spec": "first", "rabbitmq:stream-filter": ["blue", "green"],
        "rabbitmq:stream-match-unfiltered": True, "tercet:stream-consumer": "me"}.items()}
    for wanted in (["plain", "blue"], ["green"]):
        reader = client.receiver(stream, len(wanted), filters=filters)
        taken = client.take(reader, len(wanted))
        assert bodies(taken) == wanted
        for each in taken:
            settle(each)
        client.end(reader)


def test_copies_and_binary_ids(client, channel, queue):
    other = queue_with(channel)
    client.send(client.sender(queue), Message(id=b"\xff", annotations={symbol("x-cc"): [other]}))
    assert get(channel, other).properties.headers == {"CC": [other], "x-message-id": b"\xff"}


class Transactions:
    def __init__(self, client):
        self.client = client
        self.link = client.sender(None, type=Terminus.COORDINATOR)

    def ask(self, code, *fields):
        return self.client.send(self.link, Message(Described(ulong(code), list(fields))))

    def declare(self):
        return self.ask(TXN_DECLARE).remote.data[0]

    def send(self, transaction, sender, body):
        delivery = self.client.start_sending(sender, Message(body, inferred=True))
        delivery.local.data = [transaction]
        delivery.update(TXN_STATE)
        self.client.wait("the broker settles", lambda: delivery.settled)
        return delivery

    def accept(self, transaction, taken):
        settle(taken, TXN_STATE, data=[transaction, Described(ulong(0x24), [])])
        self.ask(TXN_DECLARE, "a round trip, so that the outcome goes first")


@pytest.mark.parametrize("fail", [False, True])
def test_a_transaction_moves_a_message_or_does_nothing(client, channel, queue, fail):
    publish(channel, queue, 1)
    target, transactions = queue_with(channel), Transactions(client)
    receiver, senders = client.receiver(queue, 1), [client.sender(target), client.sender(target)]
    transaction = transactions.declare()
    transactions.accept(transaction, client.take(receiver)[0])
    for sender in senders:
        assert transactions.send(transaction, sender, b"moved").remote_state == TXN_STATE
    assert ready_count(channel, target) == 0
    assert transactions.ask(TXN_DISCHARGE, transaction, fail).remote_state == Delivery.ACCEPTED
    assert get_all(channel, target) == ([] if fail else [b"moved"] * 2)
    client.end(receiver)
    assert get_all(channel, queue) == ([b"1"] if fail else [])
    assert transactions.ask(TXN_DISCHARGE, transaction, False).remote.condition.name == (
        "amqp:transaction:unknown-id")


def test_a_commit_fails_whole_if_a_delivery_has_gone_back(client, channel, queue):
    publish(channel, queue, 1)
    transactions, receiver = Transactions(client), client.receiver(queue, 1)
    transaction = transactions.declare()
    transactions.accept(transaction, client.take(receiver)[0])
    transactions.send(transaction, client.sender(queue), b"copy")
    client.end(receiver)
    assert transactions.ask(TXN_DISCHARGE, transaction, False).remote.condition.name == (
        "amqp:transaction:rollback")
    assert get_all(channel, queue) == [b"1"]


def test_a_full_queue_is_reported_by_the_commit(client, channel, queue):
    transactions = Transactions(client)
    transaction = transactions.declare()
    for target in (queue, queue_with(channel, max_length=0, overflow="reject-publish")):
        transactions.send(transaction, client.sender(target), b"body")
    assert transactions.ask(TXN_DISCHARGE, transaction, False).remote.condition.name == (
        "amqp:precondition-failed")
    assert get_all(channel, queue) == [b"body"]


def test_logins_permissions_and_revocation(cluster, dial):
    tenant = Tenant(cluster[0])
    assert "unauthorized" in dial(cluster[0], **login(tenant) | {"password": "x"}).transport_error
    assert dial(cluster[0], sasl_enabled=False).transport_error
    stranger = dial(cluster[0], **login(tenant) | {"virtual_host": "vhost:/"})
    assert stranger.ending_of(stranger.connection)[0] == "amqp:not-allowed"

    client = dial(cluster[0], **login(tenant))
    sender, receiver = client.sender("q"), client.receiver("q")
    listed, = cluster[1].api("GET", f"/api/vhosts/{tenant.vhost}/connections")
    assert (listed["protocol"], listed["user"]) == ("AMQP 1-0", tenant.name)
    forged = client.send(sender, Message(user_id=b"guest"))
    assert forged.remote.condition.name == client.ending_of(sender)[0] == "amqp:precondition-failed"
    tenant.permit()
    assert client.ending_of(receiver) == (
        "amqp:unauthorized-access", tenant.refusal("read", "queue 'q'"))
    for link in (client.sender("q"), client.sender(None, dynamic=True),
                 client.receiver("q", distribution_mode=Terminus.DIST_MODE_COPY)):
        assert client.ending_of(link)[0] == "amqp:unauthorized-access"
    cluster[0].api("DELETE", f"/api/users/{tenant.name}")
    assert client.ending_of(client.connection)[0] == "amqp:connection:forced"


def test_tls_with_a_certificate_as_the_login(new_cluster, dial, tmp_path):
    tls = Secured(new_cluster(1)[0])
    tls.node.settings["tls_client_ca"] = str(tls.ca_file)
    tls.node.start()
    tenant, identity = Tenant(tls.node, vhost="%2F", name="CN=app"), issue("CN=app", tls.authority)
    (tmp_path / "client.pem").write_bytes(identity.pem + identity.key_pem())
    domain = SSLDomain(SSLDomain.MODE_CLIENT)
    domain.set_trusted_ca_db(str(tls.ca_file))
    domain.set_peer_authentication(SSLDomain.VERIFY_PEER)
    domain.set_credentials(str(tmp_path / "client.pem"), str(tmp_path / "client.pem"), None)
    client = dial(tls.node, url="amqps://" + tls.node.settings["amqps_listen"], ssl_domain=domain,
                  allowed_mechs="EXTERNAL", user=None, password=None)
    sent = client.send(client.sender("q"), Message(user_id=tenant.name.encode()))
    assert sent.remote_state == Delivery.ACCEPTED
    tls.node.terminate()
    assert client.ending_of(client.connection)[0] == "amqp:connection:forced"


def test_redirection_and_the_failover_list(cluster, dial, queue):
    wish = {"properties": {symbol("x-queue"): queue}}
    leader = cluster[0].api("GET", f"/api/queues/%2F/{queue}")["node"]
    home, = (node for node in cluster if node.name == leader)
    members = dial(home, **wish).connection.remote_properties["failover-server-list"]
    assert {member["port"] for member in members} == {node.port for node in cluster}
    client = dial(cluster.without(home)[0], **wish)
    assert client.ending_of(client.connection)[0] == "amqp:connection:redirect"
    info = client.connection.remote_condition.info
    assert (info["network-host"], info["port"]) == (HOST, home.port)


def test_bad_messages_are_rejected_and_the_link_goes_on(client, queue):
    sender, nested = client.sender(queue), []
    for _ in range(70):
        nested = [nested]
    for encoded, condition in [
            (b"junk", "decode-error"), (section(0x75, b"abc")[:-1], "decode-error"),
            (section(0x75, b"") + section(0x73, []), "decode-error"),
            (section(0x72, {symbol("x-a"): nested}), "decode-error"),
            (section(0x74, {"a": "b" * 130_000}), "link:message-size-exceeded")]:
        assert client.send(sender, encoded).remote.condition.name == f"amqp:{condition}"
    assert client.send(sender, "fine").remote_state == Delivery.ACCEPTED
    client.start_sending(sender, section(0x75, bytes(17 << 20)))
    assert client.ending_of(sender)[0] == "amqp:link:message-size-exceeded"
    assert bodies(client.drain(client.receiver(queue, 0))) == ["fine"]


def test_an_idle_connection_is_sent_heartbeats(cluster, dial):
    client = dial(cluster[0], heartbeat=8)
    transport = client.connection.transport
    frames = transport.frames_input
    client.wait("a heartbeat comes", lambda: transport.frames_input > frames)


def test_the_older_addresses_and_a_global_subscription(cluster, dial, client, queue):
    topic, name = unique("topic"), unique("name") + "|global"
    for address in (f"/queue/{queue}", f"/amq/queue/{queue}"):
        client.send(client.sender(address), address)
        assert bodies(client.take(client.receiver(address, 1))) == [address]
    client.receiver(f"/topic/{topic}", 0, name=name, capability="shared", **DURABLE)
    client.send(client.sender(f"/topic/{topic}"), "for any container")
    other = dial(cluster[2])
    shared = other.receiver(f"/topic/{topic}", name=name, capability="shared", **DURABLE)
    assert bodies(other.take(shared)) == ["for any container"]


def test_a_consumer_with_priority_goes_first(client, queue):
    def urgent(link):
        link.properties = {symbol("rabbitmq:priority"): 5}
    receivers = [client.receiver(queue), client.receiver(queue, prepare=urgent)]
    assert client.drain(receivers[0]) == []
    receivers[0].flow(10)
    client.send(client.sender(queue), "a", "b", "c")
    assert bodies(client.take(receivers[1], 3)) == ["a", "b", "c"]


def test_a_disk_alarm_holds_back_the_outcome(new_cluster, dial):
    node = new_cluster(1, min_free_disk="1000000GiB").start()[0]
    wait_until("the alarm is on", lambda: (
        node.request("GET", "/api/health/checks/alarms").status != 200))
    client = dial(node)
    delivery = client.start_sending(client.sender("q"), "waits")
    assert client.drain(client.receiver("q", 0)) == []
    assert not delivery.settled
    node.terminate()
