"""AMQP 1.0 on a bare socket: what a client library would refuse to send."""
import random
import socket
import struct
from contextlib import suppress

import pytest
from proton import Described, symbol, ubyte, uint, ulong, ushort

from harness.amqp10 import section
from harness.clients import get_all, publish
from harness.cluster import HOST, PATIENCE_S

SASL_HEADER, HEADER = b"AMQP\3\1\0\0", b"AMQP\0\1\0\0"
OPEN, BEGIN, ATTACH, FLOW, TRANSFER, DISPOSITION, DETACH, END, CLOSE = range(0x10, 0x19)
SOURCE, TARGET, COORDINATOR, SASL_INIT, SASL_OUTCOME = 0x28, 0x29, 0x30, 0x41, 0x44
WINDOW = uint(1000)
PRE_SETTLED, MIXED = ubyte(1), ubyte(2)
ROUNDS = 40


def framed(body, kind=0, channel=0):
    return struct.pack(">IBBH", 8 + len(body), 2, kind, channel) + body


def frame(code, *fields, payload=b""):
    return framed(section(code, list(fields)) + payload, kind=code >= SASL_INIT)


def described(code, *fields):
    return Described(ulong(code), list(fields))


def attach(handle, source=None, target=None, settling=MIXED):
    return frame(ATTACH, f"link-{handle}", uint(handle), target is None, settling, ubyte(0), source,
                 target, None, False, uint(0))


def transfer(handle, number, payload, state=None, more=False):
    return frame(TRANSFER, uint(handle), uint(number), b"%d" % number, uint(0), False, more, None,
                 state, payload=payload)


BEGINNING = frame(BEGIN, None, uint(0), WINDOW, WINDOW)


class Raw(socket.socket):
    def __init__(self, node):
        super().__init__()
        self.settimeout(PATIENCE_S)
        self.connect((HOST, node.port))
        self.heard = b""

    def hear(self, code=None, count=1):
        """Until so many frames of that kind have come, or the end."""
        while code is None or self.heard.count(bytes([0, 0x53, code])) < count:
            if not (more := self.recv(1 << 16)):
                break
            self.heard += more
        return self.heard

    def open(self, frames=frame(OPEN, "raw") + BEGINNING):
        self.sendall(SASL_HEADER + frame(SASL_INIT, symbol("PLAIN"), b"\0guest\0guest"))
        self.hear(SASL_OUTCOME)
        self.sendall(HEADER + frames)
        self.hear(BEGIN)
        return self


@pytest.mark.parametrize("data", [
    b"\xff" * 64, struct.pack(">IBBH", 1 << 30, 2, 1, 0), framed(bytes(16000), kind=1),
    frame(SASL_INIT, symbol("ANONYMOUS")), frame(SASL_INIT), frame(OPEN, "early"),
    frame(SASL_OUTCOME, ubyte(0)) + HEADER + frame(OPEN, "early")], ids=range(7))
def test_a_bad_handshake_closes_the_connection(cluster, data):
    with Raw(cluster[1]) as raw:
        raw.sendall(SASL_HEADER + data)
        assert raw.hear().startswith(SASL_HEADER)
        assert b"failover-server-list" not in raw.heard


@pytest.mark.parametrize("password", [b"guest", b"wrong"])
def test_a_client_need_not_wait_for_any_answer_of_the_handshake(cluster, channel, queue, password):
    channel.basic_publish("", queue, b"eager")
    with Raw(cluster[1]) as raw:
        raw.sendall(SASL_HEADER + frame(SASL_INIT, symbol("PLAIN"), b"\0guest\0" + password)
                    + HEADER + frame(OPEN, "raw") + BEGINNING + attach(0, described(SOURCE, queue))
                    + frame(FLOW, None, WINDOW, uint(0), WINDOW, uint(0), None, WINDOW))
        heard = raw.hear(TRANSFER)
    assert b"eager" in heard if password == b"guest" else heard.endswith(b"\x50\1")


def test_nothing_but_sasl_is_read_before_the_login(cluster):
    with Raw(cluster[1]) as raw:
        raw.sendall(SASL_HEADER + BEGINNING + frame(SASL_INIT, symbol("PLAIN"), b"\0guest\0guest"))
        assert raw.hear(SASL_OUTCOME).endswith(b"\x50\1")


@pytest.mark.parametrize("data, words", [
    (BEGINNING * 256, b"256 sessions"),
    (b"".join(attach(handle, target=described(TARGET)) for handle in range(2048)), b"2047 links"),
    (struct.pack(">IBBH", 16385, 2, 0, 0), b"framing-error"),
    (transfer(9, 0, b""), b"no such handle"),
    (attach(0, described(SOURCE, None, None, None, None, True)) + transfer(0, 0, b"x"),
     b"from the receiver"),
    (attach(0, described(SOURCE, *[None] * 7, {symbol("many"): [None] * 15000})), b"512 values"),
    (framed(bytes([0, 0x53, CLOSE]) + b"\0\x40" * 5000 + b"\x45"), b"512 values")], ids=range(7))
def test_what_is_past_a_limit_closes_the_connection(cluster, data, words):
    with Raw(cluster[1]).open() as raw:
        raw.sendall(data)
        assert words in raw.hear()


def listed(*items, count=None):
    data = b"".join(items)
    return struct.pack(">BII", 0xD0, 4 + len(data), count or len(items)) + data


NULLS = struct.pack(">BIIB", 0xF0, 5, 255, 0x40)


@pytest.mark.parametrize("field", [NULLS, b"\0" + NULLS + b"\x40", listed(b"\x40", NULLS, count=1)],
                         ids=["plain", "descriptor", "uncounted"])
