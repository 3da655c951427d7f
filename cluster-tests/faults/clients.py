"""Clients that write all they do and see into a history. Each is one connection."""
import itertools
import random
import struct
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pika import spec

from faults.history import (Acked, Closed, Confirmed, Delivered, Event, History, Message, Nacked,
                            Opened, Published, Replayed, Requeued, Returned, Seeking, Subscribed,
                            Synced)
from faults.machine import Machine
from harness.wire import Wire, body_frames, header_frame, method_frame

MESSAGE = struct.Struct(">II")
PREFETCH = 40
CONSUMER_TAG = "consumer"
CONNECTION_FORCED, ACCESS_REFUSED = 320, 403

_numbers = itertools.count(1)


class Gone(Exception):
    """The connection has ended, and the history says how."""


class QueueInUse(Gone):
    """An exclusive consumer was refused, which is no fault."""


class Client:
    def __init__(self, history: History, node: Machine) -> None:
        self.history, self.node = history, node
        self.number = next(_numbers)

    def __enter__(self) -> Any:
        self.record(Opened, self.node.name)
        with self._noticing_breaks(), self.node.host.entered():
            self.wire = Wire(self.node)
        try:
            with self._noticing_breaks():
                self.wire.open()
        except Gone:
            self.wire.disconnect()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.wire.disconnect()

    def record(self, kind: type[Event], *details: Any) -> None:
        self.history.events.append(kind(time.monotonic(), self.number, *details))

    def _gone(self, reason: str, told_to_move: bool) -> Gone:
        self.record(Closed, reason, told_to_move)
        return Gone(reason)

    @contextmanager
    def _noticing_breaks(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError as error:
            raise self._gone("the broker never answered", False) from error
        except ConnectionError as error:
            raise self._gone(str(error), True) from error
        except AssertionError as error:
            # Wire reports the end of the stream like any other surprise.
            moved = f"reply_code={CONNECTION_FORCED}" in str(error) or self._is_at_end()
            raise self._gone(str(error), moved) from error

    def _is_at_end(self) -> bool:
        self.wire.socket.setblocking(False)
        try:
            return not self.wire.socket.recv(1)
        except OSError as error:
            return isinstance(error, ConnectionError)

    def send(self, frames: bytes) -> None:
        with self._noticing_breaks():
            self.wire.send(frames)

    def receive(self) -> tuple[Any, bytes]:
        with self._noticing_breaks():
            method = self.wire.read_method()
            has_body = isinstance(method, (spec.Basic.Deliver, spec.Basic.Return))
            body = self.wire.read_body() if has_body else b""
        if isinstance(method, (spec.Connection.Close, spec.Channel.Close)):
            if method.reply_code == ACCESS_REFUSED and "exclusive use" in method.reply_text:
                raise QueueInUse()
            raise self._gone(method.reply_text, method.reply_code == CONNECTION_FORCED)
        return method, body

    def on_other(self, method: Any, body: bytes) -> None:
        raise self._gone(f"the broker sent {method}", False)

    def call(self, request: Any) -> Any:
        self.send(method_frame(1, request))
        while True:
            method, body = self.receive()
            if method.NAME == f"{request.NAME}Ok":
                return method
            self.on_other(method, body)


def message_in(body: bytes) -> Message:
    return Message(*MESSAGE.unpack_from(body.ljust(MESSAGE.size)))


class Publisher(Client):
    def __init__(self, history: History, node: Machine) -> None:
        super().__init__(history, node)
        self._sent = 0
        self._unconfirmed: set[int] = set()

    def publish(self, exchange: str, key: str, queues: tuple[str, ...], size: int) -> None:
        if not self._sent:
            self.call(spec.Confirm.Select())
        self._sent += 1
        self._unconfirmed.add(self._sent)
        message = Message(self.number, self._sent)
        body = MESSAGE.pack(*message) + random.randbytes(size)
        self.record(Published, message, queues, zlib.crc32(body))
        self.send(method_frame(1, spec.Basic.Publish(0, exchange, key, mandatory=True))
                  + header_frame(1, len(body)) + body_frames(1, body))

    def await_confirms(self) -> None:
        while self._unconfirmed:
            self.on_other(*self.receive())

    def on_other(self, method: Any, body: bytes) -> None:
        if isinstance(method, spec.Basic.Return):
            self.record(Returned, message_in(body))
        elif (isinstance(method, (spec.Basic.Ack, spec.Basic.Nack))
              and method.delivery_tag in self._unconfirmed):
            last = method.delivery_tag
            for tag in [t for t in self._unconfirmed if t <= last] if method.multiple else [last]:
                self._unconfirmed.remove(tag)
                self.record(Confirmed if isinstance(method, spec.Basic.Ack) else Nacked,
                            Message(self.number, tag))
        else:
            super().on_other(method, body)


class Consumer(Client):
    def __init__(self, history: History, node: Machine) -> None:
        super().__init__(history, node)
        self.held: dict[int, Message] = {}  # By delivery tag.

    def subscribe(self, queue: str, exclusive: bool) -> None:
        self._queue = queue
        self.call(spec.Basic.Qos(prefetch_count=PREFETCH))
        self.record(Subscribed, queue, exclusive)
        self.call(spec.Basic.Consume(0, queue, CONSUMER_TAG, exclusive=exclusive))

    def on_other(self, method: Any, body: bytes) -> None:
        if not isinstance(method, spec.Basic.Deliver):
            super().on_other(method, body)
        self.held[method.delivery_tag] = message_in(body)
        self.record(Delivered, message_in(body), zlib.crc32(body), method.redelivered)

    def sync(self) -> int:
        """Takes in what has been delivered, and returns how many more messages are ready."""
        asked = time.monotonic()
        reply = self.call(spec.Queue.Declare(queue=self._queue, passive=True))
        self.record(Synced, asked)
        return int(reply.message_count)

    def ack(self, tag: int) -> None:
        self.record(Acked, self.held.pop(tag))
        self.send(method_frame(1, spec.Basic.Ack(tag)))

    def requeue(self, tag: int) -> None:
        self.record(Requeued, self.held.pop(tag))
        self.send(method_frame(1, spec.Basic.Reject(tag, requeue=True)))

    def drain(self, queue: str) -> None:
        """Exclusively, as that is granted only once no other consumer holds anything."""
        while True:
            self.subscribe(queue, exclusive=True)
            while self.sync():
                self._ack_all()
            # Unlike a count, this is answered only after deliveries that are read from disk.
            self.call(spec.Basic.Cancel(CONSUMER_TAG))
            self._ack_all()
            if not self.sync():
                return

    def _ack_all(self) -> None:
        for tag in list(self.held):
            self.ack(tag)


class Reader(Client):
    """Of a stream."""

    def seek(self, stream: str, offset: int) -> None:
        self._stream, self._next = stream, offset
        self.call(spec.Basic.Qos(prefetch_count=PREFETCH))
        self.record(Seeking, stream, offset)
        self.call(spec.Basic.Consume(
            0, stream, CONSUMER_TAG, arguments={"x-stream-offset": offset}))

    def on_other(self, method: Any, body: bytes) -> None:
        if not isinstance(method, spec.Basic.Deliver):
            super().on_other(method, body)
        offset = self.wire.properties().headers["x-stream-offset"]
        self._next = offset + 1
        self.record(Replayed, offset, message_in(body), zlib.crc32(body))
        self.send(method_frame(1, spec.Basic.Ack(method.delivery_tag)))

    def length(self, stream: str) -> int:
        return int(self.call(spec.Queue.Declare(queue=stream, passive=True)).message_count)

    def catch_up(self) -> None:
        length = self.length(self._stream)
        while self._next < length:
            self.on_other(*self.receive())
