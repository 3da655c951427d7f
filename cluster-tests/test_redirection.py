"""Finding a queue's leader: x-queue and 302, the server properties, and the HTTP API."""
import subprocess

import pika
import pytest
from pika import spec

from harness.clients import declare_queue, get_all, parameters, publish
from harness.cluster import HOST, PATIENCE_S, wait_until
from harness.wire import FRAME_MAX, Wire

PHP_CLIENT = r"""
require 'PhpAmqpLib/autoload.php';
use PhpAmqpLib\Connection\{AbstractConnection, AMQPStreamConnection};
AbstractConnection::$LIBRARY_PROPERTIES['x-queue'] = ['S', $argv[1]];
$hosts = array_map(
    fn($port) => ['host' => $argv[2], 'port' => $port, 'user' => 'guest', 'password' => 'guest'],
    array_slice($argv, 3));
$patience = ['connection_timeout' => 60, 'read_write_timeout' => 60];
echo AMQPStreamConnection::create_connection($hosts, $patience)->getServerProperties()['node'][1];
"""


def node_reached_by_pika(nodes, queue):
    addresses = [parameters(node, client_properties={"x-queue": queue}) for node in nodes]
    with pika.BlockingConnection(addresses) as connection:
        return connection._impl.server_properties["node"]


def node_reached_by_php(nodes, queue):
    return subprocess.check_output(
        ["php", "-r", PHP_CLIENT, queue, HOST, *(str(node.port) for node in nodes)],
        text=True, timeout=PATIENCE_S)


def answer_to_open(node, queue):
    with Wire(node) as wire:
        wire.greet()
        wire.send_method(0, spec.Connection.StartOk({"x-queue": queue}, "PLAIN", "\0guest\0guest"))
        wire.expect(spec.Connection.Tune)
        wire.send_method(0, spec.Connection.TuneOk(0, FRAME_MAX, 0))
        wire.send_method(0, spec.Connection.Open())
        return wire.read_method()


def leader_of(queue, witness):
    return witness.api("GET", f"/api/queues/%2F/{queue}")["node"]


def test_only_the_leader_accepts_a_client_that_names_its_queue(cluster, queue):
    assert isinstance(answer_to_open(cluster[0], queue), spec.Connection.OpenOk)
    for node in cluster.without(cluster[0]):
        close = answer_to_open(node, queue)
        assert (close.reply_code, close.reply_text) == (302, f"REDIRECT - {HOST}:{cluster[0].port}")
    assert [leader_of(queue, node) for node in cluster] == ["n0"] * 3


@pytest.mark.parametrize("queue", ["no such queue", "", "x" * 1000, 7, None])
def test_a_client_that_names_no_queue_is_accepted_anywhere(cluster, queue):
    for node in cluster:
        assert isinstance(answer_to_open(node, queue), spec.Connection.OpenOk)


def test_clients_are_told_the_advertised_addresses(new_cluster, connect):
    cluster = new_cluster()
    for node in cluster:
        node.settings["amqp_advertise"] = f"{node.name}.example:5672"
    cluster.start().wait_settled()
    for node in cluster:
        with Wire(node) as wire:
            properties = wire.greet().server_properties
        assert properties["node"] == node.name
        assert sorted(properties["members"]) == [f"n{i}.example:5672" for i in range(3)]
    queue = declare_queue(connect(cluster[2]))
    assert answer_to_open(cluster[0], queue).reply_text == "REDIRECT - n2.example:5672"


def test_an_address_list_ends_at_the_leader_before_and_after_a_failover(new_cluster, connect):
    def wait_until_clients_reach(*candidates):
        def is_reached():
            leader, *others = {leader_of(queue, node) for node in cluster if node.serving}
            return not others and leader in candidates and reached_by(nodes, queue) == leader
        for reached_by in (node_reached_by_pika, node_reached_by_php):
            for nodes in (cluster.nodes, cluster.nodes[::-1]):
                wait_until("the list ends at the leader", is_reached)

    cluster = new_cluster().start()
    home = cluster[1]
    queue = declare_queue(connect(home))
    bodies = publish(connect(home), queue, 3)
    wait_until_clients_reach(home.name)

    home.kill()
    wait_until_clients_reach("n0", "n2")

    home.start()
    wait_until_clients_reach(home.name)
    assert get_all(connect(home, client_properties={"x-queue": queue}), queue) == bodies
