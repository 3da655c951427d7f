"""Measures what TLS costs a node: for each connection, and in a storm of handshakes."""
import argparse
import multiprocessing
import socket
import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import rsa
from pika import spec

from harness.certificates import Secured
from harness.cluster import HOST, ROOT, Cluster
from harness.usage import cpu_seconds, resident_bytes
from harness.wire import Wire, publish_frames

QUEUE = "bench"
IDLE_CONNECTIONS, STORM_CONNECTIONS, STORM_S = 1000, 500, 3


def connect(tls: Secured, encrypted: bool) -> Wire:
    return Wire(tls.node, tls.shake_hands() if encrypted else None).open()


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
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory(dir=ROOT / "build") as folder, \
            closing(Cluster(Path(folder), 3)) as cluster:
        tls = Secured(cluster[0], rsa.generate_private_key(65537, 2048))
        cluster.start().wait_settled()
        with connect(tls, False) as wire:
            wire.call(1, spec.Queue.Declare(queue=QUEUE, durable=True))
        weigh_connections(tls)
        time_confirms(tls, "with no storm")
        caller = multiprocessing.Process(target=storm, args=(tls.port, tls.client_hello()))
        caller.start()
        time_confirms(tls, "in a storm of handshakes")
        assert caller.is_alive(), "the storm ended early"
        caller.kill()


if __name__ == "__main__":
    main()
