"""However nodes are started, they make one cluster or none."""
import itertools
import shutil

import pytest

from harness.clients import declare_queue, get_all, publish
from harness.cluster import wait_until


def cluster_names(nodes):
    return {node.api("GET", "/api/cluster")["name"] for node in nodes}


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_the_first_founders_wait_for_the_last(new_cluster, order):
    cluster = new_cluster()
    for index in order[:2]:
        cluster[index].launch()
    for index in order[:2]:
        cluster[index].wait_for_log("waiting for")
        assert cluster[index].request("GET", "/api/members").status == 503
    cluster[order[2]].start()
    cluster.wait_settled()
    assert len(cluster_names(cluster)) == 1


def test_fifteen_nodes_started_at_once_make_one_cluster(new_cluster, connect):
    cluster = new_cluster()
    for _ in range(12):
        cluster.add(seeds=cluster[0].settings["seeds"])
    assert {member["leaders"] for member in cluster.start().wait_settled()} == {2}
    assert len(cluster_names(cluster)) == 1
    queue = declare_queue(connect(cluster[14]))
    assert publish(connect(cluster[0]), queue, 3) == get_all(connect(cluster[7]), queue)


def test_seed_lists_that_only_overlap_found_nothing(new_cluster):
    cluster = new_cluster()
    addresses = [node.settings["peer_listen"] for node in cluster]
    for node, pair in zip(cluster, itertools.pairwise(addresses + addresses[:1])):
        node.settings["seeds"] = ",".join(pair)
        node.launch()
    for node in cluster:
        node.wait_for_log("to have met the same seeds")
    assert not any("founded" in node.log() for node in cluster)


def test_seeds_may_be_names_and_some_may_lead_nowhere(new_cluster):
    cluster = new_cluster()
    for node in cluster:
        node.settings["seeds"] = node.settings["seeds"].replace("127.0.0.1", "localhost")
    cluster.start()
    cluster.add(seeds=f"localhost:1,{cluster[0].settings['seeds']}").start()
    cluster.wait_settled()


def test_two_clusters_with_data_never_merge(new_cluster, connect):
    cluster = new_cluster(2, seeds="").start()
    queues = [declare_queue(connect(node)) for node in cluster]
    for node, other in zip(cluster, reversed(cluster.nodes)):
        node.terminate()
        node.settings["seeds"] = other.settings["peer_listen"]
        node.start()
    wait_until("one of them objects",
               lambda: any("belongs to another cluster" in node.log() for node in cluster))
    assert len(cluster_names(cluster)) == 2
    assert [[queue["name"] for queue in node.api("GET", "/api/queues")] for node in cluster] == [
        [queue] for queue in queues]


def test_a_damaged_node_waits_for_its_own_cluster_and_not_its_seeds(new_cluster):
    cluster = new_cluster().start()
    node = cluster[0]
    name = cluster_names(cluster)
    cluster.kill()
    foreigner = cluster.add(seeds="")
    foreigner.start()
    cluster.retire(foreigner)
    shutil.rmtree(node.data_dir / "db")
    node.settings["seeds"] = foreigner.settings["peer_listen"]

    node.launch()
    node.wait_for_log("waiting for the members")

    for other in cluster.without(node):
        other.launch()
    cluster.wait_settled()
    assert cluster_names(cluster) == name
