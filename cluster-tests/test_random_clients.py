"""Clients on every node pipeline random methods, right and wrong, over a few shared names.

A seed fixes the clients' choices but not their timing. SEEDS=100 runs that many.
"""
import os
import random
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import pytest
from pika import spec
from pika.frame import decode_frame

from harness.clients import declare_queue, get, get_all, publish, ready_count
from harness.cluster import Node, wait_until
from harness.wire import METHOD, Wire, body_frames, frame, header_frame, method_frame

CLIENTS, CONNECTIONS_EACH, BURSTS_EACH = 6, 8, 12
# The last channel only borrows from one queue: it requeues, and never acks.
CHANNELS = (1, 2, 3)
BORROWER = CHANNELS[-1]
REPLY_QUEUE = "amq.rabbitmq.reply-to"
QUEUES: dict[str, dict[str, Any]] = {
    "plain": {"durable": True},
    "fleeting": {"auto_delete": True},
    "private": {"exclusive": True},
    "short": {"arguments": {"x-max-length": 2, "x-overflow": "reject-publish"}},
    "dying": {"arguments": {"x-message-ttl": 5, "x-dead-letter-exchange": "fan", "x-expires": 50}},
    "strict": {"arguments": {"x-consumer-timeout": 10, "x-single-active-consumer": True,
                             "x-max-priority": 3, "x-delivery-limit": 2}},
    "": {"exclusive": True, "auto_delete": True},
}
EXCHANGES: dict[str, dict[str, Any]] = {
    "fan": {"type": "fanout"},
    "topic": {"type": "topic", "auto_delete": True, "arguments": {"alternate-exchange": "fan"}},
    "later": {"type": "x-delayed-message", "arguments": {"x-delayed-type": "fanout"}},
}
HARD_ERRORS = (spec.Channel.Open(), spec.Basic.Qos(prefetch_size=1), spec.Basic.Recover(False))


@dataclass
class Channel:
    """What the client knows of a channel, and what the broker still owes it there."""
    replies: deque[str] = field(default_factory=deque)
    consumers: set[str] = field(default_factory=set)
    unacked: list[int] = field(default_factory=list)
    delivered: int = 0
    confirming: bool = False
    published: int = 0
    confirmed: int = 0


