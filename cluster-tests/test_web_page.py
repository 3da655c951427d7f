"""The web page, in Chromium."""
import re
import urllib.request

import pytest
from selenium.webdriver import Keys

from harness.browser import Browser
from harness.clients import Inbox, exists, get, get_all, ready_count, send
from harness.cluster import HOST, TERCETD, wait_until

pytestmark = pytest.mark.skipif(
    b"libasan.so" in TERCETD.read_bytes(), reason="other tests cover the routes that it calls")

HOSTILE = "<img src=x onerror=alert(1)>\"'&amp; %2F/?#+ü"


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.driver.quit()


@pytest.fixture
def page(chromium):
    yield chromium
    chromium.driver.get("about:blank")
    assert chromium.errors() == []


def test_the_page_may_load_only_its_own_files_and_cannot_be_framed(cluster):
    with urllib.request.urlopen(f"http://{HOST}:{cluster[0].http_port}/") as response:
        policy = response.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
    assert set(re.findall(r" ('[^']*'|\S*[:*]\S*)", policy)) == {"'none'", "'self'", "'script'"}
    assert cluster[0].request("GET", "/web/..%2Fpage.c").status == 404


def test_a_queue_with_a_hostile_name_is_found_read_fed_purged_and_deleted(
        page, new_cluster, connect):
    node = new_cluster(1).start()[0]
    channel = connect(node)
    for name in [*(f"queue-{number:02}" for number in range(60)), HOSTILE, "."]:
        channel.queue_declare(name, durable=True)
    channel.queue_bind(HOSTILE, "amq.direct", HOSTILE)
    send(channel, HOSTILE, b"<script>alert(2)</script>",
         headers={HOSTILE: "<b>bold</b>", "id": 2**63 - 1, "\u202etxt": 1})
    send(channel, HOSTILE, b"\xff\xfe")

    page.open(node)
    page.log_in()
    page.press("Queues")
    page.sees("62 queues, page 1 of 2")
    page.press("Next")
    page.sees("queue-59")
    page.fill("Search queues by name", "no such")
    page.sees("No queue has “no such” in its name.")
    page.fill("Search queues by name", "%2F/?#+ü")
    page.press(HOSTILE)

    page.press("Look at messages")
    page.sees("<script>alert(2)</script>\n//4=", "pre")
    assert f'"<b>bold</b>","id":{2**63 - 1},"\\u202etxt"' in page.text(".message")
    assert page.text("h1") == HOSTILE
    assert page.driver.find_elements("css selector", "main :is(img, script, .message b)") == []
    assert not get(channel, HOSTILE, auto_ack=True).method.redelivered

    page.confirm("Publish", body="ü", headers="{oops")
    page.sees("The headers are not JSON", "dialog")
    page.fill("Headers", '{"n": 1}' + Keys.ENTER)
    page.sees("The message is published.")
    assert get_all(channel, HOSTILE) == [b"\xff\xfe", "ü".encode()]

    page.confirm("Unbind", near="amq.direct")
    page.sees("The binding is removed.")
    send(channel, HOSTILE, b"unroutable", "amq.direct")
    send(channel, HOSTILE, b"kept")
    page.press("Purge")
    page.driver.switch_to.active_element.send_keys(Keys.ENTER)  # The focus is on Cancel.
    assert ready_count(channel, HOSTILE) == 1
    page.confirm("Purge")
    page.sees("is purged.")
    assert ready_count(channel, HOSTILE) == 0

    page.confirm("Delete")
    page.sees("61 queues")
    assert not exists(channel, HOSTILE)
    page.press(".")
    page.sees("use tercetctl")

    page.press("Exchanges")
    page.confirm("Add exchange", name=HOSTILE)
    page.sees("is declared.")
    page.press(HOSTILE)
    page.confirm("Add binding", to_queue="queue-00", routing_key="k")
    page.sees("queue-00 is bound")
    page.confirm("Publish", routing_key="k", body="routed")
    page.sees("The message is published.")
    assert get_all(channel, "queue-00") == [b"routed"]


def test_users_get_what_their_tags_allow(page, new_cluster, connect):
    node = new_cluster(1).start()[0]
    channel = connect(node, client_properties={"connection_name": HOSTILE})
    channel.queue_declare("jobs", durable=True)
    Inbox(channel, "jobs", consumer_tag=HOSTILE)

    page.open(node, "queues/%2F/jobs")
    page.log_in(password="wrong")
    page.sees("The user name or the password is wrong.")
    page.log_in()
    page.sees(HOSTILE, "td")
    page.press("Connections")
    page.sees("1 connection")
    assert HOSTILE in page.text("td")
    page.confirm("Close")
    page.sees("There are no connections.")

    page.press("Policies")
    page.confirm("Add policy", name="short", pattern="^jobs$", settings='{"max-length": 5}')
    page.sees("max-length: 5", "td")
    assert node.api("GET", "/api/queues/%2F/jobs")["policy"] == "short"

    page.press("Users")
    page.confirm("Add virtual host", name="shop")
    page.sees("shop is added.")
    page.confirm("Delete", near="shop", its_name="/")
    page.sees("That is not its name.")
    page.fill("Its name", "shop" + Keys.ENTER)
    page.sees("shop is deleted.")
    page.confirm("Add user", name="zoë", password="pä:ss", tags="monitoring")
    page.sees("zoë is added.")
    page.confirm("Change", near="zoë", tags="management")
    page.sees("zoë is changed.")
    page.press("Grant")
    page.find("select", "User").send_keys("z")
    page.fill("Configure", "^own" + Keys.ENTER)
    page.sees("The permissions of zoë in / are set.")
    page.press("Log out")
    page.sees("Password")
    page.log_in("zoë", "pä:ss")
    page.sees("Message rates")
    assert page.text("nav a").split() == ["Overview", "Queues", "Exchanges", "Connections"]
    page.press("Queues")
    page.confirm("Add queue", name="theirs")
    page.sees("refused for user 'zoë'", "dialog")
    page.fill("Name", "own" + Keys.ENTER)
    page.sees("2 queues")
    page.open(node, "users")
    page.sees("This page is for users with the tag administrator.")

    node.api("DELETE", "/api/users/zo%C3%AB")
    page.sees("You were logged out.")


def test_members_are_drained_and_their_troubles_shown(page, new_cluster):
    cluster = new_cluster().start()
    cluster.wait_settled()
    page.open(cluster[0])
    page.log_in()
    page.sees("The cluster is healthy. It can lose 1 node.")

    page.press("Cluster")
    page.confirm("Drain", near="n1")
    page.sees("tercetctl member resume n1", ".health code")
    page.confirm("Drain", near="n2")
    page.sees("there would be no majority, as n1 is draining", "dialog")
    page.press("Cancel")
    page.confirm("Resume", near="n1")
    wait_until("n1 is back", lambda: cluster[0].members()["n1"]["status"] == "alive")

    page.press("Overview")
    page.sees("Message rates")
    cluster.kill()
    page.sees("This node does not answer.", "#trouble")
    cluster[0].launch()
    page.sees("The cluster is unavailable.")
    wait_until("the notice goes", lambda: page.text("#trouble") == "")
