"""A client on a bare socket, for what a client library would refuse to send or would hide."""
import socket
import struct
from contextlib import suppress
from typing import Any

from pika import spec
from pika.frame import decode_frame

from harness.clients import assert_reply
from harness.cluster import HOST, PATIENCE_S, Node

PROTOCOL_HEADER = b"AMQP\x00\x00\x09\x01"
METHOD, HEADER, BODY, HEARTBEAT = 1, 2, 3, 8
FRAME_START = struct.Struct(">BHI")
FRAME_OVERHEAD = FRAME_START.size + 1
FRAME_MAX = 131072
PERSISTENT_PROPERTIES = b"\x10\x00\x02"


def frame(kind: int, channel: int, payload: bytes) -> bytes:
    return FRAME_START.pack(kind, channel, len(payload)) + payload + b"\xce"


def method_frame(channel: int, method: Any) -> bytes:
    return frame(METHOD, channel, struct.pack(">I", method.INDEX) + b"".join(method.encode()))


def header_frame(channel: int, body_size: int, properties: bytes = PERSISTENT_PROPERTIES) -> bytes:
    return frame(HEADER, channel, struct.pack(">HHQ", 60, 0, body_size) + properties)


def body_frames(channel: int, body: bytes, frame_max: int = FRAME_MAX) -> bytes:
    step = frame_max - FRAME_OVERHEAD
    return b"".join(frame(BODY, channel, body[at:at + step]) for at in range(0, len(body), step))


def publish_frames(channel: int, queue: str, body: bytes, frame_max: int = FRAME_MAX) -> bytes:
    return (method_frame(channel, spec.Basic.Publish(routing_key=queue))
            + header_frame(channel, len(body)) + body_frames(channel, body, frame_max))


class Wire:
    def __init__(self, node: Node, connected: socket.socket | None = None) -> None:
        self.socket = connected or socket.create_connection((HOST, node.port), PATIENCE_S)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = self.socket.makefile("rb", 1 << 18)
        self.frame_max = FRAME_MAX
        self._header = b""

    def __enter__(self) -> "Wire":
        return self

    def __exit__(self, *_: object) -> None:
        self.disconnect()

    def disconnect(self) -> None:
        self.input.close()
        self.socket.close()

    def hang_up(self) -> None:
        """Stops sending, and waits until the broker has closed its end."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)
        with suppress(ConnectionError):
            self.input.read()

    def send(self, data: bytes) -> None:
        self.socket.sendall(data)

    def send_method(self, channel: int, method: Any) -> None:
        self.send(method_frame(channel, method))

    def read_frame(self) -> tuple[int, int, bytes]:
        start = self.input.read(FRAME_START.size)
        assert len(start) == FRAME_START.size, "the broker closed the socket"
        kind, channel, size = FRAME_START.unpack(start)
        assert size + FRAME_OVERHEAD <= self.frame_max, f"a payload of {size} exceeds frame_max"
        payload = self.input.read(size)
        assert self.input.read(1) == b"\xce", "a frame is cut short or has the wrong end"
        return kind, channel, payload

    def read_method(self) -> Any:
        """The next method, skipping heartbeats and any content that was not read."""
        while True:
            kind, channel, payload = self.read_frame()
            if kind == METHOD:
                return decode_frame(frame(kind, channel, payload))[1].method

    def read_body(self) -> bytes:
        kind, _, self._header = self.read_frame()
        assert kind == HEADER, f"frame type {kind} where a content header was due"
        missing = int.from_bytes(self._header[4:12], "big")
        pieces = []
        while missing > 0:
            kind, _, piece = self.read_frame()
            assert kind == BODY, f"frame type {kind} where a body was due"
            pieces.append(piece)
            missing -= len(piece)
        return b"".join(pieces)

    def properties(self) -> Any:
        """Those of the body that was read last."""
        return spec.BasicProperties().decode(self._header[12:])

    def expect(self, kind: type) -> Any:
        method = self.read_method()
        assert isinstance(method, kind), f"wanted {kind.__qualname__}, got {method}"
        return method

    def call(self, channel: int, method: Any) -> Any:
        """Sends a method such as Queue.Declare and returns its Queue.DeclareOk."""
        self.send_method(channel, method)
        reply = self.read_method()
        assert reply.NAME == f"{method.NAME}Ok", f"{method.NAME} was answered with {reply}"
        return reply

    def expect_connection_close(self, code: int, words: str = "") -> Any:
        close = self.expect(spec.Connection.Close)
        assert_reply(close, code, words)
        return close

    def greet(self) -> Any:
        self.send(PROTOCOL_HEADER)
        return self.expect(spec.Connection.Start)

    def log_in(self, response: str = "\0guest\0guest", mechanism: str = "PLAIN") -> None:
        self.greet()
        properties = {"capabilities": {"authentication_failure_close": True}}
        self.send_method(0, spec.Connection.StartOk(properties, mechanism, response))

    def tune(self, channel_max: int = 2047, frame_max: int = FRAME_MAX, heartbeat: int = 0) -> None:
        self.log_in()
        self.expect(spec.Connection.Tune)
        self.send_method(0, spec.Connection.TuneOk(channel_max, frame_max, heartbeat))

    def open(self, channel_max: int = 2047, frame_max: int = FRAME_MAX,
             heartbeat: int = 0) -> "Wire":
        """Does the whole handshake, and opens channel 1."""
        self.tune(channel_max, frame_max, heartbeat)
        self.frame_max = frame_max
        self.call(0, spec.Connection.Open())
        self.call(1, spec.Channel.Open())
        return self

    def close_channel(self) -> None:
        """Closes channel 1, passing over deliveries that were already on their way."""
        self.send_method(1, spec.Channel.Close(200, "", 0, 0))
        while not isinstance(method := self.read_method(), spec.Channel.CloseOk):
            assert isinstance(method, spec.Basic.Deliver), f"wanted Channel.CloseOk, got {method}"
