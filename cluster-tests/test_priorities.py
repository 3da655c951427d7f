"""Which message goes first."""
from harness.clients import Inbox, get, get_all, queue_with, send
from harness.crowd import publish_crowd, take_crowd
from harness.stage import under_every_upset


def send_each(channel, queue, priorities):
    for priority in priorities:
        send(channel, queue, str(priority).encode(), priority=priority)


def test_none_counts_as_zero_and_too_high_as_the_highest(channel, remote):
    queue = queue_with(channel, max_priority=5)
    send_each(remote, queue, [None, 0, 3, 5, 9, 1])
    assert get_all(remote, queue) == b"5 9 3 1 None 0".split()


def test_a_plain_queue_ignores_priorities(remote, queue):
    send_each(remote, queue, [1, 9, 5])
    assert get_all(remote, queue) == [b"1", b"9", b"5"]


def test_a_requeued_message_keeps_its_priority(channel, remote):
    queue = queue_with(channel, max_priority=9)
    send_each(channel, queue, [5, 1])
    held = get(remote, queue)
    send_each(channel, queue, [9, 4])
    remote.basic_nack(held.method.delivery_tag)
    assert get_all(remote, queue) == [b"9", b"5", b"4", b"1"]


def test_an_urgent_message_overtakes_a_busy_consumers_backlog(channel, remote):
    queue = queue_with(channel, max_priority=9)
    remote.basic_qos(prefetch_count=1)
    inbox = Inbox(remote, queue)
    send_each(channel, queue, [2, 1, 9])
    inbox.wait_for(1)
    remote.basic_ack(1)
    assert inbox.wait_for(2) == [b"2", b"9"]


@under_every_upset
def test_a_new_leader_keeps_all_priorities_in_strict_order(stage, upset):
    def priority(number):
        return number * 37 % 256
    queue = queue_with(stage.declaring, max_priority=255)
    publish_crowd(stage.cluster[1], "", queue, 2000, properties=lambda n: {"priority": priority(n)})
    upset(stage)
    assert take_crowd(stage.cluster[2], queue, 2000) == sorted(
        range(2000), key=lambda number: -priority(number))
