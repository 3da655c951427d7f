"""The main job: producers with pipelined confirms and consumers that ack, on many nodes at once.

All clients share one pika loop on a thread of its own, so traffic goes on while a test breaks
nodes. A client whose node was broken under it is *excused*: it may lose its connection, and a new
client then takes its place on a node that serves. Every other client must see only a pause.
"""
import random
import struct
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import pika
from pika.adapters.select_connection import IOLoop

from harness.clients import PERSISTENT, channel_to, get_all, parameters
from harness.cluster import Cluster, Node, wait_until

NAME = "job"
WINDOW = 50  # Unconfirmed messages per producer, and unacked ones per consumer.
MESSAGE_ID = struct.Struct(">II")
CLOSED_BY_US = (pika.exceptions.ConnectionClosedByClient, pika.exceptions.ConnectionOpenAborted)

MessageId = tuple[int, int]  # The producer's number, and its delivery tag.


def body_of(message: MessageId) -> bytes:
    """From 8 bytes to about 1 KiB, and now and then several frames."""
    tag = message[1]
    return MESSAGE_ID.pack(*message) * (20_000 if tag % 499 == 0 else 1 + tag % 127)


class Client:
    def __init__(self, job: "Job", node: Node, faults: int) -> None:
        self.job, self.node, self.faults = job, node, faults
        self.number = len(job.clients)
        self.done = 0  # Confirms or deliveries.
        self.closed = False
        self.channel: Any = None
        job.clients.append(self)
        self.connection = pika.SelectConnection(
            parameters(node), custom_ioloop=job.loop,
            on_open_callback=lambda opened: opened.channel(on_open_callback=self._on_channel),
            on_open_error_callback=self._on_close, on_close_callback=self._on_close)

    def __str__(self) -> str:
        return f"{type(self).__name__} {self.number} on {self.node.name}"

    @property
    def excused(self) -> bool:
        return self.node.faults != self.faults

    def begin(self) -> None:
        raise NotImplementedError

    def _on_channel(self, channel: Any) -> None:
        self.channel = channel
        channel.add_on_close_callback(self._on_channel_close)
        self.begin()

    def _on_channel_close(self, _: Any, reason: Exception) -> None:
        if isinstance(reason, pika.exceptions.ChannelClosedByBroker):
            self.job.problems.append(f"{self} had its channel closed: {reason!r}")

    def _on_close(self, _: Any, reason: Exception) -> None:
        self.closed = True
        if self.excused:
            self.job.replace(type(self))
        elif not isinstance(reason, CLOSED_BY_US):
            self.job.problems.append(f"{self} lost its connection: {reason!r}")


class Producer(Client):
    def __init__(self, job: "Job", node: Node, faults: int) -> None:
        self.sent = 0
        self.unconfirmed: set[int] = set()
        super().__init__(job, node, faults)

    def begin(self) -> None:
        self.channel.add_on_return_callback(
            lambda *_: self.job.problems.append(f"{self} had a message returned"))
        self.channel.confirm_delivery(self._on_confirm, lambda _: self._fill_window())

    def _fill_window(self) -> None:
        while self.job.publishing and self.channel.is_open and len(self.unconfirmed) < WINDOW:
            self.sent += 1
            self.unconfirmed.add(self.sent)
            body = body_of((self.number, self.sent))
            self.channel.basic_publish(NAME, "", body, PERSISTENT, mandatory=True)

    def _on_confirm(self, frame: Any) -> None:
        confirm = frame.method
        last = confirm.delivery_tag
        if isinstance(confirm, pika.spec.Basic.Nack) or last not in self.unconfirmed:
            self.job.problems.append(f"{self} got {confirm} with {self.unconfirmed} unconfirmed")
            return
        tags = {tag for tag in self.unconfirmed if tag <= last} if confirm.multiple else {last}
        self.job.undelivered |= {
            (self.number, tag) for tag in tags if (self.number, tag) not in self.job.receipts}
        self.unconfirmed -= tags
        self.done += len(tags)
        self._fill_window()


class Consumer(Client):
    def __init__(self, job: "Job", node: Node, faults: int) -> None:
        self.latest: dict[int, int] = defaultdict(int)  # By producer.
        super().__init__(job, node, faults)

    def begin(self) -> None:
        self.channel.add_on_cancel_callback(
            lambda _: self.job.problems.append(f"{self} was cancelled"))
        self.channel.basic_qos(prefetch_count=WINDOW)
        self.channel.basic_consume(NAME, self._on_delivery)

    def _on_delivery(self, channel: Any, deliver: Any, _: Any, body: bytes) -> None:
        producer, tag = message = MESSAGE_ID.unpack_from(body)
        if body != body_of((producer, tag)):
            self.job.problems.append(f"{self} got {message} damaged")
        # What an excused consumer held comes back, rightly, behind later messages.
        if (deliver.redelivered or tag <= self.latest[producer]) and not self.job.may_requeue():
            self.job.problems.append(
                f"{self} got {message} after {self.latest[producer]}, in {deliver}")
        self.latest[producer] = tag
        self.job.receipts.setdefault((producer, tag), []).append((self, deliver.redelivered))
        self.job.undelivered.discard((producer, tag))
        self.done += 1
        channel.basic_ack(deliver.delivery_tag)


