"""The main job over AMQP 1.0: Proton publishes, rhea relays, and Proton or pika consumes."""
import os
import subprocess
from contextlib import contextmanager

import pika
from proton import Delivery, Message

from harness.amqp10 import Client, settle
from harness.clients import Inbox, declare_queue, get_all, get_when_ready, send
from harness.cluster import PATIENCE_S, ROOT

MESSAGES = 600
MODULES = ROOT / "build/npm/cluster-tests/rhea/node_modules"


@contextmanager
def rhea_relays(source, target, *nodes):
    with subprocess.Popen(
            ["node", ROOT / "cluster-tests/rhea/relay.js", f"/queues/{source}", f"/queues/{target}",
             *(str(node.port) for node in nodes)], stdin=subprocess.PIPE,
            env=os.environ | {"NODE_PATH": str(MODULES)}) as relay:
        try:
            yield
            relay.stdin.close()
            assert relay.wait(PATIENCE_S) == 0
        finally:
            relay.kill()


def test_rhea_exchanges_messages_with_pika(cluster, channel, queue):
    target, body = declare_queue(channel), os.urandom(300_000)
    send(channel, queue, body, message_id="é", headers={"n": 1, "text": "é"})
    with rhea_relays(queue, target, cluster[1]):
        _, properties, relayed = get_when_ready(channel, target)
    assert relayed == body
    assert properties == pika.BasicProperties(
        delivery_mode=2, message_id="é", headers={"n": 1, "text": "é"})


def test_a_failover_is_only_a_pause(new_cluster, connect):
    cluster = new_cluster().start()
    home = connect(cluster[0])
    source, target = declare_queue(home), declare_queue(home)
    client = Client(cluster[1])
    sender, receiver = client.sender(source), client.receiver(target, MESSAGES)
    with rhea_relays(source, target, cluster[2]):
        deliveries, taken = [], []
        for batch in range(0, MESSAGES, 100):
            deliveries += [client.start_sending(sender, Message(number, durable=True))
                           for number in range(batch, batch + 100)]
            for each in client.take(receiver, 50):
                taken.append(each.message)
                settle(each)
            if batch == 200:
                cluster[0].kill()
        for each in client.take(receiver, MESSAGES - len(taken)):
            taken.append(each.message)
            settle(each)
    client.wait("all are settled", lambda: all(each.settled for each in deliveries))
    client.close()
    assert {each.remote_state for each in deliveries} == {Delivery.ACCEPTED}
    assert [(message.body, message.delivery_count) for message in taken] == [
        (number, 0) for number in range(MESSAGES)]
    assert get_all(connect(cluster[1]), target) == []


def test_nothing_accepted_is_lost_with_the_node_of_the_clients(new_cluster, connect):
    cluster = new_cluster().start()
    home, survivor = connect(cluster[0]), connect(cluster[2])
    source, target = declare_queue(home), declare_queue(home)
    client, sent = Client(cluster[0]), [b"%d" % number for number in range(MESSAGES)]
    client.send(client.sender(source), *(Message(body, inferred=True) for body in sent))
    client.take(client.receiver(source, 10), 10)
    inbox = Inbox(survivor, target, auto_ack=True)
    with rhea_relays(source, target, cluster[0], cluster[1]):
        inbox.wait_for(1)
        cluster[0].kill()
        cluster[0].start()  # Which requeues what its consumers held.
        client.wait("all have been relayed", lambda: set(inbox.bodies()) == set(sent))
    client.close()
