"""Measures how far heavy work on one queue delays the messages of others.

Three bystanders each pass 500 messages a second from a publisher to a consumer: one in each shard
of the busy queue's node, and one on another node. Fails if a 99th percentile is out of bounds."""
import argparse
import json
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness.cluster import HOST, ROOT, TERCETD, Cluster, Node, wait_until

MAX_P99_MS = 10.0
AFTERMATH_S = 2.5  # For the checkpoint that follows, and its compaction.


class Load:
    """A run of `tercetctl perf`, with its queue and its clients on one node."""

    def __init__(self, node: Node, options: str) -> None:
        def queues() -> dict[str, int]:
            return {queue["name"]: queue["shard"]
                    for queue in node.api("GET", "/api/queues?columns=name,shard")}
        earlier = queues()
        self.process = subprocess.Popen(
            [TERCETD.with_name("tercetctl"), "perf", "--json", f"--url=amqp://{HOST}:{node.port}",
             *options.split()], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        wait_until("its queue is there", lambda: queues().keys() - earlier.keys())
        (_, self.shard), = queues().items() - earlier.items()

    def wait(self) -> Any:
        output, errors = self.process.communicate()
        assert self.process.returncode == 0, errors
        return json.loads(output)

    def stop(self) -> Any:
        self.process.send_signal(signal.SIGINT)
        return self.wait()


class Bench:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.node = cluster[0]
        self.busy_shard, self.busy_queue = 0, ""
        self.missed: list[str] = []

    def flood(self, options: str) -> str:
        load = Load(self.node, options)
        report = load.wait()
        self.busy_shard, self.busy_queue = load.shard, f"{report['name']}.0"
        return f"{report['rate']:,.0f}/s"

    def purge(self) -> str:
        began = time.monotonic()
        self.node.api("DELETE", f"/api/queues/%2F/{self.busy_queue}/contents")
        took_ms = 1000 * (time.monotonic() - began)
        time.sleep(AFTERMATH_S)
        return f"{took_ms:.0f} ms"

    def replace_node(self) -> str:
        old, new = self.cluster[2], self.cluster.add()
        began = time.monotonic()
        old.terminate()
        self.node.api("DELETE", f"/api/members/{old.name}")
        self.cluster.retire(old)
        new.start()
        self.cluster.wait_settled()
        return f"{time.monotonic() - began:.1f} s"

    def bystander(self, node: Node, other_than: int = 0) -> Load:
        while True:
            load = Load(node, "--rate 500 --time 10min")
            if load.shard != other_than:
                return load
            load.process.kill()
            load.process.wait()

    def measure(self, what: str, trouble: Callable[[], str]) -> None:
        near = [self.bystander(self.node)]
        near.append(self.bystander(self.node, other_than=near[0].shard))
        far = self.bystander(self.cluster[1])
        outcome = trouble()
        near.sort(key=lambda load: load.shard != self.busy_shard)
        delays = [load.stop()["delivery_ms"] for load in (*near, far)]
        missed = any(delay["p99"] >= MAX_P99_MS for delay in delays)
        print(f"{what:<40}{outcome:>12}", *(f"{d['p99']:8.1f}{d['max']:6.1f}" for d in delays),
              "MISSED" * missed, flush=True)
        self.missed += [what] * missed

    def measure_flood(self, what: str, options: str) -> None:
        self.measure(what, lambda: self.flood(options))


def floods(bench: Bench, _: int) -> None:
    for size in "100", "1KiB", "64KiB":
        bench.measure_flood(f"flood, size {size}", f"--time 3s --size {size}")
    for size in "100", "1KiB":
        bench.measure_flood(f"flood, size {size}, no confirms",
                            f"--time 3s --size {size} --no-confirms")


def backlogs(bench: Bench, megabytes: int) -> None:
    messages = f"--size 1KiB --count {1000 * megabytes}"
    bench.measure_flood(f"{megabytes} MB filled and drained", f"{messages} --backlog")
    bench.measure_flood(f"{megabytes} MB filled: checkpoints", f"{messages} --consumers 0 --keep")
    bench.measure("a snapshot of them to a new node", bench.replace_node)
    bench.measure("their purge, and the compaction", bench.purge)


def purge(bench: Bench, _: int) -> None:
    bench.measure_flood("10,000,000 filled", "--size 16 --count 10000000 --consumers 0 --keep")
    bench.measure("their purge", bench.purge)


def main() -> None:
    parts = {part.__name__: part for part in (floods, backlogs, purge)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=2000, help="in a backlog")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    print("The 99th percentile and the longest delay, in ms")
    print(" " * 52, *(f"{where:>14}" for where in ("same shard", "same node", "other node")))
    with tempfile.TemporaryDirectory(dir=ROOT / "build") as folder:
        cluster = Cluster(Path(folder), 3)
        try:
            bench = Bench(cluster.start())
            for name in options.only:
                parts[name](bench, options.megabytes)
        finally:
            cluster.close()
    sys.exit(f"out of bounds: {'; '.join(bench.missed)}" if bench.missed else 0)


if __name__ == "__main__":
    main()
