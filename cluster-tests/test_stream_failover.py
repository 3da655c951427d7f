"""Streams while nodes fail, return, join and are restored."""
from datetime import datetime, timedelta, timezone

from harness.clients import ready_count
from harness.cluster import wait_until
from harness.ctl import Ctl
from harness.streams import Reader, append, declare_stream

# So that nearly all of a stream is read from pages, and a node that was away needs a snapshot.
PAGED = {"checkpoint_size": "256KiB", "log_retention": "1MiB"}
SIZE = 8000


def test_readers_see_only_a_pause_and_every_replica_can_replay(new_cluster, connect):
    cluster = new_cluster(**PAGED).start()
    stream = declare_stream(connect(cluster[0]))
    publisher = connect(cluster[1])
    append(publisher, stream, range(1500), SIZE)
    readers = [Reader(connect(node), stream, 50, offset="first") for node in cluster.nodes[1:]]
    doomed = Reader(connect(cluster[0]), stream, 50, offset=10, consumer="billing")
    for reader in [*readers, doomed]:
        reader.read(100)
    ready_count(doomed.channel, stream)  # Follows its acks through the log.

    cluster[0].kill()
    append(publisher, stream, range(1500, 4000), SIZE)
    for reader in readers:
        assert reader.read(4000) == list(range(4000))
    cluster[0].start()
    cluster.wait_settled()
    cluster[1].kill()
    returned = Reader(connect(cluster[0]), stream, consumer="billing")
    assert returned.read(3890) == list(range(110, 4000))

    cluster[1].start()
    cluster.kill()
    cluster.start()
    assert Reader(connect(cluster[1]), stream, offset=3333).read(3) == [3333, 3334, 3335]


def test_a_reader_on_a_node_with_no_replica_is_fed_by_each_leader(new_cluster, connect):
    cluster = new_cluster(4, **PAGED).start()
    stream = declare_stream(connect(cluster[0]))
    members = cluster[0].api("GET", f"/api/queues/%2F/{stream}")["members"]
    channel = connect(next(node for node in cluster if node.name not in members))
    append(channel, stream, range(2000), SIZE)
    reader = Reader(channel, stream, 300, offset="first")
    reader.read(500)
    cluster[0].kill()
    reader.read(1200)
    cluster[0].start()
    append(channel, stream, range(2000, 2500), SIZE)
    assert reader.read(2500) == list(range(2500))


def test_a_backup_keeps_offsets_times_and_positions(new_cluster, connect, tmp_path):
    node = new_cluster(1).start()[0]
    channel = connect(node)
    stream = declare_stream(channel, max_length_bytes=500 * (SIZE + 50))
    expired = declare_stream(channel, max_age="1s")
    append(channel, expired, range(3))
    append(channel, stream, range(1000), SIZE)
    moment = datetime.now(timezone.utc).replace(microsecond=0) + timedelta(seconds=1)
    wait_until("a second later", lambda: datetime.now(timezone.utc) > moment + timedelta(seconds=1))
    append(channel, stream, range(1000, 1100), SIZE)
    wait_until("one stream is empty", lambda: ready_count(channel, expired) == 0)
    first = Reader(channel, stream, offset="first", consumer="billing").read(7)[0]
    ready_count(channel, stream)

    saved = Ctl([node]).json("backup", tmp_path / "backup")
    assert first > 512 and saved["messages"] == 1100 - first
    node.kill()
    node.wipe()
    node.start()
    Ctl([node])("restore", tmp_path / "backup")
    node.terminate()
    node.start()
    assert Reader(connect(node), stream, offset=0).read(1100 - first) == list(range(first, 1100))
    assert Reader(connect(node), stream, offset=moment).read(1) == [1000]
    assert Reader(connect(node), stream, consumer="billing").read(1) == [first + 7]
    reader = Reader(connect(node), expired)
    append(reader.channel, expired, range(3, 4))
    assert reader.read(1) == [3]


def test_many_readers_at_once_share_a_bounded_cache(new_cluster, connect):
    node = new_cluster(1).start()[0]
    channel = connect(node)
    stream = declare_stream(channel)
    append(channel, stream, range(3000), SIZE)
    node.terminate()
    node.start()
    channel = connect(node)
    for _ in range(4):
        Reader(channel, stream, offset=0, filter="nothing has this")
    starts = range(0, 2900, 60)  # Each in another page, and more of them than fit.
    readers = [Reader(channel, stream, 7, offset=start) for start in starts]
    for start, reader in zip(starts, readers):
        assert reader.read(10) == list(range(start, start + 10))
