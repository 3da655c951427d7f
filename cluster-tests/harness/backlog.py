"""Fills a queue with numbered messages and drains it, far faster than pika can."""
import random
import struct

from pika import spec

from harness.cluster import Node
from harness.wire import METHOD, Wire, body_frames, header_frame, method_frame

NUMBER_SIZE = 8
WINDOW_BYTES = 8 << 20
MAX_WINDOW = 4000
DELIVER = struct.pack(">I", spec.Basic.Deliver.INDEX)


class Backlog:
    """A durable queue, and a record of what must be in it."""

    def __init__(self, node: Node, message_size: int, queue: str = "backlog",
                 arguments: dict[str, str] | None = None) -> None:
        assert message_size >= NUMBER_SIZE
        self.queue = queue
        self.message_size = message_size
        self.filled = self.drained = 0
        self._window = max(2, min(MAX_WINDOW, WINDOW_BYTES // message_size))
        self._noise = random.Random(queue).randbytes(WINDOW_BYTES + message_size)
        with Wire(node) as wire:
            wire.open().call(1, spec.Queue.Declare(queue=queue, durable=True, arguments=arguments))

    def _body(self, number: int) -> bytes:
        # Neighbours come from distant parts of the noise, so that they do not compress.
        start = number * 1_000_003 % WINDOW_BYTES
        return (number.to_bytes(NUMBER_SIZE, "big")
                + self._noise[start:start + self.message_size - NUMBER_SIZE])

    def fill(self, node: Node, count: int) -> None:
        """Publishes `count` more messages, and returns once all are confirmed."""
        start = (method_frame(1, spec.Basic.Publish(routing_key=self.queue))
                 + header_frame(1, self.message_size))
        unconfirmed: set[int] = set()
        with Wire(node) as wire:
            wire.open().call(1, spec.Confirm.Select())
            for first in range(0, count, self._window // 2):
                batch = range(first, min(count, first + self._window // 2))
                wire.send(b"".join(start + body_frames(1, self._body(self.filled + i))
                                   for i in batch))
                unconfirmed.update(i + 1 for i in batch)
                while len(unconfirmed) > (self._window // 2 if batch.stop < count else 0):
                    ack = wire.expect(spec.Basic.Ack)
                    unconfirmed.remove(ack.delivery_tag)
                    if ack.multiple:
                        unconfirmed = {tag for tag in unconfirmed if tag > ack.delivery_tag}
        self.filled += count

    def drain(self, node: Node, count: int, arguments: dict[str, object] | None = None) -> None:
        """Consumes and acks the next `count` messages, checking their order and every byte."""
        with Wire(node) as wire:
            wire.open().call(1, spec.Basic.Qos(prefetch_count=self._window))
            wire.call(1, spec.Basic.Consume(queue=self.queue, arguments=arguments))
            for tag in range(1, count + 1):
                kind, _, method = wire.read_frame()
                assert kind == METHOD and method.startswith(DELIVER), f"no delivery: {method!r}"
                body = wire.read_body()
                assert body == self._body(self.drained), (
                    f"wanted message {self.drained} intact, got {len(body)} bytes numbered "
                    f"{int.from_bytes(body[:NUMBER_SIZE], 'big')}")
                self.drained += 1
                if tag % (self._window // 2) == 0 or tag == count:
                    wire.send_method(1, spec.Basic.Ack(tag, multiple=True))
            wire.close_channel()

    def replay(self, node: Node, offset: int, count: int, asked_as: object = None) -> None:
        """As drain, for a stream. `asked_as` is another x-stream-offset that means the same."""
        self.drained = offset
        self.drain(node, count, {"x-stream-offset": asked_as or offset})

    def ready_count(self, node: Node) -> int:
        with Wire(node) as wire:
            reply = wire.open().call(1, spec.Queue.Declare(queue=self.queue, passive=True))
            return int(reply.message_count)

    def drain_all(self, node: Node) -> None:
        self.drain(node, self.filled - self.drained)
        left = self.ready_count(node)
        assert left == 0, f"{left} messages too many"
