"""Starts nodes as the Dockerfile, the Compose file and the StatefulSet say, with no engine."""
import json
import re
import shlex

import pika
import pytest
import yaml

import harness.clients
from harness.clients import channel_to, declare_queue, get_all, publish
from harness.cluster import ROOT, wait_until

FOLDER = ROOT / "deploy/containers"
_stage = (FOLDER / "Dockerfile").read_text().replace("\\\n", "").rpartition("FROM ")[2]
IMAGE = dict(re.findall(r"^([A-Z]+) (.*)", _stage, re.M))
IMAGE_VARIABLES = dict(pair.split("=") for pair in IMAGE["ENV"].split())
SECRETS = {"secret": "shared by the nodes", "password": "a password"}

pytestmark = pytest.mark.timeout(300)


@pytest.fixture(autouse=True)
def clients_log_in_as_admin(monkeypatch):
    monkeypatch.setattr(harness.clients, "parameters", lambda container: pika.ConnectionParameters(
        container.host.address, credentials=pika.PlainCredentials("admin", SECRETS["password"])))


class Container:
    """A scratch machine with the image's user and package, whose root is read-only to the node."""

    def __init__(self, machine, variables, secrets_folder):
        self.machine, self.host = machine, machine.host
        self.variables = IMAGE_VARIABLES | variables
        self.user, self.group = IMAGE["USER"].split(":")
        machine.run("\n".join(re.findall(r"(?:groupadd|useradd) [^&]*", IMAGE["RUN"])))
        machine.run(f"dpkg --install /shared/tercet_*.deb; mkdir -p {secrets_folder}")
        for name, value in SECRETS.items():
            machine.path(f"{secrets_folder}/{name}").write_text(value + "\n")

    def start(self):
        self.machine.run(shlex.join([
            "systemd-run", "--unit=container", f"--uid={self.user}", f"--gid={self.group}",
            "-pProtectSystem=strict", f"-pReadWritePaths={IMAGE['VOLUME']}",
            "-pNoNewPrivileges=yes",
            *(f"--setenv={name}={value}" for name, value in self.variables.items()),
            *json.loads(IMAGE["ENTRYPOINT"])]))

    def stop(self):
        self.machine.run("systemctl stop container")

    def execute(self, command):
        return self.machine.run(
            f"setpriv --reuid {self.user} --regid {self.group} --clear-groups {command}",
            **self.variables)

    def is_healthy(self):
        check = json.loads(IMAGE["HEALTHCHECK"].partition("CMD ")[2])
        return self.machine.attempt(shlex.join(check)).returncode == 0


def publish_names(containers, suffix=""):
    hosts = "".join(f"{each.host.address} {each.machine.name}{suffix}\n" for each in containers)
    for each in containers:
        each.machine.path("/etc/hosts").write_text("127.0.0.1 localhost\n" + hosts)


def test_the_compose_file_founds_a_cluster(boot):
    services = yaml.safe_load((FOLDER / "compose.yaml").read_text())["services"]
    containers = [Container(boot(service["hostname"]), service["environment"], "/run/secrets")
                  for service in services.values()]
    assert [each.machine.name for each in containers] == list(services)
    publish_names(containers)
    for each in containers:
        assert not each.is_healthy()
        each.start()
    wait_until("all are healthy", lambda: all(each.is_healthy() for each in containers))
    assert "can lose 1 node" in containers[0].execute("tercetctl status --wait")
    with containers[0].host.entered(), channel_to(containers[1]) as channel:
        queue = declare_queue(channel)
        assert publish(channel, queue, 10) == get_all(channel, queue)


def test_the_stateful_set_founds_grows_rolls_and_shrinks(boot):
    [stateful_set] = [each for each in yaml.safe_load_all((FOLDER / "kubernetes.yaml").read_text())
                      if each["kind"] == "StatefulSet"]
    [spec] = stateful_set["spec"]["template"]["spec"]["containers"]
    domain = "." + stateful_set["spec"]["serviceName"]
    ports = {port["name"]: port["containerPort"] for port in spec["ports"]}
    mounts = {mount["name"]: mount["mountPath"] for mount in spec["volumeMounts"]}
    assert mounts["data"] == IMAGE["VOLUME"]

    def new_pod(number):
        name = f"{stateful_set['metadata']['name']}-{number}"
        variables = {each["name"]: each.get("value", name).replace("$(TERCET_NAME)", name)
                     for each in spec["env"]}
        return Container(boot(name), variables, mounts["secrets"])

    def passes(pod, probe):
        request = spec[probe]["httpGet"]
        url = f"http://{pod.host.address}:{ports[request['port']]}{request['path']}"
        return pod.machine.attempt(f"curl --silent --fail {url}").returncode == 0

    def wait_for(probe, *pods):
        wait_until(f"the {probe} passes", lambda: all(passes(pod, probe) for pod in pods))

    pods = [new_pod(number) for number in range(stateful_set["spec"]["replicas"])]
    for pod in pods:
        pod.start()
    # Their names do not resolve yet.
    wait_for("startupProbe", *pods)
    assert passes(pods[0], "livenessProbe") and not passes(pods[0], "readinessProbe")
    publish_names(pods, domain)
    wait_for("readinessProbe", *pods)
    with pods[0].host.entered(), channel_to(pods[1]) as channel:
        queue = declare_queue(channel)
        bodies = publish(channel, queue, 10)

    pods.append(new_pod(len(pods)))
    publish_names(pods, domain)
    pods[-1].start()
    wait_for("readinessProbe", pods[-1])

    for number, pod in reversed(list(enumerate(pods))):
        pod.stop()
        pod.host.address = f"10.0.1.{number + 1}"
        pod.host.run("ip -batch -",
                     f"address flush dev eth0\naddress add {pod.host.address}/16 dev eth0\n")
        pod.start()
        wait_for("startupProbe", pod)
        publish_names(pods, domain)
        wait_for("readinessProbe", *pods)
    assert len(json.loads(pods[0].execute("tercetctl members --json"))) == len(pods)

    pods[0].execute(f"tercetctl member remove {pods[-1].machine.name}")
    pods.pop().stop()
    assert "can lose 1 node" in pods[0].execute("tercetctl status --wait")
    with pods[0].host.entered(), channel_to(pods[2]) as channel:
        assert get_all(channel, queue) == bodies

    for pod in pods[1:]:
        pod.stop()
    wait_until("it is not ready without a majority", lambda: not passes(pods[0], "readinessProbe"))
    assert passes(pods[0], "livenessProbe")
