"""Damage to a node's files is noticed, is never served, and is repaired from the other nodes."""
import random
import re
import shutil
from contextlib import suppress

import pytest

from faults.damage import flip_bit, remove, truncate
from harness.clients import PERSISTENT, declare_queue, get_all
from harness.cluster import wait_until
from harness.metrics import total

SCRUBBED = {"checkpoint_size": "64KiB", "scrub_interval": "200ms"}


def publish_noise(channel, queue, count):
    bodies = [random.randbytes(8000) for _ in range(count)]
    for body in bodies:
        channel.basic_publish("", queue, body, PERSISTENT)
    return bodies


def find(folder, body):
    """The file that holds a message, and where."""
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            if (offset := path.read_bytes().find(body[:64])) >= 0:
                return path, offset
    return None


def fill(cluster, channel):
    """Returns a queue and its messages, of which the first is in each node's pages."""
    queue, bodies = declare_queue(channel), []
    for _ in range(2):  # When the second checkpoint is being written, the first is complete.
        bodies += (batch := publish_noise(channel, queue, 12))
        for node in cluster:
            wait_until("a checkpoint is written", lambda: find(node.data_dir / "pages", batch[0]))
    return queue, bodies


# Each of these damages a node's data, and returns the name that its log must then give.

def in_page(damage):
    def apply(node, body):
        path, offset = find(node.data_dir / "pages", body)
        damage(path, offset)
        return path.name
    return pytest.param(apply, id=f"{damage.__name__} page")


def in_each(pattern, damage, offset=0):
    def apply(node, _):
        paths = list(node.data_dir.glob(pattern))
        assert paths, f"nothing matches {pattern}"
        for path in paths:
            damage(path, offset)
        return pattern.split("/")[0] if "/" in pattern else "FORMAT"
    return pytest.param(apply, id=f"{damage.__name__} {pattern}")


def without(folder):
    def apply(node, _):
        shutil.rmtree(node.data_dir / folder)
        return folder
    return pytest.param(apply, id=f"remove {folder}")


def wait_for_report(node, name):
    node.wait_for_log("damaged")
    assert any("damaged" in line and name in line for line in node.log().splitlines()), node.log()


def assert_repaired(cluster, node, connect, queue, bodies):
    wait_until("it is repaired",
               lambda: re.search("(?s)damaged.*(mended|joined cluster)", node.log()))
    cluster.wait_settled()
    cluster.without(node)[0].kill()
    channel = connect(node)  # Served from its own replica, and needed for the majority.
    bodies = bodies + publish_noise(channel, queue, 1)
    assert get_all(channel, queue) == bodies


@pytest.mark.parametrize("damage", [
    in_page(flip_bit), in_page(truncate), in_page(remove), in_each("db/*.sst", flip_bit, 20),
    in_each("db/MANIFEST-*", flip_bit, 20), in_each("db/CURRENT", remove),
    in_each("log/*.seg", flip_bit, 8), in_each("FORMAT", flip_bit), in_each("FORMAT", remove),
    without("log"), without("db"), without("pages"), in_each("[FM][OE]*", flip_bit)])
def test_a_node_that_starts_on_damage_rebuilds_itself(new_cluster, connect, damage):
    cluster = new_cluster(**SCRUBBED).start()
    node = cluster[0]
    queue, bodies = fill(cluster, connect(node))
    node.kill()
    name = damage(node, bodies[0])

    node.launch()

    wait_for_report(node, name)
    assert_repaired(cluster, node, connect, queue, bodies)


@pytest.mark.parametrize("damage", [in_page(flip_bit), in_page(truncate), in_page(remove)])
def test_a_running_node_finds_damage_that_no_client_reads(new_cluster, connect, damage):
    cluster = new_cluster(**SCRUBBED).start()
    node = cluster[0]
    queue, bodies = fill(cluster, connect(node))

    wait_for_report(node, damage(node, bodies[0]))

    assert_repaired(cluster, node, connect, queue, bodies)


def test_a_damaged_page_is_not_copied_to_a_peer(new_cluster, connect):
    cluster = new_cluster(checkpoint_size="64KiB", log_retention="0").start()
    leader, intact, stale = cluster
    stale.kill()
    queue, bodies = fill([leader, intact], connect(leader))
    flip_bit(*find(leader.data_dir / "pages", bodies[0]))
    stale.wipe()

    stale.start()

    cluster.wait_settled()
    assert get_all(connect(stale), queue) == bodies


