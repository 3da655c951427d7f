"""Short ways to say common things with pika."""
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import pika
from pika.adapters.blocking_connection import BlockingChannel

from harness.cluster import HOST, PATIENCE_S, Node, wait_until

CLOSE_PATIENCE_S = 10
PERSISTENT = pika.BasicProperties(delivery_mode=2)
REPLY_NAMES = {
    320: "CONNECTION_FORCED", 403: "ACCESS_REFUSED", 404: "NOT_FOUND", 405: "RESOURCE_LOCKED",
    406: "PRECONDITION_FAILED", 501: "FRAME_ERROR", 503: "COMMAND_INVALID", 504: "CHANNEL_ERROR",
    505: "UNEXPECTED_FRAME", 530: "NOT_ALLOWED", 540: "NOT_IMPLEMENTED",
}


def parameters(node: Node, **options: Any) -> pika.ConnectionParameters:
    return pika.ConnectionParameters(
        HOST, node.port, socket_timeout=PATIENCE_S, stack_timeout=PATIENCE_S, **options)


@contextmanager
def channel_to(node: Node, confirms: bool = True, **options: Any) -> Iterator[BlockingChannel]:
    """A channel on a connection of its own."""
    connection = pika.BlockingConnection(parameters(node, **options))

    def close() -> None:
        with suppress(pika.exceptions.AMQPError):
            connection.close()
    try:
        channel = connection.channel()
        if confirms:
            channel.confirm_delivery()
        yield channel
    finally:
        # pika waits for the answer without limit, and a hung broker must not hang the whole run.
        closer = threading.Thread(target=close, daemon=True)
        closer.start()
        closer.join(CLOSE_PATIENCE_S)


def unique(prefix: str) -> str:
    return f"{prefix}-{uuid.uuid4().hex[:12]}"


def declare_queue(channel: BlockingChannel, **arguments: Any) -> str:
    name = unique("queue")
    channel.queue_declare(name, durable=True, arguments=arguments)
    return name


def queue_with(channel: BlockingChannel, **arguments: Any) -> str:
    """Declares a queue, where max_length=1 stands for the argument x-max-length."""
    return declare_queue(
        channel, **{"x-" + name.replace("_", "-"): value for name, value in arguments.items()})


def dead_letter_pair(channel: BlockingChannel, **arguments: Any) -> tuple[str, str]:
    """A queue with these arguments, and the queue that its dead letters go to."""
    dead = declare_queue(channel)
    return queue_with(
        channel, dead_letter_exchange="", dead_letter_routing_key=dead, **arguments), dead


def declare_exchange(channel: BlockingChannel, kind: str, **options: Any) -> str:
    name = unique(kind)
    channel.exchange_declare(name, kind, durable=True, **options)
    return name


def bound_queue(channel: BlockingChannel, exchange: str, key: str = "",
                arguments: dict[str, Any] | None = None) -> str:
    queue = declare_queue(channel)
    channel.queue_bind(queue, exchange, key, arguments)
    return queue


def publish(channel: BlockingChannel, queue: str, count: int) -> list[bytes]:
    """Publishes the bodies b"1", b"2" and so on, and returns them."""
    bodies = [b"%d" % number for number in range(1, count + 1)]
    for body in bodies:
        channel.basic_publish("", queue, body, PERSISTENT)
    return bodies


def send(channel: BlockingChannel, key: str, body: bytes, exchange: str = "",
         **properties: Any) -> None:
    channel.basic_publish(exchange, key, body, pika.BasicProperties(delivery_mode=2, **properties))


def exists(channel: BlockingChannel, name: str, kind: str = "queue") -> bool:
    """Asks on another channel, as the answer "no" closes it."""
    probe = channel.connection.channel()
    try:
        getattr(probe, f"{kind}_declare")(name, passive=True)
    except pika.exceptions.ChannelClosedByBroker as closed:
        assert closed.reply_code in (404, 405), closed
        return bool(closed.reply_code == 405)
    probe.close()
    return True


def ready_count(channel: BlockingChannel, queue: str) -> int:
    return int(channel.queue_declare(queue, passive=True).method.message_count)


class Delivery(NamedTuple):
    method: Any
    properties: pika.BasicProperties
    body: bytes


def get(channel: BlockingChannel, queue: str, auto_ack: bool = False) -> Delivery:
    delivery = Delivery(*channel.basic_get(queue, auto_ack))
    assert delivery.method, f"{queue} is empty"
    return delivery


def get_when_ready(channel: BlockingChannel, queue: str) -> Delivery:
    wait_until(f"{queue} has a message", lambda: ready_count(channel, queue))
    return get(channel, queue)


def get_all(channel: BlockingChannel, queue: str) -> list[bytes]:
    bodies = []
    while (body := channel.basic_get(queue, auto_ack=True)[2]) is not None:
        bodies.append(body)
    return bodies


class Inbox:
    """A consumer that keeps what it is sent, and acks nothing by itself."""

    def __init__(self, channel: BlockingChannel, queue: str, **options: Any) -> None:
        self.channel = channel
        self.deliveries: list[Delivery] = []
        self.tag = channel.basic_consume(
            queue, lambda _, *delivery: self.deliveries.append(Delivery(*delivery)), **options)

    def bodies(self) -> list[bytes]:
        self.channel.connection.process_data_events()
        return [delivery.body for delivery in self.deliveries]

    def wait_for(self, count: int) -> list[bytes]:
        wait_until(f"{count} messages arrive", lambda: len(self.bodies()) >= count)
        return self.bodies()

    def wait_for_cancel(self) -> None:
        def cancelled() -> bool:
            self.channel.connection.process_data_events()
            return self.tag not in self.channel.consumer_tags
        wait_until("the broker cancels the consumer", cancelled)
        assert self.channel.is_open


def assert_reply(reply: Any, code: int, words: str) -> None:
    got = (reply.reply_code, reply.reply_text)
    want = (code, f"{REPLY_NAMES[code]} - {words}")
    assert got[0] == want[0] and got[1].startswith(want[1]), f"wanted {want}, got {got}"


@contextmanager
def refused(channel: BlockingChannel, code: int, words: str) -> Iterator[None]:
    """Expects the block to make the broker close the channel, and only the channel."""
    try:
        yield
        # A method that has no reply is known to have failed only at the next one that has.
        channel.exchange_declare("amq.direct", passive=True)
    except pika.exceptions.ChannelClosedByBroker as closed:
        assert_reply(closed, code, words)
    else:
        raise AssertionError(f"not refused with {code} {words}")
    channel.connection.channel().close()
