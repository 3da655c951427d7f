"""Vhosts keep tenants apart, and limits keep them in bounds."""
import os
from concurrent.futures import ThreadPoolExecutor

import pika
import pytest
from pika.exceptions import AMQPConnectionError, ConnectionClosedByBroker

from harness.clients import (Inbox, exists, get_all, get_when_ready, parameters, publish,
                             ready_count, refused, send)
from harness.cluster import wait_until
from harness.tenants import Tenant, login_as, new_vhost

REPLY_QUEUE = "amq.rabbitmq.reply-to"


@pytest.fixture
def twins(cluster, connect):
    """Channels in two vhosts, which each have a queue q that is bound to an exchange e."""
    channels = [connect(cluster[i], virtual_host=new_vhost(cluster[2])) for i in range(2)]
    for channel in channels:
        channel.queue_declare("q", durable=True)
        channel.exchange_declare("e", "fanout")
        channel.queue_bind("q", "e")
    return channels


def dead_letter(channel):
    channel.queue_declare("source", arguments={"x-message-ttl": 0, "x-dead-letter-exchange": "e"})
    send(channel, "source", b"mine")


def alternate(channel):
    channel.exchange_declare("front", arguments={"alternate-exchange": "e"})
    send(channel, "", b"mine", "front")


def delay(channel):
    channel.exchange_declare("later", "x-delayed-message", arguments={"x-delayed-type": "fanout"})
    channel.exchange_bind("e", "later")
    send(channel, "", b"mine", "later", headers={"x-delay": 1})


@pytest.mark.parametrize("way", [dead_letter, alternate, delay])
def test_a_message_that_is_passed_on_stays_in_its_vhost(twins, way):
    way(twins[1])
    assert get_when_ready(twins[1], "q").body == b"mine"
    assert ready_count(twins[0], "q") == 0


def test_a_reply_address_leads_nowhere_from_another_vhost(twins):
    client, stranger = twins
    replies = Inbox(client, REPLY_QUEUE, auto_ack=True)
    send(client, "q", b"", reply_to=REPLY_QUEUE)
    address = get_when_ready(client, "q").properties.reply_to
    send(stranger, address, b"forged")
    assert not exists(stranger, address) and exists(client, address)
    send(client, address, b"true")
    assert replies.wait_for(1) == [b"true"]


def test_deleting_a_vhost_frees_its_messages_and_leaves_nothing_to_its_namesake(new_cluster,
                                                                                connect):
    node = new_cluster(1).start()[0]
    tenant = Tenant(node)
    channel = connect(node, **tenant.options)
    channel.queue_declare("q", durable=True)
    for _ in range(96):
        send(channel, "q", os.urandom(1 << 20))

    def stored_mib():
        with os.scandir(node.data_dir / "pages") as files:
            try:
                return sum(file.stat().st_size for file in files) >> 20
            except FileNotFoundError:
                return stored_mib()
    wait_until("the messages are stored", lambda: stored_mib() >= 80)
    node.api("DELETE", f"/api/vhosts/{tenant.vhost}")
    wait_until("they are gone", lambda: stored_mib() < 32)
    node.api("PUT", f"/api/vhosts/{tenant.vhost}")
    assert not exists(connect(node, virtual_host=tenant.vhost), "q")
    assert node.api("GET", f"/api/users/{tenant.name}/permissions") == []


def test_tenants_survive_restarts_and_reach_a_new_member(new_cluster, connect):
    cluster = new_cluster(1, secret="s" * 32).start()
    node, tenant = cluster[0], Tenant(cluster[0], "monitoring")
    node.api("DELETE", "/api/vhosts/%2F")
    node.api("PUT", f"/api/vhosts/{tenant.vhost}", {"description": "changed"})
    node.api("PUT", f"/api/user-limits/{tenant.name}/max-channels", {"value": 9})
    tenant.permit_topics("amq.topic", "^a", "^b")
    channel = connect(node, **tenant.options)
    channel.queue_declare("q", durable=True)
    publish(channel, "q", 2)

    def view(member):
        return [member.api("GET", f"/api/{path}") for path in (
            "vhosts?columns=name,description", "users", "permissions", "topic-permissions")]
    before = view(node)
    node.kill()
    node.start()
    newcomer = cluster.add()
    newcomer.start()
    cluster.wait_settled()
    assert view(node) == view(newcomer) == before
    newcomer.terminate()
    newcomer.start()
    assert view(newcomer) == before
    assert get_all(connect(newcomer, **tenant.options), "q") == [b"1", b"2"]


def test_max_queues_counts_the_queues_of_every_node(cluster, connect):
    vhost = new_vhost(cluster[0])
    cluster[0].api("PUT", f"/api/vhost-limits/{vhost}/max-queues", {"value": 2})
    first, second, third = (connect(node, virtual_host=vhost) for node in cluster)
    first.queue_declare("a")
    second.queue_declare("b")
    third.queue_declare("a")
    with refused(third, 406, f"cannot declare queue 'c': queue limit in vhost '{vhost}' (2)"):
        third.queue_declare("c")
    first.queue_delete("a")
    second.queue_declare("c")


def limit_path(tenant, owner):
    return f"/api/{owner}-limits/{tenant.name if owner == 'user' else tenant.vhost}/max-connections"


@pytest.mark.parametrize("owner", ["user", "vhost"])
def test_max_connections_counts_those_of_every_node(cluster, connect, owner):
    tenant = Tenant(cluster[0])
    early = connect(cluster[0], **tenant.options)
    cluster[0].api("PUT", limit_path(tenant, owner), {"value": 2})
    connect(cluster[1], **tenant.options)
    with pytest.raises(AMQPConnectionError, match=r"530.*connection limit \(2\) is reached"):
        connect(cluster[2], **tenant.options)
    connect(cluster[2], **login_as("guest", "guest", tenant.vhost if owner == "user" else "/"))
    early.connection.close()
    connect(cluster[2], **tenant.options)
    cluster[0].api("PUT", limit_path(tenant, owner), {"value": -1})
    connect(cluster[2], **tenant.options)


def test_a_rush_of_connections_fills_the_limit_exactly(cluster):
    tenant = Tenant(cluster[0])
    cluster[0].api("PUT", limit_path(tenant, "vhost"), {"value": 10})

    def attempt(number):
        try:
            return pika.BlockingConnection(parameters(cluster[number % 3], **tenant.options))
        except AMQPConnectionError:
            return None
    with ThreadPoolExecutor(30) as pool:
        admitted = [connection for connection in pool.map(attempt, range(30)) if connection]
    for connection in admitted:
        connection.close()
    assert len(admitted) == 10


def test_max_channels_counts_those_of_every_node(cluster, connect):
    tenant = Tenant(cluster[0])
    cluster[0].api("PUT", f"/api/user-limits/{tenant.name}/max-channels", {"value": 2})
    first, second = (connect(cluster[i], **tenant.options) for i in range(2))
    first.close()
    second.connection.channel()
    with pytest.raises(ConnectionClosedByBroker, match=r"530.*user limit of \(2\)"):
        first.connection.channel()


def test_the_connections_of_a_dead_node_stop_counting(new_cluster, connect):
    cluster = new_cluster().start()
    tenant = Tenant(cluster[0])
    cluster[0].api("PUT", limit_path(tenant, "user"), {"value": 1})
    connect(cluster[2], **tenant.options)
    cluster[2].kill()
    connect(cluster[0], **tenant.options)
