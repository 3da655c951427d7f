"""Growing, shrinking and repairing a cluster while the main job runs on it."""
from contextlib import suppress

import pytest

from harness.backlog import Backlog
from harness.clients import declare_queue, get_all, publish, queue_with
from harness.cluster import HOST, free_ports, wait_until
from harness.job import Job


def join(cluster, count=1, **settings):
    nodes = [cluster.add(**settings) for _ in range(count)]
    for node in nodes:
        node.launch()
    return nodes


def begin_removal(cluster, node, through):
    node.excuse_clients()
    through.api("DELETE", f"/api/members/{node.name}")
    cluster.retire(node)


def remove(cluster, node):
    begin_removal(cluster, node, through=cluster.without(node)[0])
    cluster.wait_settled()


def shards(node):
    return [shard for shard in node.api("GET", "/api/shards") if shard["kind"] == "queues"]


def refusal(node, method, path, body=None):
    """Waits out the answers that only say that it is too early to tell."""
    answers = []
    wait_until("it is refused", lambda: answers.append(
        node.request(method, path, body)) or answers[-1].status != 503)
    assert answers[-1].status == 409, answers[-1]
    return answers[-1].body["reason"]


def status_of(node, path):
    with suppress(ConnectionError):
        return node.request("GET", path).status


def wait_until_dead(witness, *nodes):
    wait_until("they are dead", lambda: all(
        witness.members()[node.name]["status"] == "dead" for node in nodes))


@pytest.mark.parametrize("with_kills", [False, True])
def test_one_node_grows_to_six_and_ends_as_three_others(new_cluster, with_kills):
    def settle(victim):
        if with_kills:
            victim.kill()
            victim.launch()
        cluster.wait_settled()
        for node in cluster:
            node.wait_ready()
        job.wait_for_progress()

    cluster = new_cluster(1, secret="s3cret", checkpoint_size="256KiB", log_retention="0").start()
    backlog = Backlog(cluster[0], message_size=1024)
    backlog.fill(cluster[0], 5000)
    with Job(cluster, home=cluster[0]) as job:
        job.add_clients(cluster, pairs=1)
        job.wait_for_progress()
        for count in (2, 3):
            newcomers = join(cluster, count)
            newcomers[0].wait_for_log("joined cluster")
            settle(newcomers[0] if count == 2 else cluster[0])
            job.add_clients(newcomers[:1], pairs=1)
        assert {(member["leaders"], member["replicas"])
                for member in cluster.wait_settled()} == {(2, 6)}
        for turn, node in enumerate(cluster.nodes[:3]):
            begin_removal(cluster, node, through=cluster[-1])
            settle(cluster[-1 - turn])
        assert [node.name for node in cluster] == ["n3", "n4", "n5"]
        job.finish()
    for node in cluster.retired:
        node.kill()
    cluster[0].kill()
    backlog.drain_all(cluster[1])


def test_each_node_is_drained_and_restarted_in_turn(new_cluster):
    cluster = new_cluster().start()
    with Job(cluster, home=cluster[0]) as job:
        job.add_clients(cluster, pairs=1)
        for node in cluster:
            job.wait_for_progress()
            node.excuse_clients()
            node.api("PUT", f"/api/members/{node.name}/drain")
            wait_until("it is safe to stop", lambda: node.members()[node.name]["safe_to_stop"])
            wait_until("another agrees", lambda: {"status": "draining", "leaders": 0}.items() <= (
                cluster.without(node)[0].members()[node.name].items()))
            node.kill()
            node.start()
            assert {member["leaders"] for member in cluster.wait_settled()} == {2}
            job.add_clients([node], pairs=1)
        job.wait_for_progress()
        job.finish()


