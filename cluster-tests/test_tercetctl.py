"""tercetctl: its command line, its views of the cluster, and the steps that change the members."""
import os
import pty
import re
import select
import subprocess

import pytest

from harness.backlog import Backlog
from harness.clients import Inbox, declare_queue, get_all, publish, queue_with, unique
from harness.cluster import HOST, PATIENCE_S, ROOT, free_ports, wait_until
from harness.ctl import (BAD_LOGIN, FAILED, NOT_FOUND, REFUSED, TERCETCTL, TIMED_OUT, UNHEALTHY,
                         UNREACHABLE, USAGE, Ctl)


@pytest.fixture
def ctl(cluster):
    return Ctl(cluster)


def statuses(ctl):
    return {member["name"]: member["status"] for member in ctl.json("members")}


def complete(ctl, line):
    """What bash offers, through deploy/tercetctl.bash, with the cursor at the end of the line."""
    script = """source "$1"; COMP_LINE=$2 COMP_POINT=${#2}
                _tercetctl "$3" "${2##* }"; printf '%s\\n' "${COMPREPLY[@]}" """
    offers = subprocess.check_output(
        ["bash", "-c", script, "bash", ROOT / "deploy/tercetctl.bash", line, TERCETCTL],
        env=ctl.environment, text=True)
    return set(offers.splitlines()) - {""}


def test_the_views_of_a_healthy_cluster(ctl, cluster, channel, queue):
    publish(channel, queue, 5)
    channel.basic_qos(prefetch_count=2)
    Inbox(channel, queue).wait_for(2)
    amqp = {node.name: node.settings["amqp_listen"] for node in cluster}

    assert ctl("status").startswith("The cluster is healthy, and can lose 1 node.\n")
    assert ctl.json("status").items() >= {"health": "healthy", "can_lose": 1}.items()
    assert [(m["name"], m["status"], m["amqp"]) for m in ctl.json("members")] == [
        (name, "alive", address) for name, address in amqp.items()]
    assert {name: row["AMQP"] for name, row in ctl.table("members").items()} == amqp
    [row] = [line.split() for line in ctl("queues", "--vhost", "/").splitlines() if queue in line]
    assert row[:5] == [queue, "running", "3", "2", "1"]
    shard = ctl.table("shards")[row[5]]
    assert (shard["LEADER"], set(shard["REPLICAS"].split(","))) == ("n0", set(amqp))
    assert ctl("leader", queue) == "n0\n"
    assert ctl.json("leader", queue) == {
        "queue": queue, "vhost": "/", "node": "n0", "amqp": amqp["n0"]}


@pytest.mark.parametrize("line, code, words", [
    ("stauts", USAGE, "Did you mean 'status'?"),
    ("drain n1", USAGE, "Did you mean 'member drain'?"),
    ("member drain", USAGE, "needs NAME"),
    ("members n1", USAGE, "'n1' is too much"),
    ("members --jsno", USAGE, "Did you mean --json?"),
    ("members --no-wait", USAGE, "does not take --no-wait"),
    ("recover --accept", USAGE, "there is no option --accept"),
    ("status --timeout soon", USAGE, "such as 30s"),
    ("status --url ftp://127.0.0.1", USAGE, "URL number 1 is wrong"),
    ("member add nowhere", USAGE, "expected host:port"),
    ("leader missing", NOT_FOUND, "missing"),
    ("queues --vhost missing", NOT_FOUND, "missing"),
    ("member remove n9", NOT_FOUND, "no member is called 'n9'"),
    ("recover --accept-data-loss", REFUSED, "no majority is lost"),
])
def test_a_mistake_gets_its_exit_code_and_a_reason(ctl, line, code, words):
    assert words in ctl.fails(code, *line.split())