class Client:
    """One connection."""

    def __init__(self, wire: Wire, rng: random.Random, lent_queue: str) -> None:
        self.wire, self.rng, self.lent_queue = wire, rng, lent_queue
        self.channels = {1: Channel()}
        self.consumers_made = 0
        self.deserves_close = False

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def consume(self, queue: str, no_ack: bool) -> Any:
        self.consumers_made += 1
        return spec.Basic.Consume(
            queue=queue, consumer_tag=f"c{self.consumers_made}", no_ack=no_ack,
            exclusive=self.chance(0.03), nowait=self.chance(0.2))

    def take_tag(self, channel: Channel, multiple: bool) -> int:
        """0 if it holds nothing, which is an error unless `multiple` is set."""
        tag = self.rng.choice(channel.unacked or [0])
        channel.unacked = [t for t in channel.unacked if t > tag or (t < tag and not multiple)]
        return tag

    def harmless_methods(self, channel: Channel) -> list[Any]:
        multiple = self.chance(0.5 if channel.unacked else 0.95)
        return [self.rng.choice([
            lambda: spec.Basic.Qos(0, self.rng.choice([0, 1, 3, 50]), self.chance(0.5)),
            lambda: spec.Basic.Cancel(self.rng.choice([*sorted(channel.consumers), "unknown"])),
            lambda: spec.Basic.Nack(self.take_tag(channel, multiple), multiple, requeue=True),
        ])()]

    def borrowing_methods(self, channel: Channel) -> list[Any]:
        if self.chance(0.6):
            return self.harmless_methods(channel)
        return [self.rng.choice(
            [self.consume(self.lent_queue, False), spec.Basic.Get(queue=self.lent_queue)])]

    def any_methods(self, channel: Channel) -> list[Any]:
        """A method, mostly after the declares that it needs, or few channels would live long."""
        rng, nowait = self.rng, self.chance(0.2)
        if self.chance(0.15):
            return self.harmless_methods(channel)
        if self.chance(0.15):
            multiple = self.chance(0.5 if channel.unacked else 0.95)
            tag = self.take_tag(channel, multiple)
            return [spec.Basic.Ack(tag, multiple) if self.chance(0.5)
                    else spec.Basic.Nack(tag, multiple, requeue=False)]
        queue, exchange = rng.choice(list(QUEUES)), rng.choice(list(EXCHANGES))
        other, key = rng.choice(list(EXCHANGES)), rng.choice(["#", queue])
        like = queue if self.chance(0.97) else rng.choice(list(QUEUES))
        declares = [spec.Queue.Declare(queue=queue, nowait=nowait, **QUEUES[like]),
                    spec.Exchange.Declare(exchange=exchange, nowait=nowait, **EXCHANGES[exchange])]
        message = spec.Basic.Publish(0, rng.choice(["", exchange]), queue, self.chance(0.3))
        choices: list[tuple[float, list[Any]]] = [
            (8, [message] * rng.randint(1, 8)),
            (4, [self.consume(queue, self.chance(0.3))]),
            (3, [spec.Basic.Get(queue=queue, no_ack=self.chance(0.3))]),
            (3, [spec.Queue.Bind(0, queue, exchange, key, nowait)]),
            (1, [spec.Queue.Unbind(0, queue, exchange, key)]),
            (1, [spec.Queue.Declare(queue=queue, passive=True)]),
            (1, [spec.Queue.Purge(0, queue, nowait)]),
            (1, [spec.Queue.Delete(0, queue, self.chance(0.2), self.chance(0.2), nowait)]),
            (0.5, [spec.Exchange.Bind(0, other, exchange, key, nowait)]),
            (0.5, [spec.Exchange.Delete(0, exchange, self.chance(0.2), nowait)]),
            (1, [spec.Confirm.Select(nowait)]),
            (1, [spec.Tx.Select(), message, rng.choice([spec.Tx.Commit(), spec.Tx.Rollback()])]),
            (0.3, [spec.Tx.Commit()]),
            (0.5, [spec.Basic.Recover(requeue=True)]),
            (0.3, [self.consume(REPLY_QUEUE, True)]),
            (0.05, [rng.choice(HARD_ERRORS)]),
        ]
        methods = rng.choices([methods for _, methods in choices], [w for w, _ in choices])[0]
        self.deserves_close |= methods[0] in HARD_ERRORS
        return declares + methods if self.chance(0.9) else methods

    def encode(self, number: int, method: Any) -> bytes:
        """Also notes what the method makes the broker owe."""
        channel = self.channels[number]
        if method.synchronous and not getattr(method, "nowait", False):
            channel.replies.append(method.NAME)
        elif isinstance(method, spec.Basic.Consume):
            channel.consumers.add(method.consumer_tag)
        channel.confirming |= isinstance(method, spec.Confirm.Select)
        if not isinstance(method, spec.Basic.Publish):
            return method_frame(number, method)
        channel.published += channel.confirming
        body = bytes(self.rng.choice([0, 10, 10, 5000]))
        properties = spec.BasicProperties(
            priority=self.rng.randrange(5), headers={"x-delay": self.rng.choice([0, 5])})
        return (method_frame(number, method)
                + header_frame(number, len(body), b"".join(properties.encode()))
                + body_frames(number, body))

    def make_burst(self) -> bytes:
        burst = b""
        for number in self.rng.sample(CHANNELS, len(CHANNELS)):
            if number not in self.channels:
                self.channels[number] = Channel()
                burst += self.encode(number, spec.Channel.Open())
            choose = self.borrowing_methods if number == BORROWER else self.any_methods
            for _ in range(self.rng.randint(1, 4)):
                for method in choose(self.channels[number]):
                    burst += self.encode(number, method)
            # Either has a reply, which shows that the methods without one have been handled.
            burst += self.encode(number, spec.Channel.Close(200, "", 0, 0) if self.chance(0.1)
                                 else spec.Channel.Flow(active=True))
        return burst

    def take(self, number: int, method: Any) -> None:
        channel = self.channels[number]
        if isinstance(method, (spec.Basic.Deliver, spec.Basic.GetOk)):
            channel.delivered += 1
            assert method.delivery_tag == channel.delivered
            channel.unacked.append(method.delivery_tag)
        if isinstance(method, spec.Basic.Deliver):
            assert method.consumer_tag in channel.consumers
        elif isinstance(method, (spec.Basic.Ack, spec.Basic.Nack)):
            assert channel.confirmed < method.delivery_tag <= channel.published
            assert method.multiple or method.delivery_tag == channel.confirmed + 1
            channel.confirmed = method.delivery_tag
        elif isinstance(method, spec.Channel.Close):
            self.wire.send_method(number, spec.Channel.CloseOk())
            if "Channel.Close" in channel.replies:
                self.channels[number] = Channel(deque(["Channel.Close"]))
            else:
                del self.channels[number]
        elif not isinstance(method, spec.Basic.Return):
            asked = channel.replies.popleft()
            assert method.NAME in (f"{asked}Ok", f"{asked}Empty"), f"{method} answers {asked}"
            if isinstance(method, spec.Basic.ConsumeOk):
                channel.consumers.add(method.consumer_tag)
            elif isinstance(method, spec.Basic.CancelOk):
                channel.consumers.discard(method.consumer_tag)
            elif isinstance(method, spec.Channel.CloseOk):
                del self.channels[number]

    def await_answers(self) -> bool:
        """False if the broker has closed the connection."""
        while any(c.replies or c.confirmed < c.published for c in self.channels.values()):
            kind, number, payload = self.wire.read_frame()
            if kind != METHOD:
                continue
            method = decode_frame(frame(kind, number, payload))[1].method
            if isinstance(method, spec.Connection.Close):
                assert self.deserves_close and method.reply_code in (504, 540), method
                return False
            self.take(number, method)
        return True

    def run(self) -> None:
        for _ in range(self.rng.randint(1, 2 * BURSTS_EACH)):
            self.wire.send(self.make_burst())
            if not self.await_answers():
                return
        burst = self.make_burst()
        if self.chance(0.5):
            self.wire.send(burst[:self.rng.randrange(len(burst))])
            return
        self.wire.send(burst + method_frame(0, spec.Connection.Close(200, "", 0, 0)))
        last = spec.Connection.Close if self.deserves_close else spec.Connection.CloseOk
        while not isinstance(self.wire.read_method(), (last, spec.Connection.CloseOk)):
            continue