def test_a_few_bytes_cannot_stand_for_many_items(cluster, field):
    with Raw(cluster[1]).open() as raw:
        raw.sendall(framed(bytes([0, 0x53, CLOSE]) + listed(b"\x40", field)))
        assert b"more items than bytes" in raw.hear(CLOSE)


def test_frames_may_come_in_any_pieces(cluster, channel, queue):
    with Raw(cluster[1]).open() as raw:
        raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        raw.sendall(attach(0, target=described(TARGET, queue)))
        raw.hear(FLOW)
        for byte in framed(b"") + transfer(0, 0, section(0x75, b"whole")) + frame(CLOSE):
            raw.sendall(bytes([byte]))
            channel.queue_declare(queue, passive=True)
        raw.hear(CLOSE)
    assert get_all(channel, queue) == [b"whole"]


@pytest.mark.parametrize("frames", [
    BEGINNING + frame(OPEN, "raw") + frame(CLOSE),
    frame(OPEN, "raw") + BEGINNING], ids=["before open", "twice"])
def test_a_session_begins_once_and_after_open(cluster, frames):
    with Raw(cluster[1]).open(frames) as raw:
        with suppress(ConnectionError):
            raw.sendall(framed(section(BEGIN, [ushort(0), uint(0), WINDOW, WINDOW]), channel=1)
                        + frame(END) + attach(0, target=described(TARGET)) + frame(END)
                        + frame(CLOSE))
        assert b"begin once" in raw.hear(CLOSE)


def test_an_aborted_transfer_is_dropped(cluster, channel, queue):
    with Raw(cluster[1]).open() as raw:
        raw.sendall(attach(0, target=described(TARGET, queue)))
        raw.hear(FLOW)
        raw.sendall(transfer(0, 0, section(0x75, b"aborted"), more=True)
                    + frame(TRANSFER, uint(0), *[None] * 8, True)
                    + transfer(0, 1, section(0x75, b"whole")) + frame(CLOSE))
        raw.hear(CLOSE)
    assert get_all(channel, queue) == [b"whole"]


def conversation(queue):
    """Links of each kind, and then all that can be said on them."""
    links = [attach(0, target=described(TARGET, queue)), attach(1, described(SOURCE, queue)),
             attach(2, target=described(COORDINATOR)),
             attach(3, described(SOURCE, queue, *[None] * 5, symbol("copy"))),
             attach(4, described(SOURCE, None, None, None, None, True))]
    links += [frame(FLOW, uint(0), WINDOW, uint(0), WINDOW, uint(handle), uint(0), uint(3), None,
                    handle == 3) for handle in (1, 3)]
    transaction, message = struct.pack(">Q", 7 << 16 | 6), section(0x75, b"body")
    return links, [
        transfer(0, 0, message), transfer(2, 1, section(0x77, described(0x31))),
        transfer(0, 2, message, described(0x34, transaction)),
        frame(DISPOSITION, True, uint(0), uint(2**31 - 1), False,
              described(0x34, transaction, described(0x24))),
        transfer(2, 3, section(0x77, described(0x32, transaction, False))),
        frame(DISPOSITION, True, uint(0), uint(5), True, described(0x27, True)),
        frame(DISPOSITION, False, uint(0), uint(3), True),
        frame(FLOW, uint(0), WINDOW, uint(4), WINDOW, uint(1), uint(0), uint(9), None, True),
        *(frame(DETACH, uint(handle), handle % 2 == 0) for handle in range(5)), frame(END)]


def test_muddled_conversations_harm_no_other_client(new_cluster, connect):
    node = new_cluster(1).start()[0]
    channel, chance = connect(node), random.Random(1)
    channel.queue_declare("muddle", durable=True)
    links, talk = conversation("muddle")
    for _ in range(ROUNDS):
        publish(channel, "muddle", 2)
        frames = [bytearray(each) for each in talk]
        for _ in range(chance.randrange(4)):
            frames.insert(chance.randrange(len(frames)), bytearray(chance.choice(talk + links)))
        for damaged in chance.sample(frames, chance.randrange(3)):
            damaged[chance.randrange(8, len(damaged))] = chance.choice(b"\0\1\x40\x41\x45\xd0\xff")
        with Raw(node).open() as raw, suppress(ConnectionError):
            raw.sendall(b"".join(links))
            raw.hear(ATTACH, 5)
            raw.hear(TRANSFER)
            for each in frames:
                raw.sendall(each)
            raw.shutdown(socket.SHUT_WR)
            raw.hear()
    channel.queue_declare("calm", durable=True)
    sent = publish(channel, "calm", 1)
    assert get_all(channel, "calm") == sent


@pytest.mark.parametrize("settling", [MIXED, PRE_SETTLED], ids=["unsettled", "pre-settled"])
def test_links_that_end_behind_a_full_session_window_hold_up_no_other(
        cluster, channel, queue, settling):
    def flow(handle, received, window):
        return frame(FLOW, uint(received), uint(window), uint(0), WINDOW, uint(handle), uint(0),
                     WINDOW)

    links, messages = 40, 100
    for _ in range(messages):
        channel.basic_publish("", queue, bytes(16000))
    with Raw(cluster[1]).open() as raw:
        for handle in range(links):
            raw.sendall(attach(handle, described(SOURCE, queue), settling=settling)
                        + flow(handle, handle, 1))
            raw.hear(TRANSFER, handle + 1)
            raw.sendall(frame(DETACH, uint(handle), True))
            raw.hear(DETACH, handle + 1)
        raw.sendall(attach(links, described(SOURCE, queue)) + flow(links, links, WINDOW))
        # Only what has been sent is gone from the queue.
        total = messages if settling == PRE_SETTLED else messages + links
        assert raw.hear(TRANSFER, total).count(bytes([0, 0x53, TRANSFER])) == total
