"""The lesser methods: no-wait, cancel notices, AMQPLAIN and update-secret."""
import pytest
from pika import data, spec

from harness.clients import Inbox, assert_reply, declare_queue, exists, publish, unique
from harness.stage import under_leader_changes
from harness.wire import METHOD, frame, method_frame, publish_frames


def test_no_wait_methods_take_effect_in_order_and_in_silence(wire, remote):
    queue, outer, inner = unique("queue"), unique("outer"), unique("inner")

    def send_all(*methods):
        wire.send(b"".join(method_frame(1, method) for method in methods))

    wire.open()
    send_all(spec.Exchange.Declare(exchange=outer, type="fanout", nowait=True),
             spec.Exchange.Declare(exchange=inner, type="fanout", nowait=True),
             spec.Queue.Declare(queue=queue, nowait=True),
             spec.Exchange.Bind(destination=inner, source=outer, nowait=True),
             spec.Queue.Bind(queue=queue, exchange=inner, nowait=True))
    wire.send(publish_frames(1, queue, b"purged"))
    send_all(spec.Queue.Purge(queue=queue, nowait=True),
             spec.Basic.Consume(queue=queue, consumer_tag="t", nowait=True),
             spec.Confirm.Select(nowait=True))
    wire.call(1, spec.Basic.Qos())
    remote.basic_publish(outer, "", b"routed")
    wire.expect(spec.Basic.Deliver)
    assert wire.read_body() == b"routed"

    send_all(spec.Basic.Cancel("t", nowait=True),
             spec.Exchange.Unbind(destination=inner, source=outer, nowait=True),
             spec.Exchange.Delete(exchange=outer, if_unused=True, nowait=True),
             spec.Queue.Delete(queue=queue, if_unused=True, nowait=True))
    wire.call(1, spec.Basic.Qos())
    assert not exists(remote, queue) and not exists(remote, outer, "exchange")


def test_a_no_wait_method_still_reports_its_failure(wire):
    wire.open().send_method(1, spec.Queue.Declare(queue="missing", passive=True, nowait=True))
    assert_reply(wire.expect(spec.Channel.Close), 404, "no queue 'missing'")


def test_only_clients_that_ask_hear_that_their_queue_is_deleted(wire, channel, remote, queue):
    inbox = Inbox(remote, queue)
    wire.open().call(1, spec.Basic.Consume(queue=queue))
    channel.queue_delete(queue)
    inbox.wait_for_cancel()
    assert wire.call(1, spec.Queue.Declare(queue=queue)).consumer_count == 0


@under_leader_changes
def test_a_new_leader_cancels_the_consumers_of_a_deleted_queue(stage, upset):
    queue = declare_queue(stage.declaring)
    inbox = Inbox(stage.channel, queue)
    upset(stage)
    assert publish(stage.other, queue, 1) == inbox.wait_for(1)
    stage.other.queue_delete(queue)
    inbox.wait_for_cancel()


def log_in_by_table(wire, password):
    pieces = []
    data.encode_table(pieces, {"LOGIN": "guest", "PASSWORD": password})
    wire.log_in(b"".join(pieces[1:]), "AMQPLAIN")  # The table goes without its length.


def test_amqplain_lets_the_user_in(wire):
    log_in_by_table(wire, "guest")
    wire.expect(spec.Connection.Tune)


@pytest.mark.parametrize("password", ["wrong", "", 7])
def test_amqplain_checks_the_password(wire, password):
    log_in_by_table(wire, password)
    wire.expect_connection_close(403, "Login was refused")


def test_update_secret_is_answered(wire):
    update_secret, update_secret_ok = b"\0\x0a\0\x46", b"\0\x0a\0\x47"
    wire.open().send(frame(METHOD, 0, update_secret + b"\0\0\0\x05guest" + b"\x07renewal"))
    assert wire.read_frame() == (METHOD, 0, update_secret_ok)
    wire.call(1, spec.Basic.Qos())
