"""What crosses between nodes, as somebody on the path sees it."""
import socket
import struct
import threading
from contextlib import ExitStack, closing, suppress

import pytest

from faults.network import Network
from harness.cable import Cable
from harness.certificates import Secured, dial
from harness.clients import Inbox, channel_to, declare_queue, publish, send
from harness.cluster import HOST, PATIENCE_S, wait_until

ETH_P_ALL = 3
MARK = b"a body that nobody else may read. "
BODIES = [MARK * count for count in (1, 100, 30_000)]


class Capture:
    """Every packet through an interface of the namespace that it is made in."""

    def __init__(self, interface):
        self.packets = []
        self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ETH_P_ALL))
        self._socket.bind((interface, 0))
        self._socket.setsockopt(socket.SOL_SOCKET, 33, 64 << 20)  # SO_RCVBUFFORCE
        self._socket.setblocking(False)

    def close(self):
        self._socket.close()

    def seen(self):
        with suppress(BlockingIOError):
            while True:
                self.packets.append(self._socket.recv(1 << 17))
        return b"".join(self.packets)


def test_no_body_or_secret_crosses_a_network_in_the_clear(machines, new_cluster):
    cluster = new_cluster()
    with closing(Network()) as network, ExitStack() as cleanup:
        hosts = [network.add_host() for _ in cluster]
        addresses = [f"{host.address}:25672" for host in hosts]
        tls = Secured(cluster[0])
        between_nodes, on_loopback = [], []
        for node, host, address in zip(cluster, hosts, addresses):
            node.settings |= {"peer_listen": address, "seeds": ",".join(addresses)}
            with host.entered():
                between_nodes.append(cleanup.enter_context(closing(Capture("eth0"))))
                on_loopback.append(cleanup.enter_context(closing(Capture("lo"))))
                node.launch()
        for node in cluster:
            node.wait_ready()
        with hosts[0].entered(), tls.connect() as connection:
            channel = connection.channel()
            channel.confirm_delivery()
            queue = declare_queue(channel)
            for body in BODIES:
                send(channel, queue, body)
        with hosts[1].entered(), channel_to(cluster[1]) as channel:
            assert Inbox(channel, queue).wait_for(len(BODIES)) == BODIES

        assert MARK in on_loopback[1].seen(), "a capture does show what is plain"
        for capture in (*between_nodes, on_loopback[0]):
            wait_until("the bodies have crossed", lambda: len(capture.seen()) > len(BODIES[-1]))
            for private in (MARK, queue.encode(), cluster[0].settings["secret"].encode()):
                assert private not in capture.seen()


def test_a_direct_loopback_connection_goes_without_tls(cluster):
    cluster[0].wait_for_log("connected to n1 on loopback")


def test_a_proxy_on_loopback_does_not_turn_tls_off(new_cluster, connect):
    cluster = new_cluster()
    with Cable(cluster, cluster[0], cluster[1]):
        cluster.start()
        cluster[0].wait_for_log("connected to n1 over TLS")
        cluster[1].wait_for_log("connected to n0 over TLS")
        assert "n1 on loopback" not in cluster[0].log() and "n0 on loopback" not in cluster[1].log()
        queue = declare_queue(channel := connect(cluster[0]))
        assert publish(channel, queue, 100) == Inbox(connect(cluster[1]), queue).wait_for(100)


class Meddler:
    """Stands between a node and its only seed, and changes the first bytes that the seed sends."""

    def __init__(self, seed, change):
        self._listener = socket.create_server((HOST, 0))
        self.address = f"{HOST}:{self._listener.getsockname()[1]}"
        self._port, self._change = int(seed.settings["peer_listen"].split(":")[1]), change
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                far = socket.create_connection((HOST, self._port), PATIENCE_S)
                for way in [(near, far, bytes), (far, near, self._change)]:
                    threading.Thread(target=self._carry, args=way, daemon=True).start()

    @staticmethod
    def _carry(source, sink, change):
        with suppress(OSError):
            sink.sendall(change(source.recv(1 << 16)))
            while data := source.recv(1 << 16):
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        source.close()


@pytest.mark.parametrize("secret, change", [
    ("another", bytes),
    ("same", lambda hello: hello.replace(b"\x0a\x02n0", b"\x0a\x02n9")),
    ("same", lambda hello: hello + b"\0\0\0")], ids=["wrong secret", "altered hello", "added text"])
def test_a_handshake_that_is_not_genuine_fails(new_cluster, secret, change):
    cluster = new_cluster(1, secret="same").start()
    with closing(Meddler(cluster[0], change)) as meddler:
        newcomer = cluster.add(seeds=meddler.address, secret=secret)
        newcomer.launch()
        newcomer.wait_for_log("it hung up on our proof")
    assert not any("connected to" in node.log() for node in cluster)


def test_one_host_cannot_call_without_limit(new_cluster):
    node = new_cluster(1, secret="same").start()[0]
    node.freeze()
    with ExitStack() as calls:
        for _ in range(100):
            calls.enter_context(dial(int(node.settings["peer_listen"].split(":")[1])))
        node.thaw()
        node.wait_for_log("that host calls too often")


def test_a_hello_that_cannot_be_copied_is_hung_up_on(new_cluster):
    node = new_cluster(1, secret="same").start()[0]
    protocol, member, field_zero = b"\x08\x02", b"\x12\x09\x11" + b"u" * 8, b"\x82\x00\x00"
    hello = protocol + member + field_zero
    with dial(int(node.settings["peer_listen"].split(":")[1])) as caller:
        caller.sendall(struct.pack(">IIBB", 2 + len(hello), 0, 0x12, len(hello)) + hello)
        assert caller.recv(1) == b""
    with channel_to(node) as channel:
        assert declare_queue(channel)
