"""Times large imports, exports and policy changes, and how long each holds up messages.

A client publishes one confirmed message after another meanwhile. Its longest wait includes a sync
of the log, so compare it with that of the idle cluster.
"""
import argparse
import json
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

from harness.clients import channel_to
from harness.cluster import Cluster, Node

MAX_IMPORT_S = 2.0
MAX_HOLD_UP_MS = 20.0


def definitions(vhost: str, queues: int, bindings_each: int) -> bytes:
    names = [f"queue-{number}" for number in range(queues)]
    return json.dumps({
        "vhosts": [{"name": vhost}],
        "queues": [{"vhost": vhost, "name": name, "durable": True, "auto_delete": False,
                    "arguments": {"x-queue-type": "quorum"}} for name in names],
        "bindings": [{"vhost": vhost, "source": "amq.topic", "destination": name,
                      "destination_type": "queue", "routing_key": f"{name}.{key}.*",
                      "arguments": {}} for name in names for key in range(bindings_each)],
    }).encode()


def probe(node: Node, pipe: Connection) -> None:
    """Answers each question with the longest wait for a confirm since the last."""
    with channel_to(node) as channel:
        channel.queue_declare("probe", durable=True, arguments={"x-max-length": 1})
        while pipe.recv():
            longest = 0.0
            while not pipe.poll(0.001):
                began = time.monotonic()
                channel.basic_publish("", "probe", b"")
                longest = max(longest, time.monotonic() - began)
            pipe.recv()
            pipe.send(longest * 1000)


def run(node: Node, queues: int) -> list[str]:
    """Returns the bounds that were missed."""
    ours, theirs = multiprocessing.Pipe()
    prober = multiprocessing.Process(target=probe, args=(node, theirs), daemon=True)
    prober.start()
    missed = []

    def measure(what: str, work: Callable[[], object], max_s: float = float("inf")) -> None:
        ours.send(True)
        began = time.monotonic()
        work()
        took_s = time.monotonic() - began
        time.sleep(2.5)  # The checkpoint that follows belongs to it.
        ours.send(True)
        wait_ms = ours.recv()
        print(f"{what:<44}{took_s:7.2f} s   longest confirm {wait_ms:6.1f} ms", flush=True)
        if took_s > max_s or wait_ms > MAX_HOLD_UP_MS:
            missed.append(what)

    bound, many = definitions("bound", 1000, 100), definitions("many", queues, 1)
    policy = {"pattern": r"^queue-\d+$", "definition": {"max-length": 10}}
    measure("idle", lambda: time.sleep(2))
    measure("import 1,000 queues with 100 bindings each",
            lambda: node.api("POST", "/api/definitions", bound), MAX_IMPORT_S)
    measure(f"import {queues:,} queues with one each",
            lambda: node.api("POST", "/api/definitions", many))
    measure("import those again", lambda: node.api("POST", "/api/definitions", many))
    measure("set a policy on them", lambda: node.api("PUT", "/api/policies/many/all", policy))
    measure("export everything", lambda: node.api("GET", "/api/definitions"))
    measure("delete their vhost", lambda: node.api("DELETE", "/api/vhosts/many"))
    ours.send(False)
    prober.join()
    return missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=3)
    parser.add_argument("--queues", type=int, default=100_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        cluster = Cluster(Path(folder), options.nodes)
        try:
            missed = run(cluster.start()[0], options.queues)
        finally:
            cluster.close()
    sys.exit(f"out of bounds: {'; '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
