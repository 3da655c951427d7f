"""Which consumer gets a message: exclusive consumers, priorities and a single active consumer."""
import pytest

from harness.clients import Inbox, declare_queue, publish, queue_with, refused, send
from harness.stage import under_leader_changes


@pytest.mark.parametrize("first, second", [(True, False), (False, True), (True, True)])
def test_an_exclusive_consumer_has_no_company(channel, remote, queue, first, second):
    inbox = Inbox(channel, queue, exclusive=first)
    with refused(remote, 403, f"queue '{queue}' in vhost '/' in exclusive use"):
        Inbox(remote, queue, exclusive=second)
    channel.basic_cancel(inbox.tag)
    heir = Inbox(remote.connection.channel(), queue, exclusive=second)
    assert publish(channel, queue, 1) == heir.wait_for(1)


def test_a_consumer_priority_must_be_a_number(remote, queue):
    with refused(remote, 406, f"invalid arg 'x-priority' for queue '{queue}'"):
        Inbox(remote, queue, arguments={"x-priority": "high"})


def test_a_lower_priority_gets_only_what_higher_ones_have_no_room_for(cluster, connect, queue):
    channels = [connect(node) for node in cluster]
    for channel in channels:
        channel.basic_qos(prefetch_count=2)
    low, usual, high = (Inbox(channel, queue, arguments=arguments) for channel, arguments in zip(
        channels, [{"x-priority": -5}, {}, {"x-priority": 5}]))
    publish(channels[0], queue, 5)
    assert [high.wait_for(2), usual.wait_for(2), low.wait_for(1)] == [
        [b"1", b"2"], [b"3", b"4"], [b"5"]]


def test_standby_consumers_take_over_in_order_of_arrival(cluster, connect, channel):
    queue = queue_with(channel, single_active_consumer=True)
    first, second, third = (Inbox(connect(node), queue) for node in cluster)
    assert publish(channel, queue, 3) == first.wait_for(3)
    first.channel.basic_ack(1)
    first.channel.close()
    assert second.wait_for(2) == [b"2", b"3"]
    second.channel.basic_cancel(second.tag)
    send(channel, queue, b"last")
    assert third.wait_for(1) == [b"last"]


def test_a_standby_takes_over_from_a_consumer_that_died_with_the_leader(new_cluster, connect):
    cluster = new_cluster(link_timeout="2s").start()
    doomed, survivor = connect(cluster[0]), connect(cluster[1])
    queue = queue_with(doomed, single_active_consumer=True)
    active, standby = Inbox(doomed, queue), Inbox(survivor, queue)
    assert publish(survivor, queue, 2) == active.wait_for(2)
    cluster[0].kill()
    send(survivor, queue, b"3")
    assert standby.wait_for(3) == [b"1", b"2", b"3"]


@under_leader_changes
def test_a_new_leader_chooses_the_same_consumers(stage, upset):
    single = queue_with(stage.declaring, single_active_consumer=True)
    ranked, private = declare_queue(stage.declaring), declare_queue(stage.declaring)
    active, standby = Inbox(stage.other, single), Inbox(stage.channel, single)
    Inbox(stage.channel, ranked)
    chosen = {single: active, ranked: Inbox(stage.other, ranked, arguments={"x-priority": 1}),
              private: Inbox(stage.other, private, exclusive=True)}
    upset(stage)
    for queue, inbox in chosen.items():
        assert publish(stage.channel, queue, 4) == inbox.wait_for(4)
    with refused(late := stage.channel.connection.channel(), 403, f"queue '{private}'"):
        Inbox(late, private)
    stage.other.close()
    assert standby.wait_for(4) == [b"1", b"2", b"3", b"4"]
