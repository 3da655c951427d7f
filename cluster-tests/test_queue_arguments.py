"""Which arguments a queue accepts, and when two declarations are the same."""
import pytest

from harness.clients import declare_queue, queue_with, refused, unique


@pytest.mark.parametrize("name, value, fault", [
    ("x-message-ttl", -1, "{value_negative,-1}"),
    ("x-message-ttl", "10", '"expected integer, got longstr"'),
    ("x-message-ttl", 2**48 + 1, "{value_too_large,"),
    ("x-expires", 0, "{value_zero,0}"),
    ("x-max-length", -1, "{value_negative,-1}"),
    ("x-max-length-bytes", -1, "{value_negative,-1}"),
    ("x-overflow", "foo", "invalid_overflow"),
    ("x-max-priority", 256, "{max_value_exceeded,256}"),
    ("x-dead-letter-routing-key", "k", "routing_key_but_no_dlx_defined"),
    ("x-single-active-consumer", "yes", '"expected boolean'),
    ("x-consumer-timeout", 0, "{value_zero,0}"),
    ("x-delayed-retry-type", "foo", "invalid_delayed_retry_type"),
    ("x-delayed-retry-type", "all", "it needs x-delayed-retry-min"),
    ("x-cache-size", 0, "{value_zero,0}"),
])
def test_a_bad_value_is_refused(remote, name, value, fault):
    with refused(remote, 406, f"invalid arg '{name}' for queue 'bad' in vhost '/': {fault}"):
        remote.queue_declare("bad", arguments={name: value})


def test_a_dead_letter_exchange_must_be_a_string(remote):
    with refused(remote, 406, "invalid type 'signedint' for arg 'x-dead-letter-exchange'"):
        queue_with(remote, dead_letter_exchange=1)


@pytest.mark.parametrize("current, received, words", [
    (1000, 2000, "received '2000' but current is '1000'"),
    (1000, None, "received none but current is the value '1000' of type 'signedint'"),
    (None, 1000, "received the value '1000' of type 'signedint' but current is none"),
])
def test_a_redeclare_must_repeat_the_arguments(channel, remote, current, received, words):
    def ttl(value):
        return {"x-message-ttl": value} if value else {}
    queue = declare_queue(channel, **ttl(current))
    remote.queue_declare(queue, durable=True, arguments=ttl(current))
    with refused(remote, 406,
                 f"inequivalent arg 'x-message-ttl' for queue '{queue}' in vhost '/': {words}"):
        remote.queue_declare(queue, durable=True, arguments=ttl(received))


def test_all_queue_types_are_equivalent(channel, remote):
    queue = queue_with(channel, queue_type="quorum")
    for arguments in ({}, {"x-queue-type": "classic"}, {"x-queue-type": "quorum"}):
        assert remote.queue_declare(queue, durable=True, arguments=arguments).method.queue == queue


def test_only_an_unknown_x_argument_is_warned_of(cluster, channel):
    unknown, plain = unique("x-typo"), unique("note")
    declare_queue(channel, **{plain: 1, "x-queue-mode": "lazy", unknown: 1})
    cluster[0].wait_for_log(f"unknown argument '{unknown}'")
    assert plain not in cluster[0].log() and "x-queue-mode" not in cluster[0].log()