def test_the_help_explains_every_command_with_an_example(ctl):
    groups = complete(ctl, "tercetctl ") - {"help"}
    assert {"status", "member", "rebalance"} < groups
    for group in groups:
        for name in [[group, word] for word in complete(ctl, f"tercetctl help {group} ")] or [
                [group]]:
            assert f"Example:\n  tercetctl {' '.join(name)}" in ctl(*name, "--help")
    assert "Exit codes:" in ctl("--help")


def test_a_refused_login_does_not_show_the_password(cluster):
    url = f"http://guest:hunter2@{HOST}:{cluster[0].http_port}"
    for complaint in (Ctl([]).fails(BAD_LOGIN, "--url", url, "members"),
                      Ctl(cluster, TERCET_PASSWORD="hunter2").fails(BAD_LOGIN, "members"),
                      Ctl(cluster).fails(USAGE, url)):
        assert "guest" in complaint and "hunter2" not in complaint


def test_addresses_that_are_no_api_are_passed_over_or_explained(cluster):
    closed, amqp = f"{HOST}:{free_ports(1)[0]}", f"{HOST}:{cluster[0].port}"
    ctl = Ctl([], TERCET_URL=f"{closed},{amqp}")
    complaint = ctl.fails(UNREACHABLE, "members")
    assert f"{closed}: cannot connect" in complaint and f"{amqp}: " in complaint
    assert len(ctl.json("members", "--url", f"{closed},{amqp},{HOST}:{cluster[1].http_port}")) == 3


def test_output_that_cannot_be_written_is_a_failure(ctl):
    with open("/dev/full", "w") as full, ctl.launch("members", stdout=full) as process:
        assert b"cannot write the output" in process.stderr.read()
    assert process.returncode == FAILED


def test_odd_names_stay_text(ctl, channel):
    prefix = unique("odd")
    shown = {"\x1b[2J\b": r"\x1b[2J\x08", "\u202eevil": r"\xe2\x80\xaeevil", "%2F/../?#%s": None,
             "$(id) `id` 'x'": None, "пошта 日本": None}
    for ending in shown:
        channel.queue_declare(prefix + ending, durable=True)
    table, listed = ctl("queues"), {queue["name"] for queue in ctl.json("queues")}
    for ending, escaped in shown.items():
        assert f"\n{prefix}{escaped or ending} " in table
        assert prefix + ending in listed
        assert ctl("leader", prefix + ending) == "n0\n"
    assert "\x1b" not in table + ctl.fails(NOT_FOUND, "leader", "\x1b[2J")

    [offer] = complete(ctl, f"tercetctl leader {prefix}\\$")
    assert subprocess.check_output(["bash", "-c", f"printf %s {offer}"], text=True) == (
        prefix + "$(id) `id` 'x'")


def test_completion_offers_commands_options_and_names(ctl, queue):
    assert complete(ctl, "tercetctl memb") == {"member", "members"}
    assert complete(ctl, "tercetctl --json member re") == {"remove", "resume"}
    assert complete(ctl, "tercetctl rebalance --no") == {"--no-wait"}
    assert complete(ctl, "tercetctl member drain ") == {"n0", "n1", "n2"}
    assert complete(ctl, f"tercetctl leader {queue[:-1]}") == {queue}


def test_status_follows_a_cluster_down_to_one_survivor(new_cluster, connect):
    cluster = new_cluster().start()
    ctl = Ctl(cluster)
    queue = declare_queue(connect(cluster[2]))
    bodies = publish(connect(cluster[2]), queue, 3)
    cluster[0].kill()
    wait_until("n0 is dead", lambda: statuses(ctl)["n0"] == "dead")
    wait_until("the elections are over", lambda: b"degraded" in ctl.run("status").stdout)
    assert "cannot afford to lose a node" in (status := ctl("status", code=UNHEALTHY))
    assert "n0 is dead" in status and "tercetctl member remove n0" in status
    assert "no majority, as n0 is down" in ctl.fails(REFUSED, "member", "drain", "n1")
    assert "no majority, as n0 is down" in ctl.fails(REFUSED, "member", "remove", "n1")
    wait_until("a wait that times out says what for", lambda: "waiting for n0" in ctl.fails(
        TIMED_OUT, "status", "--wait", "--timeout", "200ms"))

    cluster[1].kill()
    wait_until("the loss is plain", lambda: ctl.run("recover").returncode == UNHEALTHY)
    assert "The cluster is unavailable" in (status := ctl("status", code=UNHEALTHY))
    assert "tercetctl recover" in status and "member remove" not in status
    assert ctl.json("recover", code=UNHEALTHY)["removes"] == ["n0", "n1"]
    assert "serves again" in ctl("recover", "--accept-data-loss")
    assert statuses(ctl) == {"n2": "alive"}
    assert get_all(connect(cluster[2]), queue) == bodies
    assert "last member" in ctl.fails(REFUSED, "member", "remove", "n2")


