"""What the broker moves between queues arrives once, whichever nodes die on the way."""
import pytest
from pika import spec

from harness.clients import bound_queue, declare_exchange, queue_with
from harness.cluster import wait_until
from harness.crowd import count_at, publish_crowd, take_crowd
from harness.stage import Stage
from harness.wire import Wire

COUNT = 15_000  # More than a shard has on their way at once.
WAVES = 5
WAVE_MS = 600


def due_ms(number):
    return WAVE_MS * (1 + number % WAVES)


def by_expiry(stage, exchange):
    source = queue_with(stage.declaring, dead_letter_exchange=exchange)
    publish_crowd(stage.cluster[1], "", source, COUNT,
                  properties=lambda number: {"expiration": str(due_ms(number))})


def by_delay(stage, exchange):
    source = declare_exchange(
        stage.declaring, "x-delayed-message", arguments={"x-delayed-type": "fanout"})
    stage.declaring.exchange_bind(exchange, source)
    publish_crowd(stage.cluster[1], source, "", COUNT,
                  properties=lambda number: {"headers": {"x-delay": due_ms(number)}})


def targets_on_every_node(stage):
    exchange = declare_exchange(stage.declaring, "fanout")
    return exchange, [
        bound_queue(channel, exchange) for channel in (stage.declaring, stage.channel, stage.other)]


def wait_for_more(node, queue):
    goal = min(count_at(node, queue) + 1, COUNT)
    wait_until("more arrive", lambda: count_at(node, queue) >= goal)


def kill_each_node(stage):
    for node in stage.cluster:
        node.kill()
        node.start()


def kill_all_twice(stage):
    for _ in range(2):
        stage.cluster.kill()
        stage.cluster.start()


@pytest.mark.parametrize("upset", [kill_each_node, kill_all_twice, Stage.snapshot])
@pytest.mark.parametrize("move", [by_expiry, by_delay])
def test_messages_that_fall_due_during_kills(stage, move, upset):
    exchange, targets = targets_on_every_node(stage)
    move(stage, exchange)
    wait_for_more(stage.cluster[1], targets[0])
    upset(stage)
    for node, target in zip(stage.cluster, targets):
        assert sorted(take_crowd(node, target, COUNT)) == list(range(COUNT))


@pytest.mark.parametrize("upset", [Stage.failover, kill_all_twice])
@pytest.mark.parametrize("deleted", [False, True], ids=["kept", "deleted"])
def test_a_mass_rejection_arrives_in_order(stage, deleted, upset):
    exchange, targets = targets_on_every_node(stage)
    source = queue_with(stage.declaring, dead_letter_exchange=exchange)
    publish_crowd(stage.cluster[1], "", source, COUNT, size=1024)
    with Wire(stage.cluster[2]) as wire:
        wire.open().call(1, spec.Basic.Consume(queue=source))
        for _ in range(COUNT):
            wire.expect(spec.Basic.Deliver)
        wire.send_method(1, spec.Basic.Nack(0, multiple=True, requeue=False))
        if deleted:
            wire.call(1, spec.Queue.Delete(queue=source))
        wire.close_channel()
    upset(stage)
    for target in targets:
        assert take_crowd(stage.cluster[1], target, COUNT) == list(range(COUNT))
    assert deleted or count_at(stage.cluster[1], source) == 0