def run_client(node: Node, seed: str, lent_queue: str) -> None:
    for connection in range(CONNECTIONS_EACH):
        with Wire(node) as wire:
            Client(wire.open(), random.Random(f"{seed}/{connection}"), lent_queue).run()


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 2))))
def test_random_clients_get_every_answer_and_harm_nobody(new_cluster, connect, seed):
    # Of five nodes, some have no replica of a shard, and are fed by its leader.
    nodes = new_cluster(5 if seed % 2 else 3).start().nodes
    bystander = connect(nodes[0])
    own_queue, lent_queue = declare_queue(bystander), declare_queue(bystander)
    own, lent = publish(bystander, own_queue, 10), publish(bystander, lent_queue, 40)
    assert get(bystander, own_queue).body == own[0]

    with ThreadPoolExecutor(CLIENTS) as pool:
        for client in [pool.submit(run_client, nodes[i % len(nodes)], f"{seed}/{i}", lent_queue)
                       for i in range(CLIENTS)]:
            client.result()

    def all_is_back() -> bool:
        state = bystander.queue_declare(lent_queue, passive=True).method
        return bool(state.consumer_count == 0 and state.message_count == len(lent))
    wait_until("the clients have given back what they borrowed", all_is_back)
    assert get_all(bystander, lent_queue) == lent
    assert ready_count(bystander, own_queue) == len(own) - 1
    bystander.basic_recover(requeue=True)
    assert get_all(bystander, own_queue) == own
