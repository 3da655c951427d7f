"""Keeps clients busy on every node, as if each machine also ran an application.

Clients come and go by themselves, and connect again when they are closed. Each node is home to a
*shared* queue, whose consumers compete and requeue, and to an *ordered* one, whose consumers take
turns, and to a stream. A prober declares on one node and at once publishes on another.
"""
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from pika import spec

from faults.clients import Client, Consumer, Gone, Publisher, QueueInUse, Reader
from faults.history import History
from faults.machine import Machine
from harness.clients import unique
from harness.cluster import wait_until

MAX_THREADS = 256
LONGEST_PAUSE_S = 0.1
CONSUMER_LIFE_S = (0.2, 4)
PUBLISHER_LIFE_S = (2, 20)
LONGEST_REPLAY = 500
SIZES, SIZE_WEIGHTS = (0, 100, 1000, 10_000, 200_000), (100, 500, 380, 19, 1)


def random_size() -> int:
    return random.choices(SIZES, SIZE_WEIGHTS)[0]


class Workload:
    def __init__(self, history: History, nodes: list[Machine]) -> None:
        self.history = history
        self._nodes: list[Machine] = []
        self._fanout = unique("fanout")
        self._shared = [unique("shared") for _ in nodes]
        self._ordered = [unique("ordered") for _ in nodes]
        self._streams = [unique("stream") for _ in nodes]
        self._queues = (*self._shared, *self._ordered, *self._streams)
        self._probes: set[str] = set()  # Queues that may still hold a message.
        self._rounds: Counter[tuple[Machine, type[Client]]] = Counter()
        self._stopping = threading.Event()
        self._threads = ThreadPoolExecutor(MAX_THREADS)
        self._workers: list[Future[None]] = []
        for node, *queues in zip(nodes, self._shared, self._ordered, self._streams):
            with Client(history, node) as client:
                client.call(spec.Exchange.Declare(0, self._fanout, "fanout", durable=True))
                for queue in queues:
                    arguments = {"x-queue-type": "stream"} if queue in self._streams else {}
                    client.call(spec.Queue.Declare(queue=queue, durable=True, arguments=arguments))
                    client.call(spec.Queue.Bind(0, queue, self._fanout, ""))
        for node in nodes:
            self.attach(node)

    def attach(self, node: Machine) -> None:
        self._nodes.append(node)
        for session in (self._publish, self._consume_shared, self._consume_ordered, self._read,
                        self._probe):
            self._workers.append(self._threads.submit(self._repeat, session, node))

    def detach(self, node: Machine) -> None:
        self._nodes.remove(node)

    def wait_for_progress(self, nodes: Iterable[Machine]) -> None:
        """Until each node has had a message confirmed by every queue, and others delivered."""
        # The round that is under way may have been answered already.
        goals = {(node, kind): self._rounds[node, kind] + 2
                 for node in nodes for kind in (Publisher, Consumer, Reader)}
        for (node, kind), goal in goals.items():
            wait_until(f"a {kind.__name__} on {node.name} makes progress",
                       lambda: self._raise_crashes() or self._rounds[node, kind] >= goal)

    def stop(self) -> None:
        """The clients end once they have their answers, or their nodes have gone."""
        self._stopping.set()
        self._threads.shutdown(wait=False)

    def finish(self) -> None:
        """Stops the clients, and drains and deletes the queues. The cluster must be whole."""
        self.stop()
        for worker in self._workers:
            worker.result()
        for queue in (*self._queues, *self._probes):
            wait_until(f"{queue} has no other consumer", lambda: self._try_to_empty(queue))

    def _try_to_empty(self, queue: str) -> bool:
        try:
            empty = self._read_whole if queue in self._streams else self._empty
            empty(random.choice(self._nodes), queue)
        except Gone as gone:  # The checker will judge any other cause.
            return not isinstance(gone, QueueInUse)
        return True

    def _empty(self, node: Machine, queue: str) -> None:
        with Consumer(self.history, node) as consumer:
            consumer.drain(queue)
            self._probes.discard(queue)
            consumer.call(spec.Queue.Delete(queue=queue))

    def _read_whole(self, node: Machine, stream: str) -> None:
        with Reader(self.history, node) as reader:
            reader.seek(stream, 0)
            reader.catch_up()
            reader.call(spec.Queue.Delete(queue=stream))

    def _raise_crashes(self) -> bool:
        return any(worker.result() for worker in self._workers if worker.done())

    # On the workers' threads

    def _goes_on(self, node: Machine, until: float = float("inf")) -> bool:
        stopping = self._stopping.wait(random.uniform(0, LONGEST_PAUSE_S))
        return not stopping and node in self._nodes and time.monotonic() < until

    def _repeat(self, session: Callable[[Machine], None], node: Machine) -> None:
        while self._goes_on(node):
            with suppress(Gone):
                session(node)

    def _publish(self, node: Machine) -> None:
        until = time.monotonic() + random.uniform(*PUBLISHER_LIFE_S)
        with Publisher(self.history, node) as publisher:
            while self._goes_on(node, until):
                for queue in random.choices(self._queues, k=random.randrange(8)):
                    publisher.publish("", queue, (queue,), random_size())
                publisher.publish(self._fanout, "", self._queues, random_size())
                publisher.await_confirms()
                self._rounds[node, Publisher] += 1

    def _consume_shared(self, node: Machine) -> None:
        self._consume(node, random.choice(self._shared), exclusive=False)

    def _consume_ordered(self, node: Machine) -> None:
        self._consume(node, random.choice(self._ordered), exclusive=True)

    def _consume(self, node: Machine, queue: str, exclusive: bool) -> None:
        until = time.monotonic() + random.uniform(*CONSUMER_LIFE_S)
        with Consumer(self.history, node) as consumer:
            consumer.subscribe(queue, exclusive)
            while self._goes_on(node, until):
                for tag in list(consumer.held):
                    fate = random.random()  # Some are kept, so that a fault finds them held.
                    if fate < 0.8:
                        consumer.ack(tag)
                    elif fate < 0.85 and not exclusive:
                        consumer.requeue(tag)
                consumer.sync()
                self._rounds[node, Consumer] += 1

    def _read(self, node: Machine) -> None:
        until = time.monotonic() + random.uniform(*CONSUMER_LIFE_S)
        stream = random.choice(self._streams)
        with Reader(self.history, node) as reader:
            reader.seek(stream, max(0, reader.length(stream) - random.randrange(LONGEST_REPLAY)))
            while self._goes_on(node, until):
                reader.catch_up()
                self._rounds[node, Reader] += 1

    def _probe(self, node: Machine) -> None:
        if self._stopping.wait(random.uniform(0, 1)):
            return
        queue = unique("probe")
        other = random.choice([each for each in self._nodes if each is not node] or [node])
        with Client(self.history, node) as declarer, Publisher(self.history, other) as publisher:
            declarer.call(spec.Queue.Declare(queue=queue, durable=True))
            self._probes.add(queue)
            declarer.call(spec.Queue.Bind(0, queue, "amq.direct", queue))
            publisher.publish("amq.direct", queue, (queue,), random_size())
            publisher.await_confirms()
        self._empty(node, queue)
