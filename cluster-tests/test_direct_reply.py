"""Direct reply-to."""
import pytest

from harness.clients import Inbox, declare_queue, exists, get, refused, send

REPLY_TO = "amq.rabbitmq.reply-to"


def request(requester, server, queue):
    """Returns the address that the server is to answer."""
    send(requester, queue, b"request", reply_to=REPLY_TO)
    return get(server, queue, auto_ack=True).properties.reply_to


def counts(channel, name):
    reply = channel.queue_declare(name, passive=True).method
    return reply.message_count, reply.consumer_count


def test_replies_from_any_node_reach_only_their_requester(cluster, connect, channel, queue):
    inboxes = [Inbox(connect(node), REPLY_TO, auto_ack=True) for node in cluster]
    addresses = [request(inbox.channel, channel, queue) for inbox in inboxes]
    assert all(address.startswith(REPLY_TO + ".") for address in addresses)
    for server in map(connect, cluster):
        for address in addresses:
            assert counts(server, address) == (0, 1)
            send(server, address, address.encode(), correlation_id="7")
    for inbox, address in zip(inboxes, addresses):
        assert inbox.wait_for(3) == [address.encode()] * 3
        assert inbox.deliveries[0].properties.correlation_id == "7"


def test_a_large_reply_arrives_whole(channel, remote, queue):
    inbox = Inbox(channel, REPLY_TO, auto_ack=True)
    body = bytes(range(256)) * 8192
    send(remote, request(channel, remote, queue), body)
    assert inbox.wait_for(1) == [body]


def test_an_address_ends_with_its_consumer(channel, remote, queue):
    first = Inbox(channel, REPLY_TO, auto_ack=True)
    old = request(channel, remote, queue)
    channel.basic_cancel(first.tag)
    second = Inbox(channel, REPLY_TO, auto_ack=True)
    assert not exists(remote, old)
    remote.basic_publish("", old, b"late", mandatory=True)
    send(remote, request(channel, remote, queue), b"current")
    assert second.wait_for(1) == [b"current"]


def test_the_pseudo_queue_can_be_probed(remote):
    assert counts(remote, REPLY_TO) == (0, 1)


@pytest.mark.parametrize("misuse, words", [
    (lambda c: Inbox(c, REPLY_TO), "reply consumer cannot acknowledge"),
    (lambda c: [Inbox(c, REPLY_TO, auto_ack=True) for _ in "12"], "reply consumer already set"),
    (lambda c: send(c, "q", b"", reply_to=REPLY_TO), "fast reply consumer does not exist"),
])
def test_misuse_is_refused(remote, misuse, words):
    with refused(remote, 406, words):
        misuse(remote)


def test_a_dead_node_takes_only_its_own_requesters_along(stage):
    queue = declare_queue(stage.declaring)
    Inbox(stage.declaring, REPLY_TO, auto_ack=True)
    inbox = Inbox(stage.channel, REPLY_TO, auto_ack=True)
    dead, alive = (request(c, stage.other, queue) for c in (stage.declaring, stage.channel))
    stage.failover()
    for address in (dead, alive):
        send(stage.other, address, b"reply")
    assert inbox.wait_for(1) == [b"reply"]
    assert not exists(stage.other, dead)
