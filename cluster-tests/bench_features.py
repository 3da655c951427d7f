"""Times each queue feature at a small and a large size, on three nodes of Tercet or of any broker.

Queues are declared through the first node and consumed through the second. Every run checks that
the expected number of messages arrives.
"""
import argparse
import random
import struct
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

from pika import spec

from harness.cluster import ROOT, Cluster, Node
from harness.wire import BODY, METHOD, Wire, body_frames, frame, header_frame, method_frame

BODY_FRAME = body_frames(1, bytes(100))
CHUNK, PREFETCH, SPREAD_MS, PATIENCE_S = 1000, 1000, 2000, 300
HOUR_MS = 3_600_000
REPLY_TO = "amq.rabbitmq.reply-to"
Table = dict[str, Any]


def message(key: str, exchange: str = "", **properties: Any) -> bytes:
    encoded = b"".join(spec.BasicProperties(delivery_mode=2, **properties).encode())
    return (method_frame(1, spec.Basic.Publish(exchange=exchange, routing_key=key))
            + header_frame(1, 100, encoded) + BODY_FRAME)


def shuffled(variants: list[bytes], count: int) -> list[bytes]:
    return random.Random(count).choices(variants, k=count)


def settle(method: int, tag: int, bits: int) -> bytes:
    return frame(METHOD, 1, struct.pack(">IQB", method, tag, bits))


