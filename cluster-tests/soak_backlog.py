"""Fills a queue on three nodes and drains it, checking every byte and each node's peak memory."""
import argparse
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from harness.backlog import NUMBER_SIZE, Backlog
from harness.cluster import ROOT, Cluster

MB, GB = 10**6, 10**9
NODES = 3


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--gigabytes", type=float, default=5, help="of message bodies")
    parser.add_argument("--message-size", type=int, default=1024, help="in bytes")
    parser.add_argument("--limit-mb", type=int, default=256, help="resident, for each node")
    # Not the temporary folder, which may be held in memory.
    parser.add_argument("--dir", type=Path, default=ROOT / "build", help="for the nodes' data")
    options = parser.parse_args()
    if not NUMBER_SIZE <= options.message_size <= options.gigabytes * GB:
        parser.error(f"--message-size must be from {NUMBER_SIZE} to the size of the backlog")
    if not options.dir.is_dir():
        parser.error(f"{options.dir} is not a folder")
    if shutil.disk_usage(options.dir).free < NODES * options.gigabytes * GB:
        parser.error(f"{options.dir} has no room for {NODES} copies of {options.gigabytes} GB")
    return options


def soak(cluster: Cluster, count: int, size: int) -> None:
    def phase(name: str, work: Callable[[], None]) -> None:
        began = time.monotonic()
        work()
        seconds = time.monotonic() - began
        peaks = ", ".join(f"{node.name} {node.peak_memory_bytes() / MB:.0f} MB" for node in cluster)
        print(f"{name} in {seconds:.1f} s: {count / seconds:,.0f} messages/s, "
              f"{count * size / seconds / MB:.0f} MB/s; peak resident {peaks}", flush=True)

    print(f"{count:,} messages of {size:,} bytes", flush=True)
    backlog = Backlog(cluster[0], size)
    phase("filled", lambda: backlog.fill(cluster[1], count))
    phase("drained", lambda: backlog.drain_all(cluster[2]))


def main() -> None:
    options = parse_options()
    folder = Path(tempfile.mkdtemp(prefix="soak-", dir=options.dir))
    cluster = Cluster(folder, NODES)
    try:
        count = int(options.gigabytes * GB) // options.message_size
        soak(cluster.start(), count, options.message_size)
        peak_mb = max(node.peak_memory_bytes() for node in cluster) / MB
    finally:
        try:
            cluster.close()
        finally:
            for node in cluster:
                shutil.rmtree(node.data_dir, ignore_errors=True)
            print(f"the logs are in {folder}")
    if peak_mb >= options.limit_mb:
        sys.exit(f"FAILED: a node reached {peak_mb:.0f} MB, and the limit is {options.limit_mb} MB")
    print(f"passed: every node stayed under {options.limit_mb} MB")


if __name__ == "__main__":
    main()
