"""Workloads beyond what `tercetctl perf` does, through a client in Python that sends raw frames.

Queues are declared through the first node and consumed through the second. Each workload checks
that the expected number of messages arrives. The client takes much of Tercet's time.
"""
import random
import struct
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import cycle, islice
from types import SimpleNamespace
from typing import Any, cast

from pika import spec

from bench.broker import Broker, Job, Timing
from harness.cluster import Node
from harness.wire import BODY, METHOD, Wire, body_frames, frame, header_frame, method_frame

BODY_FRAME = body_frames(1, bytes(100))
CHUNK, PREFETCH, SPREAD_MS, PATIENCE_S = 1000, 1000, 200, 60
HOUR_MS, ROUTED = 3_600_000, 20_000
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
        self.began = time.time()

    def connect(self, node: int) -> Wire:
        wire = self._stack.enter_context(Wire(cast(Node, SimpleNamespace(port=self._ports[node]))))
        wire.socket.settimeout(PATIENCE_S)
        return wire.open()

    def start_clock(self) -> None:
        self.began = time.time()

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
        deadline = time.time() + PATIENCE_S
        while self.home.call(1, spec.Queue.Declare(queue=queue, passive=True)).message_count:
            assert time.time() < deadline, "the queue did not shrink"
            time.sleep(0.01)


def through(run: Run, count: int, arguments: Table | None = None, shared: bool = False) -> None:
    queue = run.queue(arguments)
    run.start_clock()
    run.publish([message(queue)] * count)
    run.drain(queue, count, shared)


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


def expiry_to_dead_letters(run: Run, count: int) -> None:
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
    while time.time() < run.began + PATIENCE_S:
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
    """Only stores them."""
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
    """Messages that match one of `count` bindings."""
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
    run.publish([message("shop.7.paid", exchange)] * ROUTED)
    run.drain(queue, ROUTED)


def feature(work: Callable[..., None], size: int, count: int = 0, **options: Any) -> Job:
    """It counts as `size` things done, unless `count` says otherwise."""
    def job(broker: Broker, _: float) -> Timing:
        with ExitStack() as stack:
            run = Run(broker.ports, stack)
            work(run, size, **options)
            timing = Timing(count or size, run.began, time.time() - run.began)
        return timing
    return job