class Job:
    def __init__(self, cluster: Cluster, home: Node) -> None:
        """Declares the queue through `home`, which therefore leads it at first."""
        self.cluster = cluster
        self.clients: list[Client] = []
        self.problems: list[str] = []
        self.publishing = True
        self.undelivered: set[MessageId] = set()  # Confirmed, and yet to reach a consumer.
        self.receipts: dict[MessageId, list[tuple[Consumer, bool]]] = {}
        self._closing = False
        with channel_to(home) as channel:
            channel.exchange_declare(NAME, "fanout", durable=True)
            channel.queue_declare(NAME, durable=True)
            channel.queue_bind(NAME, NAME)
        self.loop = IOLoop()
        self._thread = threading.Thread(target=self.loop.start, daemon=True)
        self._thread.start()

    def __enter__(self) -> "Job":
        return self

    def __exit__(self, *_: object) -> None:
        self.loop.add_callback_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()

    # For clients, on the loop's thread

    def may_requeue(self) -> bool:
        return any(isinstance(client, Consumer) and client.excused for client in self.clients)

    def replace(self, kind: type[Client]) -> None:
        if self._closing:
            return
        # `faults` is read before `serving`, so a fault that comes in between excuses the client.
        choices = [(node, node.faults) for node in self.cluster]
        choices = [(node, faults) for node, faults in choices if node.serving]
        if choices:
            kind(self, *random.choice(choices))
        else:
            self.loop.call_later(0.05, lambda: self.replace(kind))

    # For tests

    def add_clients(self, nodes: Iterable[Node], pairs: int = 2) -> None:
        """Connects this many producers, and as many consumers, to each node."""
        places = [(node, node.faults) for node in nodes] * pairs
        self._on_loop(lambda: [kind(self, *at) for at in places for kind in (Consumer, Producer)])

    def wait_for_progress(self, messages: int = 4 * WINDOW) -> None:
        """Waits until each client of a healthy node has done more than it can have had in hand."""
        self._wait("both kinds of client are connected",
                   lambda: {type(client) for client in self._healthy()} == {Producer, Consumer})
        for client, goal in [(client, client.done + messages) for client in self._healthy()]:
            self._wait(f"{client} makes progress", lambda: client.done >= goal)

    def wait_for_deliveries(self) -> None:
        """Waits until everything confirmed by now has been delivered, wherever it was held."""
        confirmed = self.undelivered.copy()
        self._wait("every confirmed message is delivered",
                   lambda: self.undelivered.isdisjoint(confirmed))

    def finish(self) -> None:
        """Lets the traffic run out, and checks that nothing was lost or wrongly repeated."""
        self._on_loop(lambda: setattr(self, "publishing", False))
        self._wait("every publish is confirmed", lambda: not any(
            isinstance(client, Producer) and client.unconfirmed for client in self._healthy()))
        self.wait_for_deliveries()
        self._on_loop(self._close_clients)
        self._wait("the clients have closed", lambda: all(c.closed for c in self._healthy()))
        self._on_loop(self._check_repeats)
        self._check_leftovers()

    def _healthy(self) -> list[Client]:
        return [client for client in self.clients if not client.excused]

    def _wait(self, what: str, condition: Callable[[], object]) -> None:
        def holds() -> object:
            result = condition()
            assert not self.problems, "\n".join(self.problems[:10])
            assert self._thread.is_alive(), "the clients' loop has crashed"
            return result
        wait_until(what, holds)

    def _on_loop(self, action: Callable[[], object]) -> None:
        finished = threading.Event()

        def run() -> None:
            action()
            finished.set()
        self.loop.add_callback_threadsafe(run)
        self._wait("the clients' loop responds", finished.is_set)

    def _close_clients(self) -> None:
        self._closing = True
        for client in self.clients:
            if not (client.connection.is_closing or client.connection.is_closed):
                client.connection.close()

    def _check_repeats(self) -> None:
        for message, receipts in self.receipts.items():
            kept = sum(not consumer.excused for consumer, _ in receipts)
            unmarked = sum(not redelivered for _, redelivered in receipts)
            if kept > 1 or unmarked > 1:
                history = [f"{consumer}, redelivered={flag}" for consumer, flag in receipts]
                self.problems.append(f"{message} was repeated: {history}")

    def _check_leftovers(self) -> None:
        """Only what an excused client sent or held may still be queued."""
        node = next(node for node in self.cluster if node.serving)
        with channel_to(node) as channel:
            for body in get_all(channel, NAME):
                producer, tag = MESSAGE_ID.unpack_from(body)
                for consumer, _ in self.receipts.get((producer, tag), []):
                    assert consumer.excused, f"{consumer} acked {producer, tag}, yet it is queued"