def test_a_dead_node_is_removed_and_replaced(new_cluster):
    cluster = new_cluster().start()
    dead = cluster[0]
    with Job(cluster, home=dead) as job:
        job.add_clients(cluster.without(dead), pairs=1)
        job.wait_for_progress()
        dead.kill()
        remove(cluster, dead)
        join(cluster)
        cluster.wait_settled()
        assert {len(shard["replicas"]) for shard in shards(cluster[0])} == {3}

        dead.launch()
        dead.wait_for_log("was removed")
        wait_until("it says so", lambda: status_of(dead, "/api/members") == 410)
        job.wait_for_progress()
        job.finish()


@pytest.mark.parametrize("size", [3, 5])
def test_wiped_nodes_come_back_by_themselves(new_cluster, size):
    cluster = new_cluster(size, checkpoint_size="256KiB", log_retention="0").start()
    backlog = Backlog(cluster[0], message_size=1024)
    backlog.fill(cluster[0], 3000)
    for node in cluster.nodes[:3]:
        node.kill()
        node.wipe()
        node.start()
        cluster.wait_settled()
    backlog.drain_all(cluster[0])


def test_a_wiped_node_with_no_seeds_is_called_back(new_cluster, connect):
    cluster = new_cluster(1, secret="s3cret").start()
    first = cluster[0]
    queue = declare_queue(connect(first))
    bodies = publish(connect(first), queue, 3)
    join(cluster, 2)
    cluster.wait_settled()
    first.kill()
    first.wipe()
    first.start()
    wait_until("it is a member again", lambda: len(first.members()) == 3)
    cluster.wait_settled()
    assert get_all(connect(first), queue) == bodies


def test_a_wiped_node_does_not_help_a_stale_one_to_a_majority(new_cluster, connect):
    cluster = new_cluster().start()
    full, wiped, stale = cluster
    queue = declare_queue(connect(full))
    stale.kill()
    bodies = publish(connect(full), queue, 3)
    wiped.kill()
    full.kill()
    wiped.wipe()
    wiped.launch()
    stale.launch()
    wait_until("the loss is plain", lambda: stale.api("GET", "/api/recovery")["needed"])
    assert "ready:" not in stale.log() + wiped.log()

    full.launch()
    cluster.wait_settled()
    assert get_all(connect(wiped), queue) == bodies


def move(node):
    node.port, peer_port = free_ports(2)
    node.settings |= {"amqp_listen": f"{HOST}:{node.port}", "seeds": "",
                      "http_listen": f"{HOST}:{node.http_port}",
                      "peer_listen": f"{HOST}:{peer_port}"}


def test_member_add_brings_together_nodes_that_have_all_moved(new_cluster, connect):
    cluster = new_cluster(2).start()
    queue = declare_queue(connect(cluster[0]))
    bodies = publish(connect(cluster[0]), queue, 3)
    cluster.kill()
    for node in cluster:
        move(node)
        node.launch()
    cluster[0].api("POST", "/api/members", {"address": cluster[1].settings["peer_listen"]})
    for node in cluster:
        node.wait_ready()
    assert get_all(connect(cluster[1]), queue) == bodies


def test_nodes_change_their_addresses_and_lose_their_seeds(new_cluster, connect):
    cluster = new_cluster().start()
    queue = declare_queue(connect(cluster[0]))
    bodies = publish(connect(cluster[0]), queue, 3)
    for node in cluster:
        node.terminate()
        move(node)
        node.start()
        cluster.wait_settled()
    assert [member["amqp"] for member in cluster[0].members().values()] == [
        node.settings["amqp_listen"] for node in cluster]
    assert get_all(connect(cluster[1]), queue) == bodies


def test_an_empty_lone_node_is_added_and_one_with_queues_is_not(new_cluster, connect):
    cluster = new_cluster().start()
    node = cluster.add(seeds="")
    node.start()
    channel = connect(node)
    queue = declare_queue(channel)
    address = {"address": node.settings["peer_listen"]}
    assert "queues or exchanges of its own" in refusal(cluster[0], "POST", "/api/members", address)

    channel.queue_delete(queue)
    for _ in range(2):
        assert cluster[0].api("POST", "/api/members", address)["name"] == node.name
    cluster.wait_settled()


