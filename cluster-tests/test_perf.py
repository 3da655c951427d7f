"""`tercetctl perf`: each kind of load, and that its check notices what it should."""
import json
import re
import signal
from contextlib import ExitStack, contextmanager

import pytest

from harness.certificates import Secured
from harness.clients import get_when_ready, ready_count
from harness.cluster import HOST, PATIENCE_S, free_ports, wait_until
from harness.ctl import BAD_LOGIN, FAILED, REFUSED, UNHEALTHY, UNREACHABLE, USAGE, Ctl

FAULTS = ("lost", "duplicated", "damaged", "reordered")
PERF = ("perf", "--timeout", "2min")


def urls(*nodes):
    return ",".join(f"amqp://{HOST}:{node.port}" for node in nodes)


def made_by_perf(node, kind="queues"):
    return [each["name"] for each in node.api("GET", f"/api/{kind}")
            if each["name"].startswith("perf-")]


@contextmanager
def endless(nodes, options):
    with Ctl([]).launch(*PERF, "--json", "--url", urls(*nodes), "--time", "1h",
                        *options.split()) as process:
        try:
            yield process
        finally:
            process.kill()


def await_progress(process, pattern):
    assert any(re.search(pattern, line.decode()) for line in process.stderr), "it has ended"


def interrupt(process, code):
    process.send_signal(signal.SIGINT)
    output, complaint = process.communicate(timeout=2 * PATIENCE_S)
    assert process.returncode == code, (output, complaint)
    return json.loads(output)


@pytest.mark.parametrize("options, copies", [
    ("--size 16 --window 1 --prefetch 1", 1),
    ("--size 300kB --queues 5 --producers 3 --consumers 7 --ack-every 4", 1),
    ("--routing fanout --queues 3 --properties --headers 5", 3),
    ("--routing topic --queues 11 --transient --no-confirms --no-ack", 1),
    ("--routing headers --queues 2 --priorities 5 --ttl 1h --backlog", 1),
    ("--routing DIRECT --queues 2 --get --transaction 7", 1),
    ("--dead-letter --queues 2 x-queue-type=null", 1),
    ("--stream --queues 2 --consumers 4 --backlog", 2),
    ("--amqp10 --queues 3 --consumers 2 --prefetch 5 --ack-every 3", 1),
    ("--amqp10 --size 300kB --no-confirms --no-ack", 1),
])
def test_every_message_comes_through_and_nothing_is_left(cluster, options, copies):
    report = Ctl(cluster).json(*PERF, "--count", "50", *options.split())

    assert report["checked"] and [report[fault] for fault in FAULTS] == [0, 0, 0, 0]
    assert (report["sent"], report["delivered"], report["left_over"]) == (50, 50 * copies, 0)
    assert report["confirmed"] == (0 if "--no-confirms" in options else 50)
    assert report["rate"] == pytest.approx(50 / report["seconds"], rel=0.01, abs=0.1)
    assert list(report["delivery_ms"].values()) == sorted(report["delivery_ms"].values())
    wait_until("all that it made is gone", lambda: not any(
        name.startswith(report["name"])
        for kind in ("queues", "exchanges") for name in made_by_perf(cluster[0], kind)))


def test_messages_carry_what_was_asked_for_and_can_be_kept(cluster, channel):
    report = Ctl(cluster).json(
        *PERF, *"--count 3 --consumers 0 --keep --size 1KiB --priorities 3 --ttl 1h --transient "
                "--properties --headers 2 x-max-length=9".split())
    queue = f"{report['name']}.0"

    assert not report["checked"]
    channel.queue_declare(queue, durable=True, arguments={
        "x-queue-type": "quorum", "x-max-priority": 2, "x-max-length": 9})
    for priority in (2, 1, 0):
        _, properties, body = channel.basic_get(queue, auto_ack=True)
        assert (properties.priority, properties.expiration, properties.delivery_mode, len(body),
                properties.app_id) == (priority, "3600000", 1, 1024, "tercetctl")
        assert {"header-0", "header-1"} <= set(properties.headers)
    channel.queue_delete(queue)


def test_a_rate_is_kept_to(cluster):
    report = Ctl(cluster).json(*PERF, *"--count 21 --rate 100 --producers 2 --delay 1ms".split())
    assert report["seconds"] >= 0.2 and report["delivered"] == 21


@pytest.mark.parametrize("what", ["connections", "queues"])
def test_churn_counts_its_rounds(cluster, what):
    report = Ctl(cluster).json(*PERF, "--churn", what, "--count", "7", "--producers", "2")
    assert report["confirmed"] == 7


def test_messages_that_never_come_do_not_hold_the_producers_back(cluster):
    report = Ctl(cluster).json(
        *PERF, *"--count 500 --window 50 --get --grace 200ms x-max-length=0".split(),
        code=UNHEALTHY)
    assert report["confirmed"] == report["lost"] + report["delivered"] == 500


def test_a_lost_message_fails_the_check(cluster):
    result = Ctl(cluster).run(*PERF, *"--count 50 --backlog --grace 200ms x-max-length=10".split())

    assert result.returncode == UNHEALTHY and b"Nothing confirmed" not in result.stdout
    assert int(re.search(rb"(\d+) lost", result.stderr)[1]) >= 40


