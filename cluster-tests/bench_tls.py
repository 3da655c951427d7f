"""Measures what TLS costs: per message, per connection, and in a storm of handshakes.

It needs root, for a network namespace in which peers have an address that is not loopback's.
"""
import argparse
import itertools
import multiprocessing
import socket
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from io import BufferedReader
from pathlib import Path
from typing import cast

from cryptography.hazmat.primitives.asymmetric import rsa
from pika import spec

from faults.network import Network
from harness.certificates import Secured
from harness.cluster import HOST, ROOT, Cluster
from harness.wire import Wire, publish_frames
from soak_scale import cpu_seconds, resident_bytes

QUEUE = "bench"
WINDOW_BYTES = 1 << 20
LOADS = {16: 600_000, 1024: 100_000, 65536: 2000}  # Messages, by the size of their bodies.
IDLE_CONNECTIONS, STORM_CONNECTIONS, STORM_S = 1000, 500, 3


@contextmanager
def running(peer_host: str) -> Iterator[tuple[Cluster, Secured]]:
    with tempfile.TemporaryDirectory(dir=ROOT / "build") as folder, \
            closing(Cluster(Path(folder), 3)) as cluster:
        for node, key in itertools.product(cluster, ("peer_listen", "seeds")):
            node.settings[key] = node.settings[key].replace(HOST, peer_host)
        tls = Secured(cluster[0], rsa.generate_private_key(65537, 2048))
        cluster.start().wait_settled()
        with connect(tls, False) as wire:
            wire.call(1, spec.Queue.Declare(queue=QUEUE, durable=True))
        yield cluster, tls


def connect(tls: Secured, encrypted: bool) -> Wire:
    return Wire(tls.node, tls.shake_hands() if encrypted else None).open()


def publish(wire: Wire, size: int, count: int) -> None:
    wire.call(1, spec.Confirm.Select())
    message = publish_frames(1, QUEUE, bytes(size))
    step, confirmed = WINDOW_BYTES // len(message), 0
    for start in range(0, count, step):
        wire.send(message * min(step, count - start))
        while confirmed < (start if start + step < count else count):
            confirmed = wire.expect(spec.Basic.Ack).delivery_tag


def swallow(wire: Wire, size: int, count: int) -> None:
    """All deliveries are equally long, so only the first is parsed."""
    first = sum(len(wire.read_frame()[2]) + 8 for _ in range(3))
    assert first > size
    missing, scratch = first * (count - 1), memoryview(bytearray(WINDOW_BYTES))
    while missing:
        got = cast(BufferedReader, wire.input).readinto(scratch[:missing])
        assert got, "the broker closed the socket"
        missing -= got


def stream(cluster: Cluster, tls: Secured, encrypted: bool, size: int) -> tuple[float, float]:
    """Messages a second, and microseconds of all nodes' CPU for each."""
    count = LOADS[size]
    with connect(tls, encrypted) as source, connect(tls, encrypted) as sink, \
            ThreadPoolExecutor() as threads:
        sink.call(1, spec.Basic.Consume(queue=QUEUE, no_ack=True))
        began, used = time.monotonic(), sum(map(cpu_seconds, cluster))
        consumer = threads.submit(swallow, sink, size, count)
        publish(source, size, count)
        consumer.result()
        return (count / (time.monotonic() - began),
                (sum(map(cpu_seconds, cluster)) - used) / count * 1e6)


def weigh_connections(tls: Secured) -> None:
    with ExitStack() as held:
        for encrypted in (False, True):
            held.enter_context(connect(tls, encrypted))  # The first one pages in the code.
            before, used = resident_bytes(tls.node), cpu_seconds(tls.node)
            for _ in range(IDLE_CONNECTIONS):
                held.enter_context(connect(tls, encrypted))
            print(f"a {'TLS' if encrypted else 'plain'} connection: "
                  f"{(resident_bytes(tls.node) - before) / IDLE_CONNECTIONS / 1000:.1f} KB, "
                  f"{(cpu_seconds(tls.node) - used) / IDLE_CONNECTIONS * 1000:.2f} ms of CPU")


def storm(port: int, hello: bytes) -> None:
    """Makes the node sign as fast as it can, at no cost to the caller."""
    while True:
        with ExitStack() as held:
            callers = [held.enter_context(socket.create_connection((HOST, port)))
                       for _ in range(STORM_CONNECTIONS)]
            for caller in callers:
                caller.sendall(hello)
            for caller in callers:
                caller.recv(1 << 16)
                caller.close()


def time_confirms(tls: Secured, what: str) -> None:
    with connect(tls, True) as wire:
        wire.call(1, spec.Confirm.Select())
        waits, end = [], time.monotonic() + STORM_S
        while (began := time.monotonic()) < end:
            wire.send(publish_frames(1, QUEUE, b""))
            wire.expect(spec.Basic.Ack)
            waits.append((time.monotonic() - began) * 1000)
    print(f"a confirm {what}: median {statistics.median(waits):.2f} ms, "
          f"99% {statistics.quantiles(waits, n=100)[-1]:.1f} ms, longest {max(waits):.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="of which the median is shown")
    runs = parser.parse_args().runs
    with closing(Network()) as network, (host := network.add_host()).entered():
        with running(HOST) as (_, tls):
            weigh_connections(tls)
            time_confirms(tls, "with no storm")
            caller = multiprocessing.Process(target=storm, args=(tls.port, tls.client_hello()))
            caller.start()
            time_confirms(tls, "in a storm of handshakes")
            assert caller.is_alive(), "the storm ended early"
            caller.kill()
        for peers, peer_host in [("plain", HOST), ("TLS", host.address)]:
            with running(peer_host) as (cluster, tls):
                for size, encrypted in itertools.product(LOADS, (False, True)):
                    rate, cpu_us = map(statistics.median, zip(
                        *(stream(cluster, tls, encrypted, size) for _ in range(runs))))
                    clients = "TLS" if encrypted else "plain"
                    print(f"{size:6} B, peers {peers:5}, clients {clients:5}: "
                          f"{rate:10,.0f} messages/s, {cpu_us:7.2f} us of CPU each", flush=True)


if __name__ == "__main__":
    main()
