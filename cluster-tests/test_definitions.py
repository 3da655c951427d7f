"""Importing, exporting and preloading definitions in RabbitMQ's format."""
import base64
import copy
import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pika
import pytest

from harness.clients import get_all, publish, send, unique
from harness.cluster import wait_until

ALL = "/api/definitions"
LISTS = ["users", "vhosts", "permissions", "topic_permissions", "global_parameters", "parameters",
         "policies", "queues", "exchanges", "bindings"]


def user(name, algorithm, **fields):
    salt = b"salt"
    digest = hashlib.new(algorithm, salt + f"{name}-pässword".encode()).digest()
    return {"name": name, "password_hash": base64.b64encode(salt + digest).decode(),
            "hashing_algorithm": f"rabbit_password_hashing_{algorithm}", "tags": [], "limits": {},
            **fields}


def queue(vhost, name, **arguments):
    return {"vhost": vhost, "name": name, "durable": True, "auto_delete": False,
            "arguments": {"x-queue-type": "classic", **arguments}}


def exchange(vhost, name, kind):
    return {"vhost": vhost, "name": name, "type": kind, "durable": True, "auto_delete": False,
            "internal": False, "arguments": {}}


def binding(vhost, source, destination, kind="queue", key="", **arguments):
    return {"vhost": vhost, "source": source, "destination": destination, "destination_type": kind,
            "routing_key": key, "arguments": arguments}


def shop(vhost):
    """Some of everything, as RabbitMQ 4 writes it."""
    users = [user(f"{vhost}-{name}", name) for name in ("md5", "sha256", "sha512")]
    users[0] |= {"tags": ["management"], "limits": {"max-channels": 20}}
    return {
        "rabbit_version": "4.2.5", "product_name": "RabbitMQ", "explanation": "The shop",
        "bindings": [binding(vhost, "in", "sorted", "exchange", "order.#"),
                     binding(vhost, "sorted", "orders", **{"x-match": "any", "rush": True})],
        "users": users,
        "vhosts": [{"name": vhost, "metadata": {"description": "Ünïcode", "tags": ["eu"],
                                                "default_queue_type": "quorum"}}],
        "permissions": [{"user": each["name"], "vhost": vhost, "configure": "^amq", "write": ".*",
                         "read": ".*"} for each in users],
        "topic_permissions": [{"user": users[0]["name"], "vhost": vhost, "exchange": "in",
                               "write": "^order", "read": ".*"}],
        "global_parameters": [{"name": vhost, "value": {"owners": ["a", 1]}}],
        "parameters": [
            {"vhost": vhost, "component": "vhost-limits", "name": "limits",
             "value": {"max-queues": 5}},
            {"vhost": vhost, "component": "operator_policy", "name": "cap", "value": {
                "pattern": "", "apply-to": "queues", "priority": 0,
                "definition": {"max-length": 9}}}],
        "policies": [{"vhost": vhost, "name": "short", "pattern": "^orders$", "apply-to": "queues",
                      "priority": 1, "definition": {"max-length": 2, "overflow": "drop-head"}}],
        "queues": [queue(vhost, "orders", **{"x-message-ttl": 10**9, "owner": "sales"})],
        "exchanges": [exchange(vhost, "in", "topic"), exchange(vhost, "sorted", "headers")],
    }


def exported(node, vhost):
    """What the whole export says of one shop."""
    everything = node.api("GET", ALL)
    return {name: [item for item in everything[name] if vhost in json.dumps(item)]
            for name in LISTS}


def assert_shop_is_in(node, vhost):
    got, want = exported(node, vhost), shop(vhost)
    assert want["vhosts"][0]["metadata"].items() <= got.pop("vhosts")[0]["metadata"].items()
    assert got == {name: want[name] for name in got}


def refusal(node, body, path=ALL):
    answer = node.request("POST", path, body)
    assert answer.status == 400, answer
    return answer.body["reason"]


def line_of(text, words):
    return f"line {text[:text.index(words)].count(chr(10)) + 1}: "


@pytest.fixture
def vhost(cluster):
    name = unique("shop")
    yield name
    cluster[0].request("DELETE", f"/api/vhosts/{name}")


def test_an_import_works_everywhere_and_comes_back_as_the_export(cluster, connect, vhost):
    assert cluster[0].request("POST", ALL, shop(vhost)).status == 204
    for node, algorithm in zip(cluster, ("md5", "sha256", "sha512")):
        name = f"{vhost}-{algorithm}"
        channel = connect(node, virtual_host=vhost,
                          credentials=pika.PlainCredentials(name, f"{name}-pässword"))
        send(channel, "order.new", algorithm.encode(), "in", headers={"rush": True})
    assert get_all(channel, "orders") == [b"sha256", b"sha512"]

    channel.queue_bind(channel.queue_declare("", exclusive=True).method.queue, "in")
    cluster[1].api("POST", ALL, exported(cluster[2], vhost))
    assert_shop_is_in(cluster[2], vhost)