def test_a_refused_message_is_not_a_lost_one(cluster):
    output = Ctl(cluster)(*PERF, *"--count 50 --window 1 --backlog x-max-length=10 "
                                  "x-overflow=reject-publish".split())
    assert "Refused by the broker" in output and "Nothing confirmed was lost" in output


def test_tampering_fails_the_check(new_cluster, connect):
    node = new_cluster(1).start()[0]
    channel = connect(node)
    with endless([node], "--backlog --rate 100") as process:
        wait_until("it has its queue", lambda: made_by_perf(node))
        queue, = made_by_perf(node)
        first, second = (get_when_ready(channel, queue) for _ in range(2))
        channel.basic_ack(second.method.delivery_tag, multiple=True)
        wait_until("a later message is there", lambda: ready_count(channel, queue))
        flipped = [bytes(byte ^ (at == where) for at, byte in enumerate(second.body))
                   for where in (7, 99)]
        for body in (first.body, first.body, *flipped, second.body[:-1], b"", second.body):
            channel.basic_publish("", queue, body)
        report = interrupt(process, UNHEALTHY)

    assert [report[fault] for fault in FAULTS] == [0, 1, 4, 2]
    assert made_by_perf(node) == []


def test_a_second_interruption_skips_the_check_and_still_tidies_up(new_cluster):
    node = new_cluster(1).start()[0]
    with endless([node], "--rate 100 --delay 1h") as process:
        await_progress(process, r"[1-9]\d* under way")
        process.terminate()
        report = interrupt(process, FAILED)

    assert (report["checked"], report["lost"]) == (False, 0)
    assert made_by_perf(node) == made_by_perf(node, "exchanges") == []


def test_a_run_that_cannot_have_all_its_queues_leaves_none(new_cluster):
    node = new_cluster(1).start()[0]
    ctl = Ctl([node])
    ctl("queue", "declare", "perf-mine")
    node.api("PUT", "/api/vhost-limits/%2F/max-queues", {"value": 20})

    assert "limit" in ctl.fails(REFUSED, *PERF, "--queues", "50", "--routing", "topic")
    assert (made_by_perf(node), made_by_perf(node, "exchanges")) == (["perf-mine"], [])


def test_it_goes_on_through_a_failover(new_cluster):
    cluster = new_cluster(3).start()
    with ExitStack() as stack:
        processes = [
            stack.enter_context(endless(cluster, f"--rate 300 --queues 3 --consumers 3 {options}"))
            for options in ("", "--amqp10", "--stream", "--transaction 5")]
        for process in processes:
            await_progress(process, "out [1-9]")
        cluster[0].kill()
        for process in processes:
            await_progress(process, r"out [1-9].* [1-9]\d* reconnect")
        cluster[0].start()  # Or what its consumers held would take seconds to come back.
        for process in processes:
            report = interrupt(process, 0)
            assert report["checked"] and report["sent"] == report["confirmed"] + report["refused"]
            assert report["delivered"] >= report["confirmed"]


def test_tls_is_verified_and_a_url_names_its_vhost(new_cluster):
    node = new_cluster(1)[0]
    tls = Secured(node)
    node.start()
    ctl = Ctl([node])
    ctl("vhost", "add", "a/b")
    ctl("--vhost", "a/b", "permission", "set", "guest", ".*", ".*", ".*")
    line = (*PERF, "--url", f"amqps://{HOST}:{tls.port}/a%2Fb", "--count", "20", "--size", "1MiB")

    assert "unknown authority" in ctl.fails(UNREACHABLE, *line)
    report = ctl.json(*line, "--ca-file", tls.ca_file, "--keep")
    assert report["delivered"] == 20
    assert [(each["vhost"], each["name"]) for each in ctl.json("queues")] == [
        ("a/b", f"{report['name']}.0")]
    assert "amqps://" in ctl.fails(USAGE, "perf", "--url", f"https://{HOST}:{tls.https_port}")


@pytest.mark.parametrize("options, code, words", [
    ("--size 15", USAGE, "--size takes a size in bytes from 16"),
    ("--queues 1e3", USAGE, "--queues takes a number from 1"),
    ("--time soon", USAGE, "--time takes a time"),
    ("--routing round", USAGE, "direct, fanout, topic or headers"),
    ("--amqp10 --get", USAGE, "--amqp10 does not go with --get"),
    ("--stream --queues 2 --consumers 3", USAGE, "a multiple"),
    ("x-list=[1]", USAGE, "'x-list' is not"),
    ("--consume-url 127.0.0.1", USAGE, "expected amqp://"),
    ("--url amqp://{closed}", UNREACHABLE, "Connection refused"),
    ("--url amqp://guest:hunter2@{open}", BAD_LOGIN, "ACCESS_REFUSED"),
    ("--url amqp://{closed},amqp://{open}/nowhere", REFUSED, "nowhere"),
    ("x-max-length=many", REFUSED, "x-max-length"),
])
def test_what_cannot_run_is_explained(cluster, options, code, words):
    line = options.format(open=f"{HOST}:{cluster[0].port}", closed=f"{HOST}:{free_ports(1)[0]}")
    complaint = Ctl(cluster).fails(code, *PERF, *line.split())
    assert words in complaint and "hunter2" not in complaint
