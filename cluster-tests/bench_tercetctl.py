"""Times tercetctl on three nodes: when they are empty, with many queues, and with a backlog."""
import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from harness.backlog import Backlog
from harness.cluster import Cluster, wait_until
from harness.ctl import Ctl


def measure(ctl: Ctl, line: str, runs: int = 1, megabytes: float = 0) -> None:
    seconds, peak_kib = [], 0
    for _ in range(runs):
        start = time.monotonic()
        with ctl.launch(*line.split(), stdout=subprocess.DEVNULL) as process:
            assert process.stderr
            status = Path(f"/proc/{process.pid}/status")
            while runs == 1 and process.poll() is None:
                peak_kib = int((status.read_text() + "VmHWM: 0").split("VmHWM:")[1].split()[0]
                               ) or peak_kib
                time.sleep(0.005)
            assert process.wait() == 0, process.stderr.read()
        seconds.append(time.monotonic() - start)
    median = statistics.median(seconds)
    print(f"  {line:<44}{median * 1000:>9.1f} ms", f"{peak_kib / 1024:>6.0f} MiB" * bool(peak_kib),
          f"{megabytes / median:>6.0f} MB/s" * bool(megabytes), flush=True)


def when_empty(ctl: Ctl) -> None:
    print("An empty cluster, the median of 20 runs")
    for line in ("--version", "status", "members", "queue declare q", "queues", "leader q", "users",
                 "overview", "connections", "policy set p ^q max-length=100", "publish q payload=x",
                 "get q", "get q --ack", "definitions export", "backup -"):
        measure(ctl, line, runs=20)
    ctl("policy", "clear", "p")


def with_backlog(ctl: Ctl, cluster: Cluster, count: int, size: int) -> None:
    print(f"{count} messages of {size} bytes")
    backlog = Backlog(cluster[1], size)
    backlog.fill(cluster[1], count)
    megabytes = count * size / 1e6
    measure(ctl, "get backlog", runs=5)
    measure(ctl, "backup backup", megabytes=megabytes)
    measure(ctl, "restore backup --dry-run", megabytes=megabytes)
    ctl("queue", "delete", "backlog")
    measure(ctl, "restore backup", megabytes=megabytes)
    os.remove("backup")
    backlog.drain(cluster[0], 1)
    measure(ctl, f"requeue backlog --to q --count {min(count // 4, 200000)}")
    print(f"  a node's peak: {max(node.peak_memory_bytes() for node in cluster) >> 20} MiB")
    ctl("queue", "delete", "backlog")
    ctl("queue", "purge", "q")


def with_queues(ctl: Ctl, count: int) -> None:
    print(f"{count} queues")
    Path("queues").write_text(json.dumps(
        {"queues": [{"vhost": "/", "name": f"queue-{i}", "durable": True} for i in range(count)]}))
    measure(ctl, "definitions import queues")
    wait_until("the cluster is calm", lambda: ctl.run("status").returncode == 0)
    for line in ("status", "queues", "bindings", "definitions export", "backup backup",
                 "restore backup"):
        measure(ctl, line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=2000, help="of the backlog")
    parser.add_argument("--sizes", type=int, nargs="*", default=[1024], help="of its messages")
    parser.add_argument("--queues", type=int, default=100000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        cluster = Cluster(Path(folder), 3)
        try:
            cluster.start().wait_settled()
            ctl = Ctl(cluster)
            when_empty(ctl)
            for size in options.sizes:
                with_backlog(ctl, cluster, options.megabytes * 10**6 // size, size)
            if options.queues:
                with_queues(ctl, options.queues)
        finally:
            cluster.close()


if __name__ == "__main__":
    main()
