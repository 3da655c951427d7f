"""Data that an earlier release stored opens whole. That release is built from the history."""
import subprocess

import pytest

from harness import cluster as harness
from harness.backlog import Backlog
from harness.clients import (bound_queue, dead_letter_pair, declare_exchange, get, get_all,
                             get_when_ready, publish)
from harness.cluster import ROOT, Cluster

RELEASES = {"0.1.0": "ad1728c"}


@pytest.fixture(scope="module", params=RELEASES)
def earlier_tercetd(request):
    commit, folder = RELEASES[request.param], ROOT / "build/releases" / request.param
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy lacks the commit {commit}")
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=folder, check=True)
    # It was written for compilers that cleared whole unions unasked.
    subprocess.run(["env", "-u", "MAKEFLAGS", "make", "-sj2", "BUILD=build",
                    "OPTIMIZE=-O0 -g0 -fzero-init-padding-bits=unions"], cwd=folder, check=True)
    return folder / "build/tercetd"


# One test, so that no two workers build in the same folder.
def test_earlier_data_opens_whole(earlier_tercetd, tmp_path, connect, monkeypatch):
    for size, stop in [(1, Cluster.terminate), (3, Cluster.kill), (5, Cluster.kill)]:
        cluster = Cluster(tmp_path / str(size), size, checkpoint_size="256KiB")
        try:
            with monkeypatch.context() as patch:
                patch.setattr(harness, "TERCETD", earlier_tercetd)
                cluster.start()
            check_upgrade(cluster, stop, connect)
        finally:
            cluster.close()


def check_upgrade(cluster, stop, connect):
    def declare_and_fill():
        channel = connect(cluster[-1])
        topic = declare_exchange(channel, "topic")
        routed = bound_queue(channel, topic, "a.#")
        queue, dead = dead_letter_pair(channel, max_priority=3)
        publish(channel, queue, 3)
        get(channel, queue)
        return topic, routed, queue, dead

    in_database = declare_and_fill()
    backlog = Backlog(cluster[0], message_size=1024)
    backlog.fill(cluster[0], 3000)
    backlog.drain(cluster[-1], 1000)
    in_log = declare_and_fill()
    assert (cluster[0].data_dir / "FORMAT").read_text() == "tercet 1\n"
    stop(cluster)

    cluster.start().wait_settled()

    channel = connect(cluster[0])
    for topic, routed, queue, dead in (in_database, in_log):
        channel.basic_publish(topic, "a.b", b"routed")
        assert get_all(channel, routed) == [b"routed"]
        held = get(channel, queue)
        assert (held.body, held.method.redelivered) == (b"1", True)
        channel.basic_reject(held.method.delivery_tag, requeue=False)
        assert get_when_ready(channel, dead).body == b"1"
        assert get_all(channel, queue) == [b"2", b"3"]
    if len(cluster.nodes) > 1:
        cluster[0].kill()
        cluster[0].wipe()
        cluster[0].start()
        cluster.wait_settled()
    cluster.kill()
    backlog.drain_all(cluster.start()[0])
    assert not any("damaged" in node.log_path.read_text() for node in cluster)