def test_every_node_has_a_different_page_damaged(new_cluster, connect):
    cluster = new_cluster(**SCRUBBED).start()
    channel = connect(cluster[0])
    filled = [fill(cluster, channel) for _ in cluster]
    cluster.terminate()
    for node, (_, bodies) in zip(cluster, filled):
        flip_bit(*find(node.data_dir / "pages", bodies[0]))

    for node in cluster.start():
        node.wait_for_log("mended")

    for node, (queue, bodies) in zip(cluster, filled):
        assert get_all(connect(node), queue) == bodies
        assert "aside" not in node.log()
        wait_until("the metric has it", lambda: (
            total([node], "tercet_pages_mended_total") == node.log().count("mended messages")))


def test_a_page_that_is_damaged_on_every_node_is_reported_until_its_queue_is_purged(
        new_cluster, connect):
    def problems():
        return " ".join(each["problem"] for each in newcomer.api("GET", "/api/cluster")["problems"])

    cluster = new_cluster(checkpoint_size="64KiB", log_retention="0").start()
    *holders, newcomer = cluster
    channel = connect(holders[0])
    lost, bodies = fill(cluster, channel)
    cluster.terminate()
    for node in holders:
        flip_bit(*find(node.data_dir / "pages", bodies[0]))
    newcomer.wipe()

    for node in cluster:
        node.launch()

    wait_until("it is reported", lambda: f"'{lost}' in vhost '/' are damaged" in problems())
    assert total(holders, "tercet_pages_mended_total") == 0
    holders[0].wait_ready()
    channel = connect(holders[0])
    channel.queue_purge(lost)
    cluster.wait_settled()
    bodies = publish_noise(channel, lost, 1)
    holders[0].kill()
    assert get_all(connect(newcomer), lost) == bodies


def test_a_database_that_went_back_in_time_is_noticed(new_cluster, connect):
    cluster = new_cluster(**SCRUBBED).start()
    node = cluster[0]
    channel = connect(node)
    fill(cluster, channel)
    [manifest] = node.data_dir.glob("db/MANIFEST-*")
    earlier = manifest.stat().st_size
    queue, bodies = fill(cluster, channel)
    node.kill()
    truncate(manifest, earlier)

    node.launch()

    assert_repaired(cluster, node, connect, queue, bodies)


def test_a_running_node_finds_damage_in_its_log(new_cluster, connect):
    cluster = new_cluster(scrub_interval="200ms").start()
    node = cluster[0]
    channel = connect(node)
    queue = declare_queue(channel)
    bodies = publish_noise(channel, queue, 3)
    wait_until("it is written", lambda: find(node.data_dir / "log", bodies[0]))
    flip_bit(*find(node.data_dir / "log", bodies[0]))

    wait_for_report(node, "log")

    assert_repaired(cluster, node, connect, queue, bodies)


@pytest.mark.parametrize("damage", [truncate, remove])
def test_a_log_that_lost_its_end_does_not_outvote_the_only_full_one(new_cluster, connect, damage):
    cluster = new_cluster().start()
    full, forgetful, stale = cluster
    channel = connect(full)
    queue = declare_queue(channel)
    stale.kill()
    bodies = publish_noise(channel, queue, 3)
    forgetful.kill()
    full.kill()
    damage(*find(forgetful.data_dir / "log", bodies[0]))

    stale.launch()
    forgetful.launch()
    wait_for_report(forgetful, "log")
    full.launch()

    cluster.wait_settled()
    assert get_all(connect(forgetful), queue) == bodies


@pytest.mark.parametrize("damage", [in_page(flip_bit), in_each("log/*.seg", truncate)])
def test_a_lone_node_stops_and_leaves_its_data_alone(new_cluster, connect, damage):
    cluster = new_cluster(1, **SCRUBBED).start()
    node = cluster[0]
    _, bodies = fill(cluster, connect(node))
    node.terminate()
    name = damage(node, bodies[0])
    pages = {path: path.read_bytes() for path in node.data_dir.glob("pages/*")}

    node.launch()

    assert node.wait_exit() > 0
    assert any("damaged" in line and name in line for line in node.log().splitlines()), node.log()
    assert pages and pages == {path: path.read_bytes() for path in pages}