def test_one_vhost_is_copied_into_another(cluster, vhost):
    other = unique("copy")
    cluster[0].api("POST", ALL, shop(vhost))
    cluster[0].api("PUT", f"/api/vhosts/{other}")
    one = cluster[1].api("GET", f"{ALL}/{vhost}")
    assert "users" not in one and "vhost" not in one["queues"][0]
    assert "has to be imported into a vhost" in refusal(cluster[0], one)
    assert "belongs to the whole cluster" in refusal(cluster[0], shop(vhost), f"{ALL}/{other}")
    cluster[2].api("POST", f"{ALL}/{other}", one)
    assert cluster[0].api("GET", f"{ALL}/{other}") == one | {"original_vhost_name": other}
    cluster[0].api("DELETE", f"/api/vhosts/{other}")


def test_what_rabbitmq_3_writes(cluster, vhost):
    cluster[0].api("POST", ALL, {
        "rabbit_version": "3.8.9",
        "users": [user(vhost, "sha256", tags="management, monitoring", limits=[])],
        "vhosts": [{"name": vhost, "limits": []}],
        "global_parameters": [{"name": "internal_cluster_id", "value": vhost}],
        "policies": [{"vhost": vhost, "name": "ha", "pattern": "", "definition": {
            "ha-mode": "nodes", "ha-params": ["rabbit@a"], "max-length": 7}}],
        "queues": [{"vhost": vhost, "name": "mirrored", "arguments": []},
                   {"vhost": vhost, "name": "raft", "type": "rabbit_quorum_queue"}],
        "exchanges": [exchange(vhost, "amq.rabbitmq.log", "topic")],
    })
    listed = cluster[1].api("GET", f"/api/queues/{vhost}")
    assert [(each["type"], each["durable"], each.get("policy")) for each in listed] == [
        ("classic", True, "ha"), ("quorum", True, None)]
    got = exported(cluster[1], vhost)
    assert got["users"][0]["tags"] == ["management", "monitoring"]
    assert got["policies"][0]["definition"] == {"max-length": 7, "queue-mode": "default"}
    assert got["exchanges"] == got["global_parameters"] == []


def shouted(text):
    for word in ('"queues"', '"durable"', '"topic"', '"max-length"', '"drop-head"', '"exchange"',
                 '"x-message-ttl"', '"operator_policy"', '"metadata"', '"name"', '"classic"'):
        text = text.replace(word, f'" {word[1:-1].upper()} "')
    return text


@pytest.mark.parametrize("save", [
    lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n\r\n",
    lambda text: " \t" + text.replace(": ", "\t :  "),
    shouted,
])
def test_files_as_people_save_them(cluster, vhost, save):
    text = save(json.dumps(shop(vhost), indent=2, ensure_ascii=False))
    cluster[0].api("POST", ALL, text.encode())
    assert_shop_is_in(cluster[0], vhost)


def test_a_form_upload(cluster, vhost):
    form = "".join(
        f'--edge\r\nContent-Disposition: form-data; name="{name}"; filename="file"\r\n'
        f"\r\n{text}\r\n"
        for name, text in (("note", "{"), ("file", json.dumps(shop(vhost))))) + "--edge--\r\n"
    answer = cluster[0].request("POST", ALL, form.encode(),
                                content_type="multipart/form-data; boundary=edge")
    assert answer.status == 204
    assert_shop_is_in(cluster[0], vhost)


@pytest.mark.parametrize("right, wrong, words", [
    ('"exchanges"', '"exchnages"', "unknown key 'exchnages'"),
    ('"internal"', '"intrenal"', "exchange 'in': unknown key 'intrenal'"),
    ('"overflow"', '"overflwo"', "policy 'short': 'overflwo' is not a recognised"),
    ('"x-message-ttl"', '"x-mesage-ttl"', "queue 'orders': unknown argument 'x-mesage-ttl'"),
    ('"sales"', "secret", "not valid JSON"),
])
def test_a_slip_is_refused_with_its_line(cluster, vhost, right, wrong, words):
    text = json.dumps(shop(vhost), indent=2).replace(right, wrong)
    reason = refusal(cluster[0], text.encode())
    assert line_of(text, wrong) + words in reason and "secret" not in reason
    assert not any(exported(cluster[0], vhost).values())


@pytest.mark.parametrize("body, words", [
    (b"", "an object in { } expected"),
    (b'{"queues": [', "not valid JSON"),
    (b'{"queues": [1]}', "queue: it must be an object"),
    (b"{} {}", "text follows"),
    ("{}".encode("utf-16"), "save it as UTF-8"),
])
def test_what_is_no_definitions_file(cluster, body, words):
    assert words in refusal(cluster[0], body)


