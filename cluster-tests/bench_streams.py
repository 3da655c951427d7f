"""Times publishing to a stream and replaying it, on three nodes of Tercet and of another broker.

One client publishes through the node that declared the stream, with confirms. Another then replays
it all through the second node, checking every byte and acking four times a window.
"""
import argparse
import subprocess
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

from pika import spec

from harness.cluster import ROOT, TERCETD, Cluster, Node
from harness.wire import Wire

PUMP = TERCETD.with_name("stream-pump")
PATIENCE_S = 600
Rates = dict[tuple[str, int], float]
Measure = Callable[[list[int], argparse.Namespace], Rates]


def connect(port: int) -> Wire:
    return Wire(cast(Node, SimpleNamespace(port=port))).open()


def pump(port: int, preparation: Any, *arguments: object) -> float:
    with connect(port) as wire:
        wire.call(1, preparation)
        wire.socket.setblocking(True)
        return float(subprocess.check_output(
            [PUMP, *map(str, arguments)], stdin=wire.socket.fileno(), timeout=PATIENCE_S))


def measure(ports: list[int], options: argparse.Namespace) -> Rates:
    rates = {}
    for size in options.sizes:
        stream = f"bench-{uuid.uuid4().hex[:8]}"
        count = min(options.count, options.megabytes * 10**6 // size)
        job = (stream, count, size, options.window)
        with connect(ports[0]) as owner:
            owner.call(1, spec.Queue.Declare(
                queue=stream, durable=True, arguments={"x-queue-type": "stream"}))
            rates["publish", size] = count / pump(ports[0], spec.Confirm.Select(), "publish", *job)
            rates["replay", size] = count / pump(
                ports[1], spec.Basic.Qos(prefetch_count=options.window), "replay", *job)
            owner.call(1, spec.Queue.Delete(queue=stream))
    return rates


def measure_tercet(job: Measure, options: argparse.Namespace) -> Rates:
    # Not the temporary folder, which may be held in memory.
    with tempfile.TemporaryDirectory(prefix="bench-", dir=ROOT / "build") as folder:
        cluster = Cluster(Path(folder), 3)
        try:
            return job([node.port for node in cluster.start()], options)
        finally:
            cluster.close()


def compare(job: Measure, description: str, count: int) -> None:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--ports", type=int, nargs=3, metavar="PORT",
                        help="another broker's nodes on loopback, to compare with")
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 1024], help="of a body")
    parser.add_argument("--count", type=int, default=count, help="messages of each size")
    parser.add_argument("--megabytes", type=int, default=1000, help="at most, of each size")
    parser.add_argument("--window", type=int, default=1000, help="unconfirmed, and the prefetch")
    options = parser.parse_args()
    ours = measure_tercet(job, options)
    theirs = job(options.ports, options) if options.ports else {}
    for (what, size), rate in ours.items():
        other = theirs.get((what, size))
        comparison = f"; the other {other:9,.0f}; {rate / other:.1f} times" if other else ""
        print(f"{what:8}{size:6,} bytes: {rate:10,.0f} a second{comparison}")


if __name__ == "__main__":
    compare(measure, __doc__, count=2_000_000)
