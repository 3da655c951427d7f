"""Declaring, filling and reading streams with pika."""
from typing import Any

from pika.adapters.blocking_connection import BlockingChannel

from harness.clients import Inbox, queue_with, send


def declare_stream(channel: BlockingChannel, **arguments: Any) -> str:
    return queue_with(channel, queue_type="stream", **arguments)


def body_at(offset: int, size: int = 0) -> bytes:
    return (b"%d " % offset).ljust(size, b".")


def append(channel: BlockingChannel, stream: str, offsets: range, size: int = 0) -> None:
    """Publishes the messages that belong at these offsets, and waits until they are committed."""
    with channel.connection.channel() as unconfirmed:
        for offset in offsets:
            send(unconfirmed, stream, body_at(offset, size))


class Reader(Inbox):
    """A stream's consumer, where offset="first" stands for the argument x-stream-offset."""

    def __init__(self, channel: BlockingChannel, stream: str, prefetch: int = 1000,
                 **arguments: Any) -> None:
        channel.basic_qos(prefetch_count=prefetch)
        super().__init__(channel, stream, arguments={
            "x-stream-" + name.replace("_", "-"): value for name, value in arguments.items()})
        self.acked = 0

    def offsets(self, count: int) -> list[int]:
        """Waits for that many, and checks that each is the message that belongs at its offset."""
        self.wait_for(count)
        offsets = [each.properties.headers["x-stream-offset"] for each in self.deliveries]
        assert offsets == [int(each.body.split()[0]) for each in self.deliveries]
        return offsets

    def ack(self, index: int) -> None:
        self.channel.basic_ack(self.deliveries[index].method.delivery_tag)

    def read(self, count: int) -> list[int]:
        """As offsets, but acks on the way."""
        while self.acked < count:
            arrived = min(len(self.wait_for(self.acked + 1)), count)
            for index in range(self.acked, arrived):
                self.ack(index)
            self.acked = arrived
        return self.offsets(count)[:count]
