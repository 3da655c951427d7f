"""Takes three nodes to scale, one way at a time, and fails if a measure is out of bounds."""
import argparse
import random
import resource
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from datetime import datetime, timezone
from pathlib import Path

from pika import spec

from harness.backlog import NUMBER_SIZE, Backlog
from harness.cluster import ROOT, Cluster, Node
from harness.usage import GB, KB, MB, cpu_seconds, disk_bytes, resident_bytes, timed
from harness.wire import Wire, method_frame, publish_frames

NODES = 3
CHANNELS = range(2, 502)
SETTLE_S = 4  # For a checkpoint, and for idle buffers to be freed.
IDLE_S = 10
NOISE_S = 0.25  # Shorter timings say little.


def exchange(wire: Wire, numbers: range, request: Callable[[int, str], bytes], reply: type) -> None:
    """Makes a request about each numbered queue, on many channels at once."""
    for first in range(0, len(numbers), len(CHANNELS)):
        some = numbers[first:first + len(CHANNELS)]
        wire.send(b"".join(request(channel, f"queue-{n}") for channel, n in zip(CHANNELS, some)))
        for _ in some:
            wire.expect(reply)


class Soak:
    def __init__(self, cluster: Cluster, options: argparse.Namespace) -> None:
        self.cluster = cluster
        self.options = options
        self.misses = 0
        self.at_start = [resident_bytes(node) for node in cluster]

    def check(self, what: str, value: float, limit: float, unit: str) -> None:
        self.misses += value >= limit
        print(f"  {what}: {value:,.2f} {unit}, {'under' if value < limit else 'NOT UNDER'} {limit}",
              flush=True)

    def peak_mb(self) -> float:
        return max(node.peak_memory_bytes() for node in self.cluster) / MB

    def check_memory_each(self, what: str, count: int, limit_kb: int) -> None:
        time.sleep(SETTLE_S)
        grown = max(resident_bytes(n) - before for n, before in zip(self.cluster, self.at_start))
        self.check(what, grown / count / KB, limit_kb, "KB")

    def check_idle_cpu(self, node: Node) -> None:
        before = cpu_seconds(node)
        time.sleep(IDLE_S)
        self.check("idle CPU", 100 * (cpu_seconds(node) - before) / IDLE_S, 2, "% of a core")

    def check_linear(self, what: str, count: int, work: Callable[[range], None]) -> None:
        """A cost that grew with the count would set the first and last quarters 7 times apart."""
        quarters = [range(i * count // 4, (i + 1) * count // 4) for i in range(4)]
        seconds = [timed(lambda: work(quarter)) for quarter in quarters]
        self.check(f"{what} at {count / sum(seconds):,.0f} a second; slowest quarter to fastest",
                   max(seconds) / max(min(seconds), NOISE_S), 3, "times")

    def check_restart(self, how: str, nodes: Iterable[Node], queue: str) -> None:
        """Times stopped nodes from their launch until the first has handed out a message."""
        def restart() -> None:
            for node in starting:
                node.launch()
            starting[0].wait_ready()
            with Wire(starting[0]) as wire:
                wire.open().call(1, spec.Basic.Get(queue=queue))
                wire.close_channel()
        starting = list(nodes)
        self.check(f"serves again after {how}", timed(restart), 2, "s")
        for node in starting:
            node.wait_ready()

    def check_restarts(self, queue: str) -> None:
        node = self.cluster[0]
        node.kill()
        self.check_restart("kill -9", [node], queue)
        node.terminate()
        self.check_restart("SIGTERM", [node], queue)
        self.cluster.kill()
        self.check_restart("kill -9 of all", self.cluster, queue)

    def fill_and_drain(self, count: int, size: int) -> None:
        backlog = Backlog(self.cluster[0], size)
        seconds = timed(lambda: backlog.fill(self.cluster[1], count // 4))
        early_mb = self.peak_mb()
        seconds += timed(lambda: backlog.fill(self.cluster[1], count - count // 4))
        self.check(f"peak memory, filled with {count:,} of {size:,} bytes at "
                   f"{count / seconds:,.0f} a second", self.peak_mb(), self.options.limit_mb, "MB")
        self.check("growth since a quarter of that", self.peak_mb() - early_mb, 64, "MB")
        self.check_restarts(backlog.queue)
        seconds = timed(lambda: backlog.drain_all(self.cluster[2]))
        self.check(f"peak memory, drained at {count / seconds:,.0f} a second", self.peak_mb(),
                   self.options.limit_mb, "MB")

    def messages(self) -> None:
        self.fill_and_drain(self.options.messages, 2 * NUMBER_SIZE)

    def backlog(self) -> None:
        size = self.options.message_size
        self.fill_and_drain(int(self.options.gigabytes * GB) // size, size)

    def stream(self) -> None:
        size = self.options.message_size
        count = int(self.options.gigabytes * GB) // size
        stream = Backlog(self.cluster[0], size, "stream", {"x-queue-type": "stream"})
        stream.fill(self.cluster[1], count // 4)
        early_mb = self.peak_mb()
        time.sleep(1.1)  # A timestamp counts whole seconds.
        moment = datetime.now(timezone.utc)
        stream.fill(self.cluster[1], count - count // 4)
        self.check(f"peak memory, filled with {count:,} of {size:,} bytes", self.peak_mb(),
                   self.options.limit_mb, "MB")
        self.cluster[0].kill()
        self.cluster.retire(self.cluster[0])
        stream.replay(self.cluster[0], 0, 1)  # Waits for the new leader.
        offsets = [count - 1, *random.sample(range(count), min(count, 20))]
        self.check("slowest seek to an offset, after a failover", max(
            timed(lambda: stream.replay(self.cluster[1], offset, 1)) for offset in offsets),
            NOISE_S, "s")
        self.check("seek to a time", timed(
            lambda: stream.replay(self.cluster[1], count // 4, 1, moment)), NOISE_S, "s")
        seconds = timed(lambda: stream.replay(self.cluster[1], 0, count))
        self.check(f"peak memory, replayed at {count / seconds:,.0f} a second", self.peak_mb(),
                   self.options.limit_mb, "MB")
        self.check("growth since a quarter was in", self.peak_mb() - early_mb, 64, "MB")

    def unacked(self) -> None:
        """The messages pass in bursts too large for memory, so they go through the database."""
        size, total = self.options.message_size, int(self.options.gigabytes * GB)
        backlog = Backlog(self.cluster[0], size)
        backlog.fill(self.cluster[0], 1)
        with Wire(self.cluster[0]) as holder:
            holder.open().call(1, spec.Basic.Get(queue=backlog.queue))
            held = holder.read_body()
            backlog.drained += 1
            while backlog.filled * size < total:
                backlog.fill(self.cluster[1], max(1, min(total, 200 * MB) // size))
                backlog.drain_all(self.cluster[2])
            time.sleep(SETTLE_S)
            self.check(f"largest data directory after {backlog.filled * size / GB:.1f} GB",
                       max(map(disk_bytes, self.cluster)) / MB, 1000, "MB")
            holder.send_method(1, spec.Basic.Reject(1, requeue=True))
            holder.call(1, spec.Basic.Get(queue=backlog.queue))
            assert holder.read_body() == held, "the unacked message has changed"

    def queues(self) -> None:
        def on_all(what: str, request: Callable[[int, str], bytes], reply: type) -> None:
            with Wire(self.cluster[0]) as wire:
                wire.open()
                for channel in CHANNELS:
                    wire.call(channel, spec.Channel.Open())
                    wire.call(channel, spec.Confirm.Select())
                self.check_linear(what, count, lambda some: exchange(wire, some, request, reply))

        count = self.options.queues
        on_all("declared", lambda channel, name: method_frame(
            channel, spec.Queue.Declare(queue=name, durable=True)), spec.Queue.DeclareOk)
        self.check_memory_each(f"each of {count:,} empty queues", count, 4)
        on_all("published", lambda channel, name: publish_frames(channel, name, bytes(100)),
               spec.Basic.Ack)
        self.check_memory_each("each with a message", count, 4)
        self.check_idle_cpu(self.cluster[0])
        self.check_restarts("queue-0")
        on_all("emptied", lambda channel, name: method_frame(
            channel, spec.Basic.Get(queue=name, no_ack=True)), spec.Basic.GetOk)
        self.check_memory_each("each, emptied", count, 4)
        on_all("deleted", lambda channel, name: method_frame(
            channel, spec.Queue.Delete(queue=name)), spec.Queue.DeleteOk)

    def connections(self) -> None:
        """Each has a channel, an exclusive queue and a consumer, and carries a message."""
        def connect(numbers: range) -> None:
            for number in numbers:
                wire, queue = cleanup.enter_context(Wire(node)), f"queue-{number}"
                wire.open(heartbeat=60).call(1, spec.Queue.Declare(queue=queue, exclusive=True))
                wire.call(1, spec.Basic.Consume(queue=queue))
                wire.send(publish_frames(1, queue, bytes(self.options.message_size)))
                wire.send_method(1, spec.Basic.Ack(wire.expect(spec.Basic.Deliver).delivery_tag))
                wires.append(wire)

        def close(numbers: range) -> None:
            for number in numbers:
                wires[number].send_method(0, spec.Connection.Close(200, "", 0, 0))
            for number in numbers:
                wires[number].expect(spec.Connection.CloseOk)

        count, node = self.options.connections, self.cluster[0]
        wires: list[Wire] = []
        with ExitStack() as cleanup:
            self.check_linear("opened", count, connect)
            self.check_memory_each(f"each of {count:,} connections", count, 20)
            self.check_idle_cpu(node)
            self.check_linear("closed", count, close)


SCENARIOS = {run.__name__: run for run in (
    Soak.connections, Soak.queues, Soak.messages, Soak.backlog, Soak.stream, Soak.unacked)}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=SCENARIOS, default=list(SCENARIOS),
                        help="the scenarios to run")
    parser.add_argument("--connections", type=int, default=10_000, help="to one node")
    parser.add_argument("--queues", type=int, default=100_000, help="declared on one node")
    parser.add_argument("--messages", type=int, default=20_000_000, help="tiny ones, in one queue")
    parser.add_argument("--gigabytes", type=float, default=5, help="for each large scenario")
    parser.add_argument("--message-size", type=int, default=1024, help="in bytes")
    parser.add_argument("--limit-mb", type=int, default=256, help="resident, under a backlog")
    # Not the temporary folder, which may be held in memory.
    parser.add_argument("--dir", type=Path, default=ROOT / "build", help="for the nodes' data")
    options = parser.parse_args()
    if min(options.connections, options.queues, options.messages) < 4:
        parser.error("--connections, --queues and --messages must be at least 4")
    if not NUMBER_SIZE <= options.message_size <= options.gigabytes * GB:
        parser.error(f"--message-size must be from {NUMBER_SIZE} to the size of the backlog")
    if not options.dir.is_dir():
        parser.error(f"{options.dir} is not a folder")
    if shutil.disk_usage(options.dir).free < NODES * options.gigabytes * GB:
        parser.error(f"{options.dir} has no room for {NODES} copies of {options.gigabytes} GB")
    return options


def count_misses(scenario: str, folder: Path, options: argparse.Namespace) -> int:
    print(f"{scenario}:", flush=True)
    cluster = Cluster(folder / scenario, NODES)
    try:
        soak = Soak(cluster.start(), options)
        SCENARIOS[scenario](soak)
        return soak.misses
    finally:
        try:
            cluster.close()
        finally:
            for node in cluster.nodes + cluster.retired:
                shutil.rmtree(node.data_dir, ignore_errors=True)


def main() -> None:
    options = parse_options()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    folder = Path(tempfile.mkdtemp(prefix="soak-", dir=options.dir))
    print(f"the logs are in {folder}")
    if misses := sum(count_misses(scenario, folder, options) for scenario in options.only):
        sys.exit(f"FAILED: {misses} measures are out of bounds")
    print("passed")


if __name__ == "__main__":
    main()
