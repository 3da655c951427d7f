"""Thousands of numbered messages, each with properties of its own."""
from collections.abc import Callable
from typing import Any

from pika import BasicProperties, spec

from harness.cluster import Node
from harness.wire import Wire, body_frames, header_frame, method_frame

NUMBER_SIZE = 8


def crowd_frames(exchange: str, key: str, count: int, size: int = NUMBER_SIZE,
                 properties: Callable[[int], dict[str, Any]] = lambda _: {}) -> bytes:
    start = method_frame(1, spec.Basic.Publish(exchange=exchange, routing_key=key))
    return b"".join(
        start + header_frame(1, size, b"".join(BasicProperties(**properties(number)).encode()))
        + body_frames(1, number.to_bytes(NUMBER_SIZE, "big").ljust(size))
        for number in range(count))


def publish_crowd(node: Node, exchange: str, key: str, count: int, **options: Any) -> None:
    """Returns once all are confirmed."""
    with Wire(node) as wire:
        wire.open().call(1, spec.Confirm.Select())
        wire.send(crowd_frames(exchange, key, count, **options))
        unconfirmed = set(range(1, count + 1))
        while unconfirmed:
            ack = wire.expect(spec.Basic.Ack)
            unconfirmed.remove(ack.delivery_tag)
            if ack.multiple:
                unconfirmed = {tag for tag in unconfirmed if tag > ack.delivery_tag}


def count_at(node: Node, queue: str) -> int:
    with Wire(node) as wire:
        return int(wire.open().call(1, spec.Queue.Declare(queue=queue, passive=True)).message_count)


def take_crowd(node: Node, queue: str, count: int) -> list[int]:
    """Waits for this many, acks them and returns their numbers. There must be no more."""
    numbers = []
    with Wire(node) as wire:
        wire.open().call(1, spec.Basic.Consume(queue=queue))
        for _ in range(count):
            wire.expect(spec.Basic.Deliver)
            numbers.append(int.from_bytes(wire.read_body()[:NUMBER_SIZE], "big"))
        wire.send_method(1, spec.Basic.Ack(0, multiple=True))
        wire.close_channel()
    left = count_at(node, queue)
    assert left == 0, f"{left} messages too many"
    return numbers
