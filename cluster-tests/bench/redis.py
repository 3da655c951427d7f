"""A Redis list as a queue: one server that syncs its log before it answers a write.

It promises less than the brokers do. Nothing is replicated, and there are no acks: a message is
gone once it is popped, even if its consumer then dies. A list is all in memory.
"""
import csv
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.broker import Broker, Failure, Job, Timing, background
from harness.cluster import HOST, free_ports, wait_until

SERVER = "redis-server"
LIST = "mylist"  # The one that redis-benchmark uses.
MOST_MESSAGES, MOST_BYTES, MOST_TRIPS = 200_000, 100e6, 2000  # In about a second.


def run(program: str, port: int, *arguments: object) -> str:
    return subprocess.run([program, "-h", HOST, "-p", str(port), *map(str, arguments)],
                          capture_output=True, text=True).stdout


@contextmanager
def running(folder: Path) -> Iterator[Broker]:
    port = free_ports(1)[0]
    with background([SERVER, "--bind", HOST, "--port", port, "--dir", folder, "--save", "",
                     "--appendonly", "yes", "--appendfsync", "always"], folder / "log") as pid:
        wait_until("Redis has started", lambda: "PONG" in run("redis-cli", port, "ping"))
        version = run("redis-cli", port, "info", "server").split("redis_version:")[1].split()[0]
        yield Broker(folder, [pid], [port], version=version)


def through_a_list(size: int, window: int) -> Job:
    """Pushes, and then pops, with a command for each message and `window` of them pipelined."""
    def job(broker: Broker, seconds: float) -> Timing:
        port, began, taken = broker.ports[0], time.time(), 0.0
        wanted = min(MOST_MESSAGES, MOST_BYTES / size, MOST_TRIPS * window) * seconds
        count = max(int(wanted) // window, 1) * window
        for command, left in [("lpush", count), ("rpop", 0)]:
            report = run("redis-benchmark", port, "--csv", "-c", 1, "-t", command, "-n", count,
                         "-P", window, "-d", size)
            if int(length := run("redis-cli", port, "llen", LIST)) != left:
                raise Failure(f"the list has {length.strip()} items after {command}, not {left}")
            taken += count / float(next(csv.DictReader(report.splitlines()))["rps"])
        return Timing(count, began, max(taken, 0.001))  # It counts whole milliseconds.
    return job