def test_a_second_node_with_a_members_name_is_kept_out(new_cluster):
    cluster = new_cluster().start()
    [twin] = join(cluster, name="n0")
    twin.wait_for_log("same name")
    cluster.retire(twin)
    cluster.wait_settled()


def test_replicas_spread_over_zones_so_that_a_whole_one_can_go(new_cluster):
    cluster = new_cluster(6)
    zones = dict(zip((node.name for node in cluster), "aabbcc"))
    for node in cluster:
        node.settings["zone"] = zones[node.name]
    cluster.start().wait_settled()
    for shard in shards(cluster[0]):
        assert sorted(map(zones.get, shard["replicas"])) == list("abc")
    with Job(cluster, home=cluster[0]) as job:
        job.add_clients(cluster.nodes[2:4], pairs=1)
        job.wait_for_progress()
        for node in cluster.nodes[:2]:
            node.kill()
        job.wait_for_progress()
        job.finish()


def test_steps_that_would_cost_a_majority_are_refused(new_cluster):
    cluster = new_cluster().start()
    cluster[2].kill()
    wait_until_dead(cluster[0], cluster[2])
    for method, path in [("PUT", "/api/members/n1/drain"), ("DELETE", "/api/members/n1")]:
        assert "no majority, as n2 is down" in refusal(cluster[0], method, path)
    remove(cluster, cluster[2])
    assert "three members" in refusal(cluster[0], "PUT", "/api/members/n1/drain")
    remove(cluster, cluster[1])
    assert "last member" in refusal(cluster[0], "DELETE", "/api/members/n0")


def test_the_last_copy_of_a_queue_is_moved_or_else_protected(new_cluster, connect):
    cluster = new_cluster(4).start()
    node = cluster[3]
    queue = queue_with(connect(node), quorum_initial_group_size=1)
    bodies = publish(connect(cluster[0]), queue, 3)
    node.kill()
    wait_until_dead(cluster[0], node)
    assert "last copy" in refusal(cluster[0], "DELETE", "/api/members/n3")

    node.start()
    cluster.wait_settled()
    remove(cluster, node)
    assert get_all(connect(cluster[0]), queue) == bodies


def test_a_drained_node_resumes(new_cluster, connect):
    cluster = new_cluster(4).start()
    cluster[0].api("PUT", "/api/members/n3/drain")
    cluster[0].api("DELETE", "/api/members/n3/drain")
    cluster.wait_settled()
    queue = declare_queue(connect(cluster[3]))
    assert cluster[0].api("GET", f"/api/queues/%2F/{queue}")["node"] == "n3"


@pytest.mark.parametrize("size", [3, 5])
def test_one_survivor_goes_on_when_told_to(new_cluster, connect, size):
    cluster = new_cluster(size).start()
    cluster.wait_settled()
    survivor, *lost = cluster
    queues = [declare_queue(connect(node)) for node in cluster]
    bodies = [publish(connect(survivor), queue, 3) for queue in queues]
    held = [survivor.name in survivor.api("GET", f"/api/queues/%2F/{queue}")["members"]
            for queue in queues]
    for node in lost:
        node.kill()
        cluster.retire(node)
    wait_until("the loss is plain", lambda: survivor.api("GET", "/api/recovery")["needed"])
    assert survivor.request("POST", "/api/recovery", {}).status == 400

    cost = survivor.api("POST", "/api/recovery", {"accept_data_loss": True})

    assert cost["removes"] == [node.name for node in lost]
    assert set(cost["lose_all_names"]) == {q for q, kept in zip(queues, held) if not kept}
    cluster.wait_settled()
    for node in lost:
        node.launch()
    for node in lost:
        node.wait_for_log("was removed")
    join(cluster, 2)
    cluster.wait_settled()
    survivor.kill()
    channel = connect(cluster[1])
    for queue, before, kept in zip(queues, bodies, held):
        after = publish(channel, queue, 1)
        assert get_all(channel, queue) == (before if kept else []) + after