def test_each_step_can_be_run_again(new_cluster, connect):
    cluster = new_cluster().start()
    newcomer = cluster.add(seeds="")
    newcomer.start()
    ctl = Ctl(cluster)
    queue = queue_with(connect(cluster[0]), quorum_initial_group_size=1)
    bodies = publish(connect(cluster[0]), queue, 3)
    for step, said, wanted in [
            (f"member add {newcomer.settings['peer_listen']}", "n3 has joined", "alive"),
            ("member drain n3", "n3 is drained, and safe to stop", "draining"),
            ("member resume n3", "n3 serves clients again", "alive"),
            ("rebalance", "The cluster is balanced", "alive"),
            ("member remove n0", "n0 has been removed", "alive")]:
        for _ in range(2):
            assert ctl(*step.split()).startswith(said)
            assert statuses(ctl)["n3"] == wanted
    assert list(statuses(ctl)) == ["n1", "n2", "n3"]
    assert get_all(connect(newcomer), queue) == bodies
    wait_until("n0 says so itself",
               lambda: b"n0 was removed" in Ctl([cluster[0]]).run("members").stderr)


def test_a_wait_shows_progress_on_a_terminal_and_in_a_pipe(new_cluster):
    cluster = new_cluster().start()
    cluster[0].kill()
    ctl = Ctl(cluster, TERM="xterm")
    wait_until("n0 is dead", lambda: statuses(ctl)["n0"] == "dead")
    terminal, its_end = pty.openpty()
    with (ctl.launch("status", "--wait", stderr=its_end) as on_terminal,
          ctl.launch("status", "--wait") as in_pipe):
        try:
            shown = b""
            while b"waiting for n0" not in shown:
                assert select.select([terminal], [], [], PATIENCE_S)[0], shown
                shown += os.read(terminal, 1024)
            assert shown.startswith(b"\r\x1b[K[") and b"\n" not in shown
            assert re.match(rb"\[\d+:\d\d] .*waiting for n0.*\n", in_pipe.stderr.readline())
        finally:
            cluster[0].launch()
        assert [on_terminal.wait(PATIENCE_S), in_pipe.wait(PATIENCE_S)] == [0, 0]
    os.close(terminal)
    os.close(its_end)


def test_a_removal_outlives_the_node_that_took_it_and_the_one_that_inherits(new_cluster):
    cluster = new_cluster(4, checkpoint_size="256KiB", log_retention="0").start()
    cluster.wait_settled()
    backlog = Backlog(cluster[0], message_size=1024)
    backlog.fill(cluster[0], 20000)
    holders = cluster[0].api("GET", "/api/queues/%2F/backlog")["members"]
    [heir] = [node for node in cluster if node.name not in holders]
    ctl = Ctl([heir, *cluster.without(heir)])
    assert ctl.json("member", "remove", "n0", "--no-wait") == {"name": "n0", "done": False}
    heir.kill()
    with ctl.launch("member", "remove", "n0") as again:
        heir.start()
        said, complaint = again.communicate()
    assert again.returncode == 0 and said.startswith(b"n0 has been removed"), complaint
    cluster[0].kill()
    backlog.drain_all(heir)
