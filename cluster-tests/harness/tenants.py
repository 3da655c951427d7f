"""Users and vhosts that a test makes for itself."""
import base64
import hashlib
import os
from typing import Any

import pika

from harness.clients import unique
from harness.cluster import Answer, Node

ALL = ".*"


def rabbit_hash(password: str, algorithm: str = "sha256") -> str:
    salt = os.urandom(4)
    return base64.b64encode(
        salt + hashlib.new(algorithm, salt + password.encode()).digest()).decode()


def login_as(user: str, password: str, vhost: str = "/") -> dict[str, Any]:
    """Options for `connect`."""
    return {"credentials": pika.PlainCredentials(user, password), "virtual_host": vhost}


def new_vhost(node: Node) -> str:
    name = unique("vhost")
    node.api("PUT", f"/api/vhosts/{name}")
    return name


class Tenant:
    """A user with every right in a vhost, which is a new one unless it is given."""

    def __init__(self, node: Node, tags: str = "", vhost: str = "", name: str = "") -> None:
        self.node = node
        self.name, self.password = name or unique("user"), unique("password")
        self.vhost = vhost or new_vhost(node)
        self.options = login_as(self.name, self.password, self.vhost)
        self.set_tags(tags)
        self.permit(configure=ALL, write=ALL, read=ALL)

    def set_tags(self, tags: str) -> None:
        self.node.api("PUT", f"/api/users/{self.name}",
                      {"password_hash": rabbit_hash(self.password), "tags": tags})

    def permit(self, configure: str = "", write: str = "", read: str = "") -> None:
        self.node.api("PUT", f"/api/permissions/{self.vhost}/{self.name}",
                      {"configure": configure, "write": write, "read": read})

    def permit_topics(self, exchange: str, write: str, read: str) -> None:
        self.node.api("PUT", f"/api/topic-permissions/{self.vhost}/{self.name}",
                      {"exchange": exchange, "write": write, "read": read})

    def request(self, method: str, path: str, body: Any = None) -> Answer:
        return self.node.request(method, path, body, f"{self.name}:{self.password}")

    def refusal(self, right: str, what: str) -> str:
        return f"{right} access to {what} in vhost '{self.vhost}' refused for user '{self.name}'"
