"""Times the HTTP API on a large cluster, and how long its requests hold up a node's other work.

A client of the same node sends, again and again, a method that needs no commit. The hold-up is the
most processor time that the node's loop used during one such wait, which leaves out what other
processes took. Fails if a measure is out of bounds."""
import argparse
import http.client
import json
import multiprocessing
import resource
import shutil
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from multiprocessing.connection import Connection
from pathlib import Path
from urllib.parse import urljoin

from pika import spec

from harness.cluster import HOST, ROOT, Cluster, Node, basic_login
from harness.usage import MB, resident_bytes, timed
from harness.wire import Wire

MAX_PAGE_MS, MAX_HOLD_UP_MS, MAX_STALLED_MB = 100, 20, 400
RUNS = 3
SETTLE_S = 5
STALLED_CLIENTS = 100
LOGIN = {"Authorization": basic_login("guest:guest")}


def loop_seconds(node: Node) -> float:
    return int(Path(f"/proc/{node.process.pid}/schedstat").read_text().split()[0]) / 1e9


def probe(node: Node, pipe: Connection) -> None:
    """Whenever it is asked, tells the longest hold-up and wait since it last was."""
    with Wire(node) as wire:
        wire.open()
        held = waited = 0.0
        while True:
            before = loop_seconds(node)
            wait = timed(lambda: wire.call(1, spec.Basic.Qos(prefetch_count=1)))
            held, waited = max(held, min(wait, loop_seconds(node) - before)), max(waited, wait)
            if pipe.poll(0.001):
                pipe.recv()
                pipe.send((1000 * held, 1000 * waited))
                held = waited = 0


class Bench:
    def __init__(self, node: Node, pipe: Connection) -> None:
        self.node = node
        self.pipe = pipe
        self.misses = 0

    def held_and_waited_ms(self) -> tuple[float, float]:
        self.pipe.send(None)
        held, waited = self.pipe.recv()
        return held, waited

    def ask(self, method: str, path: str, body: bytes | None) -> None:
        with closing(http.client.HTTPConnection(HOST, self.node.http_port)) as connection:
            connection.request(method, urljoin("/api/", path), body, LOGIN)
            response = connection.getresponse()
            assert response.status == 200, response.read()
            while response.read(MB):
                pass

    def measure(self, what: str, work: Callable[[], object], max_ms: float = float("inf")) -> None:
        self.held_and_waited_ms()
        took = sorted(1000 * timed(work) for _ in range(RUNS))[RUNS // 2]
        held, waited = self.held_and_waited_ms()
        missed = took >= max_ms or held >= MAX_HOLD_UP_MS
        self.misses += missed
        print(f"{took:9.1f} {held:8.1f} {waited:8.1f}  {what}{'  MISSED' * missed}", flush=True)

    def get(self, path: str, max_ms: float = float("inf")) -> None:
        self.measure(path, lambda: self.ask("GET", path, None), max_ms)

    def post(self, path: str, body: object) -> None:
        text = json.dumps(body).encode()
        self.measure(path, lambda: self.ask("POST", path, text))

    def stall(self) -> None:
        """Clients that ask for the longest list, and read none of it."""
        before, sizes = resident_bytes(self.node), []

        def watch() -> None:
            for _ in range(20):
                time.sleep(0.1)
                sizes.append(resident_bytes(self.node))
        with ExitStack() as crowd:
            for _ in range(STALLED_CLIENTS):
                client = crowd.enter_context(socket.create_connection((HOST, self.node.http_port)))
                client.sendall(f"GET /api/queues HTTP/1.1\r\nAuthorization: "
                               f"{LOGIN['Authorization']}\r\n\r\n".encode())
            self.measure(f"({STALLED_CLIENTS} clients do not read their list)", watch)
            grown_mb = (max(sizes) - before) / MB
            self.misses += grown_mb >= MAX_STALLED_MB
            print(f"They take {grown_mb:.0f} MB, of {MAX_STALLED_MB} allowed. Meanwhile:")
            self.get("queues?page=1", MAX_PAGE_MS)


def fill(cluster: Cluster, queues: int) -> None:
    """Out of order, and through all nodes, so that there is something to sort and to gather."""
    for index, node in enumerate(cluster):
        names = [f"queue-{number * 7919 % queues}" for number in range(index, queues, 3)]
        node.api("POST", "/api/definitions/%2F", {
            "queues": [{"name": name, "durable": True} for name in names],
            "bindings": [{"source": "amq.direct", "destination": name, "routing_key": name,
                          "destination_type": "queue"} for name in names]})
    time.sleep(SETTLE_S)


def run(bench: Bench, queues: int) -> None:
    print(f"In ms, of {RUNS} runs: the median time taken, the longest hold-up, the longest wait")
    bench.measure("(nothing, for a second)", lambda: time.sleep(1))
    for query in ["page=1", f"page={queues // 200}", "page=1&page_size=500", "page=1&name=777",
                  "page=1&name=7%2B%24&use_regex=true", "page=1&sort=name&sort_reverse=true",
                  "page=1&sort=messages&sort_reverse=true",
                  "page=1&sort=message_stats.publish_details.rate"]:
        bench.get(f"queues?{query}", MAX_PAGE_MS)
    for path in ["queues/%2F/queue-1", "queues", "overview", "exchanges", "bindings?page=1",
                 "bindings", "exchanges/%2F/amq.direct/bindings/source?page=1",
                 "connections?page=1", "connections", "channels", "/metrics",
                 "/metrics/per-object"]:
        bench.get(path)
    bench.post("exchanges/%2F/amq.direct/publish",
               {"routing_key": "queue-1", "payload": "x" * MB, "payload_encoding": "string"})
    bench.post("queues/%2F/queue-1/get",
               {"count": RUNS, "ackmode": "ack_requeue_true", "encoding": "base64"})
    bench.stall()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queues", type=int, default=100_000)
    parser.add_argument("--connections", type=int, default=3000)
    options = parser.parse_args()
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))
    with ExitStack() as cleanup:
        folder = Path(tempfile.mkdtemp(dir=ROOT / "build"))
        cleanup.callback(shutil.rmtree, folder)
        cluster = Cluster(folder, 3)
        cleanup.callback(cluster.close)
        cluster.start()
        ours, theirs = multiprocessing.Pipe()
        prober = multiprocessing.Process(target=probe, args=(cluster[0], theirs))
        fill(cluster, options.queues)
        prober.start()
        cleanup.callback(prober.kill)
        for number in range(options.connections):
            cleanup.enter_context(Wire(cluster[number % 3])).open()
        bench = Bench(cluster[0], ours)
        run(bench, options.queues)
    return int(bench.misses > 0)


if __name__ == "__main__":
    sys.exit(main())