def test_all_that_is_not_supported_is_named_and_nothing_imported(cluster, vhost):
    file = shop(vhost)
    file["queues"].append(queue(vhost, "odd", **{"x-queue-type": "heap"}))
    file["exchanges"].append(exchange(vhost, "recent", "x-recent-history"))
    file["parameters"].append({"vhost": vhost, "component": "shovel", "name": "old", "value": {}})
    file["policies"].append({"vhost": vhost, "name": "far", "pattern": "",
                             "definition": {"federation-upstream-set": "all"}})
    reason = refusal(cluster[0], file)
    for words in "4 problems", "'heap'", "x-recent-history", "shovel", "no federation":
        assert words in reason
    assert not any(exported(cluster[1], vhost).values())


@pytest.mark.parametrize("section, items, words", [
    ("queues", lambda v: [queue(v, "orders")], "inequivalent arg 'x-message-ttl'"),
    ("queues", lambda v: [queue(v, str(n)) for n in range(4)], "queue limit"),
    ("queues", lambda v: [queue("nowhere", "q")], "no vhost 'nowhere'"),
    ("exchanges", lambda v: [exchange(v, "in", "direct")], "inequivalent arg 'type'"),
    ("bindings", lambda v: [binding(v, "in", "nothing")], "no queue 'nothing'"),
])
def test_a_clash_with_what_exists_changes_nothing(cluster, vhost, section, items, words):
    cluster[0].api("POST", ALL, shop(vhost))
    file = {"users": [user(f"{vhost}-md5", "sha256")], "queues": [queue(vhost, "new")]}
    file[section] = file.get(section, []) + items(vhost)
    assert words in refusal(cluster[1], file)
    assert_shop_is_in(cluster[2], vhost)


def test_an_import_is_finished_when_its_node_dies(new_cluster):
    cluster = new_cluster(checkpoint_size="256KiB").start()
    names = [f"queue-{number}" for number in range(500)]
    file = {"vhosts": [{"name": "first"}], "queues": [queue("/", name) for name in names],
            "bindings": [binding("/", "amq.direct", name, key=str(key))
                         for name in names for key in range(40)]}

    def post():
        with suppress(OSError):
            cluster[0].request("POST", ALL, file)
    with ThreadPoolExecutor() as pool:
        pool.submit(post)
        wait_until("the import begins to show",
                   lambda: cluster[1].request("GET", "/api/vhosts/first").status == 200)
        cluster[0].kill()
    cluster[0].start()
    cluster.kill()
    cluster.start()
    last = f"/api/queues/%2F/{names[-1]}/bindings"
    wait_until("it ends", lambda: len(cluster[2].request("GET", last).body) == 41)
    assert cluster[0].api("GET", ALL)["bindings"] == file["bindings"]


def test_a_folder_is_loaded_at_boot_and_again_only_when_it_changes(new_cluster, connect, tmp_path):
    folder, file = tmp_path / "definitions.d", shop("shop")
    folder.mkdir()
    (folder / "10-topology.json").write_text(json.dumps({"bindings": file.pop("bindings")}))
    (folder / "20-rest.JSON").write_text(json.dumps(file))
    (folder / "notes.txt").write_text("not JSON")
    cluster = new_cluster(definitions=str(folder)).start()
    channel = connect(cluster[2], virtual_host="shop",
                      credentials=pika.PlainCredentials("shop-md5", "shop-md5-pässword"))
    publish(channel, "orders", 3)
    assert get_all(channel, "orders") == [b"2", b"3"]
    assert_shop_is_in(cluster[1], "shop")

    def restart(node, **settings):
        node.terminate()
        node.settings |= settings
        node.start()
        return [each["priority"] for each in node.api("GET", "/api/policies/shop")]
    cluster[0].api("DELETE", "/api/policies/shop/short")
    assert restart(cluster[0]) == []
    changed = copy.deepcopy(file)
    changed["policies"][0]["priority"] = 2
    (tmp_path / "new.json").write_text(json.dumps(changed))
    assert restart(cluster[0], definitions=str(tmp_path / "new.json")) == [2]
    assert restart(cluster[1]) == [2]
    assert restart(cluster[0], definitions=str(folder)) == [1]


@pytest.mark.parametrize("text, words", [
    (None, "cannot read"),
    ('{\n"quues": []}', "bad.json, line 2: unknown key 'quues'"),
    (json.dumps({"queues": [queue("nowhere", "q")]}), "bad.json, line 1: no vhost 'nowhere'"),
])
def test_a_bad_file_stops_the_node_before_it_serves(new_cluster, tmp_path, text, words):
    if text:
        (tmp_path / "bad.json").write_text(text)
    node = new_cluster(1, definitions=str(tmp_path / "bad.json"))[0]
    node.launch()
    assert node.wait_exit() == 1
    assert words in node.log() and "ready:" not in node.log()


def test_global_parameters(cluster):
    path = f"/api/global-parameters/{unique('colour')}"
    assert cluster[0].request("PUT", path, {"value": [1]}).status == 201
    assert cluster[1].api("GET", path) in cluster[2].api("GET", "/api/global-parameters")
    assert cluster[1].request("PUT", "/api/global-parameters/tercet.x", {"value": 1}).status == 400
    assert cluster[2].request("DELETE", path).status == 204
    assert cluster[0].request("GET", path).status == 404
