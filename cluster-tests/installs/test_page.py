"""Follows docs/install.md, from the package and from a clone, and runs the main job over TLS."""
import re
import ssl
import subprocess

import pika
import pytest

import harness.clients
import harness.job
from harness.clients import channel_to, declare_queue, get_all, publish
from harness.cluster import ROOT, wait_until
from harness.job import Job

_, *_parts = re.split(r"^## (.*)\n", (ROOT / "docs/install.md").read_text(), 0, re.M)
SECTIONS = dict(zip(_parts[::2], _parts[1::2]))
PACKAGE, SOURCE, CLUSTER = "From the Debian package", "From source", "Three nodes over TLS"
# Leaves the files in /shared/to/ADDRESS/FOLDER.
SCP = ('scp() { to=${*: -1}; to=/shared/to/${to#root@}; '
       'mkdir -p ${to/:/}; cp "${@:1:$#-1}" ${to/:/}; }')

pytestmark = pytest.mark.timeout(900)


def number_of(machine):
    return machine.name.removeprefix("n")


def follow(section, nodes, own_machine, folder):
    """Returns what the last block printed."""
    output = ""
    blocks = re.findall(r"^```sh\n# On (.*?)\n(.*?)^```", SECTIONS[section], re.M | re.S)
    assert blocks
    for place, script in blocks:
        if place == "your own machine":
            output = own_machine.run(f"{SCP}\ncd /root\n{script}")
            continue
        assert place == "nN, for N in " + " ".join(map(number_of, nodes))
        for node in nodes:
            sent = f"/shared/to/{node.host.address}"
            node.run(f"[ ! -d {sent} ] || cp {sent}/etc/tercet/* /etc/tercet")
            output = node.run(f"cd {folder}\n{script}", N=number_of(node))
    return output


def status_of(node, name):
    return node.run(f"systemctl show --value --property {name} tercet")


@pytest.mark.parametrize("section", [PACKAGE, SOURCE])
def test_three_nodes_run_the_main_job_over_tls(section, boot, shared, monkeypatch):
    nodes, own_machine = [boot(f"n{number}") for number in (1, 2, 3)], boot("own")
    folder = "/shared"
    if section == SOURCE:
        subprocess.run(["git", "clone", "--quiet", ROOT, shared / "clone"], check=True)
        folder = "/shared/clone"
    follow(section, nodes, own_machine, folder)
    assert status_of(nodes[0], "ActiveState") == "inactive"
    own_machine.run("dpkg --install /shared/tercet_*.deb")
    assert "The cluster is healthy" in follow(CLUSTER, nodes, own_machine, "/root")

    trust = ssl.create_default_context(cafile=own_machine.path("/root/ca.pem"))
    login = pika.PlainCredentials("admin", own_machine.run("cat /root/password"))
    for module in (harness.clients, harness.job):
        monkeypatch.setattr(module, "parameters", lambda node: pika.ConnectionParameters(
            node.host.address, 5671, credentials=login,
            ssl_options=pika.SSLOptions(trust, node.host.address)))
    first = nodes[0]
    with own_machine.host.entered():
        with Job(nodes, first) as job:
            job.add_clients(nodes, pairs=1)
            job.wait_for_progress()
            pid = status_of(first, "MainPID")
            first.run("systemctl reload tercet")
            wait_until("the certificate is reread", lambda: first.run(
                "journalctl --unit tercet").count("serving TLS") > 1)
            first.run("dpkg --install /shared/tercet_*.deb" if section == PACKAGE
                      else f"make -C {folder} install")
            assert status_of(first, "MainPID") == pid, "an upgrade restarts nothing"
            job.wait_for_progress()
            first.serving, first.faults = False, 1
            first.run("systemctl restart tercet")
            assert status_of(first, "StatusText") == "Serving clients"
            first.serving = True
            job.add_clients([first], pairs=1)
            job.wait_for_progress()
            job.finish()
        with channel_to(first) as channel:
            queue = declare_queue(channel)
            bodies = publish(channel, queue, 10)

        for private in ("/etc/tercet/tercet.ini", "/etc/tercet/secret", "/var/lib/tercet/FORMAT"):
            assert "Permission denied" in first.attempt(
                f"setpriv --reuid 65534 --regid 65534 --clear-groups cat {private}").stdout
        for secret in ("secret", "password"):
            assert own_machine.run(f"cat /root/{secret}") not in first.run("journalctl")

        for node in nodes:
            node.run("apt-get remove --yes tercet" if section == PACKAGE
                     else f"systemctl stop tercet; make -C {folder} uninstall")
            assert status_of(node, "MainPID") == "0" and node.attempt("type tercetd").returncode
        assert not first.run("find /usr/local/{bin,lib,share}/ -iname '*tercet*'")
        follow(section, nodes, own_machine, folder)
        first.run("systemctl start tercet")
        assert status_of(first, "StatusText").startswith("Waiting for other nodes")
        for node in nodes[1:]:
            node.run("systemctl start tercet")
        with channel_to(nodes[2]) as channel:
            assert get_all(channel, queue) == bodies


def test_the_package_and_its_unit_pass_the_checkers(boot, package):
    subprocess.run(["lintian", "--allow-root", "--fail-on", "error,warning", package], check=True)
    machine = boot("lone")
    machine.run("dpkg --install /shared/tercet_*.deb")
    assert machine.run("systemd-analyze verify --man=no tercet.service") == ""
    print(machine.run("systemd-analyze security --offline=yes --threshold=20 tercet.service")[-80:])
    machine.run("systemctl start tercet; tercetctl status --wait")
    machine.run("echo 'nmae = x' >>/etc/tercet/tercet.ini; ! systemctl restart tercet")
    assert status_of(machine, "ActiveState") == "failed", "wrong settings are not retried"
    machine.run("apt-get purge --yes tercet; test -f /var/lib/tercet/FORMAT")