class Run:
    """Connections and queues for one measurement, and its stopwatch."""

    def __init__(self, ports: list[int], stack: ExitStack) -> None:
        self._ports, self._stack = ports, stack
        self.home, self.away = self.connect(0), self.connect(1)
        self.began = time.monotonic()

    def connect(self, node: int) -> Wire:
        wire = self._stack.enter_context(Wire(cast(Node, SimpleNamespace(port=self._ports[node]))))
        wire.socket.settimeout(PATIENCE_S)
        return wire.open()

    def start_clock(self) -> None:
        self.began = time.monotonic()

    def queue(self, arguments: Table | None = None) -> str:
        name = f"bench-{uuid.uuid4().hex}"
        self.home.call(1, spec.Queue.Declare(
            queue=name, durable=True, arguments={"x-queue-type": "quorum", **(arguments or {})}))
        self._stack.callback(self.home.call, 1, spec.Queue.Delete(queue=name))
        return name

    def exchange(self, kind: str, arguments: Table | None = None) -> str:
        name = f"bench-{uuid.uuid4().hex}"
        self.home.call(1, spec.Exchange.Declare(exchange=name, type=kind, arguments=arguments))
        self._stack.callback(self.home.call, 1, spec.Exchange.Delete(exchange=name))
        return name

    def publish(self, messages: Iterable[bytes]) -> None:
        wire = self.connect(0)
        wire.call(1, spec.Confirm.Select())
        source, sent, confirmed = iter(messages), 0, 0
        while (chunk := list(islice(source, CHUNK))) or confirmed < sent:
            wire.send(b"".join(chunk))
            sent += len(chunk)
            while confirmed < sent - (CHUNK if chunk else 0):
                confirmed = max(confirmed, wire.expect(spec.Basic.Ack).delivery_tag)

    def deliveries(self, queue: str, count: int, shared: bool = False) -> Iterator[int]:
        self.away.call(1, spec.Basic.Qos(prefetch_count=PREFETCH, global_qos=shared))
        self.away.call(1, spec.Basic.Consume(queue=queue))
        for tag in range(1, count + 1):
            while self.away.read_frame()[0] != BODY:
                pass
            yield tag

    def drain(self, queue: str, count: int, shared: bool = False) -> None:
        for tag in self.deliveries(queue, count, shared):
            if tag % (PREFETCH // 4) == 0 or tag == count:
                self.away.send(settle(spec.Basic.Ack.INDEX, tag, 1))
        self.away.close_channel()

    def wait_until_empty(self, queue: str) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while self.home.call(1, spec.Queue.Declare(queue=queue, passive=True)).message_count:
            assert time.monotonic() < deadline, "the queue did not shrink"
            time.sleep(0.01)


def through(run: Run, count: int, arguments: Table | None = None, shared: bool = False) -> None:
    queue = run.queue(arguments)
    run.start_clock()
    run.publish([message(queue)] * count)
    run.drain(queue, count, shared)


def priorities(run: Run, count: int) -> None:
    queue = run.queue({"x-max-priority": 255})
    messages = shuffled([message(queue, priority=level) for level in range(256)], count)
    run.start_clock()
    run.publish(messages)
    run.drain(queue, count)


def message_ttls(run: Run, count: int) -> None:
    queue = run.queue()
    messages = shuffled([message(queue, expiration=str(ms)) for ms in range(SPREAD_MS)], count)
    run.start_clock()
    run.publish(messages)
    run.wait_until_empty(queue)


def limited(run: Run, count: int, argument: str, per_message: int) -> None:
    queue = run.queue({argument: count // 10 * per_message})
    run.start_clock()
    run.publish([message(queue)] * count)
    run.drain(queue, count // 10)


def dead_letters(run: Run, count: int) -> None:
    target = run.queue()
    queue = run.queue({"x-message-ttl": 1, "x-dead-letter-exchange": "",
                       "x-dead-letter-routing-key": target})
    run.start_clock()
    run.publish([message(queue)] * count)
    run.drain(target, count)


def delivery_limit(run: Run, count: int) -> None:
    """Each message is requeued until the limit drops it."""
    queue = run.queue({"x-delivery-limit": 1})
    run.publish([message(queue)] * count)
    run.start_clock()
    for tag in run.deliveries(queue, 2 * count):
        run.away.send(settle(spec.Basic.Reject.INDEX, tag, 1))
    run.away.close_channel()


def ack_timeout(run: Run, count: int) -> None:
    queue = run.queue({"x-consumer-timeout": 1000})
    run.publish([message(queue)] * count)
    holder = run.connect(2)
    holder.call(1, spec.Basic.Qos(prefetch_count=count))
    run.start_clock()
    holder.call(1, spec.Basic.Consume(queue=queue))
    run.drain(queue, count)


def exchange_chain(run: Run, count: int) -> None:
    """Through an alternate exchange, and then an exchange-to-exchange binding."""
    queue, last, alternate = run.queue(), run.exchange("fanout"), run.exchange("fanout")
    first = run.exchange("direct", {"alternate-exchange": alternate})
    run.home.call(1, spec.Exchange.Bind(destination=last, source=alternate))
    run.home.call(1, spec.Queue.Bind(queue=queue, exchange=last))
    run.start_clock()
    run.publish([message("", first)] * count)
    run.drain(queue, count)


def queue_expiry(run: Run, count: int) -> None:
    """Until a mandatory message finds that the last queue has gone."""
    last = [run.queue({"x-expires": 500}) for _ in range(count)][-1]
    run.away.call(1, spec.Confirm.Select())
    probe = method_frame(1, spec.Basic.Publish(routing_key=last, mandatory=True))
    while time.monotonic() < run.began + PATIENCE_S:
        run.away.send(probe + header_frame(1, 0))
        if isinstance(run.away.read_method(), spec.Basic.Return):
            return
        time.sleep(0.01)
    raise AssertionError("the queue did not expire")


def delays(run: Run, count: int) -> None:
    queue = run.queue()
    exchange = run.exchange("x-delayed-message", {"x-delayed-type": "fanout"})
    run.home.call(1, spec.Queue.Bind(queue=queue, exchange=exchange))
    variants = [message("", exchange, headers={"x-delay": ms}) for ms in range(SPREAD_MS)]
    messages = shuffled(variants, count)
    run.start_clock()
    run.publish(messages)
    run.drain(queue, count)


def waiting_delays(run: Run, count: int) -> None:
    """Only stores them, to show what that costs in memory."""
    exchange = run.exchange("x-delayed-message", {"x-delayed-type": "fanout"})
    variants = [message("", exchange, headers={"x-delay": HOUR_MS + 1000 * i}) for i in range(3600)]
    messages = shuffled(variants, count)
    run.start_clock()
    run.publish(messages)


def waiting_retries(run: Run, count: int) -> None:
    queue = run.queue({"x-delayed-retry-type": "all", "x-delayed-retry-min": HOUR_MS})
    run.start_clock()
    run.publish([message(queue)] * count)
    for tag in run.deliveries(queue, count):
        if tag % (PREFETCH // 4) == 0:
            run.away.send(settle(spec.Basic.Nack.INDEX, tag, 3))
    run.away.close_channel()


def deduplication(run: Run, count: int) -> None:
    queue = run.queue({"x-message-deduplication": True})
    template = message(queue, headers={"x-deduplication-header": "########"})
    messages = [template.replace(b"########", b"%08d" % (i // 2)) for i in range(count)]
    run.start_clock()
    run.publish(messages)
    run.drain(queue, count // 2)


def requeues(run: Run, count: int, arguments: Table) -> None:
    """`count` rejects, one by one, of messages spread over a tenth as many."""
    queue = run.queue({"x-delivery-limit": -1, **arguments})
    run.publish([message(queue)] * (count // 10))
    run.start_clock()
    for tag in run.deliveries(queue, count):
        if tag % 100 == 0:
            run.away.send(b"".join(settle(spec.Basic.Reject.INDEX, each, 1)
                                   for each in range(tag - 99, tag + 1)))
    run.away.close_channel()


def transactions(run: Run, count: int) -> None:
    queue = run.queue()
    wire = run.connect(0)
    wire.call(1, spec.Tx.Select())
    run.start_clock()
    for _ in range(10):
        wire.send(message(queue) * (count // 10))
        wire.call(1, spec.Tx.Commit())
    run.drain(queue, count)


def consumers(run: Run, count: int, ranked: bool = False) -> None:
    """Starts them over 100 channels, gives each ten messages, and closes their connection."""
    queue = run.queue()
    wire, channels = run.connect(1), range(2, 102)
    for channel in channels:
        wire.call(channel, spec.Channel.Open())
        wire.call(channel, spec.Basic.Qos(prefetch_count=10))
    run.start_clock()
    wire.send(b"".join(
        method_frame(channel, spec.Basic.Consume(queue=queue, arguments={"x-priority": i * ranked}))
        for i, channel in zip(range(count), cycle(channels))))
    for _ in range(count):
        wire.expect(spec.Basic.ConsumeOk)
    run.publish([message(queue)] * (10 * count))
    for _ in range(10 * count):
        while wire.read_frame()[0] != BODY:
            pass
    wire.call(0, spec.Connection.Close(200, "", 0, 0))


def rpc(run: Run, count: int, replies: str) -> None:
    queue = run.queue()
    server, client = run.away, run.connect(2)
    server.call(1, spec.Basic.Consume(queue=queue, no_ack=True))
    run.start_clock()
    for call in range(count):
        if call == 0 or replies == "per call":
            reply_to = REPLY_TO if replies == "direct" else client.call(
                1, spec.Queue.Declare(exclusive=True, auto_delete=True)).queue
            tag = client.call(1, spec.Basic.Consume(queue=reply_to, no_ack=True)).consumer_tag
        client.send(message(queue, reply_to=reply_to))
        server.expect(spec.Basic.Deliver)
        properties = spec.BasicProperties().decode(server.read_frame()[2], 12)
        server.send(message(properties.reply_to))
        client.expect(spec.Basic.Deliver)
        if replies == "per call":
            client.call(1, spec.Basic.Cancel(consumer_tag=tag))


def bindings(run: Run, count: int, kind: str, pattern: str) -> None:
    """100,000 messages that match one of `count` bindings."""
    queue, exchange = run.queue(), run.exchange(kind)
    wire, channels = run.connect(0), range(2, 202)
    for channel in channels:
        wire.call(channel, spec.Channel.Open())
    for first in range(0, count, len(channels)):
        keys = range(first, min(count, first + len(channels)))
        wire.send(b"".join(
            method_frame(channel, spec.Queue.Bind(queue=queue, exchange=exchange,
                                                  routing_key=pattern.format(key)))
            for key, channel in zip(keys, channels)))
        for _ in keys:
            wire.expect(spec.Queue.BindOk)
    run.start_clock()
    run.publish([message("shop.7.paid", exchange)] * 100_000)
    run.drain(queue, 100_000)


@dataclass
class Feature:
    work: Callable[[Run, int], None]
    sizes: tuple[int, int] = (10_000, 1_000_000)
    in_quorum_queues: bool = True


RETRY = {"x-delayed-retry-type": "all", "x-delayed-retry-min": 1, "x-delayed-retry-max": 10}
FEATURES = {
    "plain": Feature(through),
    "queue-ttl": Feature(partial(through, arguments={"x-message-ttl": 3_600_000})),
    "message-ttls": Feature(message_ttls),
    "max-length": Feature(partial(limited, argument="x-max-length", per_message=1)),
    "max-bytes": Feature(partial(limited, argument="x-max-length-bytes", per_message=100),
                         (10_000, 100_000)),
    "delivery-limit": Feature(delivery_limit, (10_000, 100_000)),
    "exchange-chain": Feature(exchange_chain, (10_000, 100_000)),
    "queue-expiry": Feature(queue_expiry, (30, 300)),
    "dead-letters": Feature(dead_letters),
    "single-active": Feature(partial(through, arguments={"x-single-active-consumer": True}),
                             (10_000, 100_000)),
    "transactions": Feature(transactions, (1000, 100_000)),
    "requeues": Feature(partial(requeues, arguments={}), (10_000, 200_000)),
    "consumers": Feature(consumers, (100, 10_000)),
    "consumer-priorities": Feature(partial(consumers, ranked=True), (100, 10_000)),
    "rpc-exclusive": Feature(partial(rpc, replies="exclusive"), (100, 5000)),
    "rpc-queue-per-call": Feature(partial(rpc, replies="per call"), (100, 1000)),
    "rpc-direct": Feature(partial(rpc, replies="direct"), (100, 5000)),
    "priorities": Feature(priorities, in_quorum_queues=False),
    "delays": Feature(delays, in_quorum_queues=False),
    "retries": Feature(partial(requeues, arguments=RETRY), in_quorum_queues=False),
    "waiting-delays": Feature(waiting_delays, (100_000, 10_000_000), in_quorum_queues=False),
    "waiting-retries": Feature(waiting_retries, (100_000, 10_000_000), in_quorum_queues=False),
    "ack-timeout": Feature(ack_timeout, (5000, 50_000), in_quorum_queues=False),
    "deduplication": Feature(deduplication, in_quorum_queues=False),
    "global-prefetch": Feature(partial(through, shared=True), in_quorum_queues=False),
    "consistent-hash": Feature(partial(bindings, kind="x-consistent-hash", pattern="1{}"),
                               (2, 200)),
    "direct-bindings": Feature(partial(bindings, kind="direct", pattern="shop.{}.paid"),
                               (100, 100_000)),
    "topic-bindings": Feature(partial(bindings, kind="topic", pattern="*.{}.#"), (100, 100_000)),
}


def measure(feature: Feature, size: int, ports: list[int]) -> float:
    with ExitStack() as stack:
        run = Run(ports, stack)
        feature.work(run, size)
        seconds = time.monotonic() - run.began
    return seconds


def report(names: list[str], ports: list[int]) -> None:
    for name in names:
        print(f"{name:20}", end="")
        for size in FEATURES[name].sizes:
            seconds = measure(FEATURES[name], size, ports)
            print(f"{size:12,} in {seconds:8.3f} s", end="", flush=True)
        print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="*", help=f"default: all of {', '.join(FEATURES)}")
    parser.add_argument("--ports", type=int, nargs=3, metavar="PORT",
                        help="another broker's nodes on loopback; by default, only the features "
                             "that RabbitMQ's quorum queues have are then run")
    options = parser.parse_args()
    if unknown := set(options.features) - set(FEATURES):
        parser.error(f"no such feature: {', '.join(unknown)}")
    names = options.features or [name for name, feature in FEATURES.items()
                                 if feature.in_quorum_queues or not options.ports]
    if options.ports:
        report(names, options.ports)
        return
    # Not the temporary folder, which may be held in memory.
    with tempfile.TemporaryDirectory(prefix="bench-", dir=ROOT / "build") as folder:
        cluster = Cluster(Path(folder), 3)
        try:
            report(names, [node.port for node in cluster.start()])
            peak = max(node.peak_memory_bytes() for node in cluster)
            print(f"peak resident memory of a node: {peak / 1e6:.0f} MB")
        finally:
            cluster.close()


if __name__ == "__main__":
    main()
