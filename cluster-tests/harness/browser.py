"""Uses the web page in a headless Chromium, as a person would: by the words on the screen."""
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from selenium import webdriver
from selenium.common.exceptions import (ElementClickInterceptedException,
                                        ElementNotInteractableException, NoSuchElementException,
                                        StaleElementReferenceException)
from selenium.webdriver.chrome.service import Service

from harness.cluster import HOST, Node, wait_until

FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
         "--disable-background-networking", "--disable-component-update", "--no-proxy-server",
         f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}", "--window-size=1280,900"]

# While a dialog is open, nothing outside it can be used.
FIND = """
const [selector, label, near] = arguments;
return [...(document.querySelector('dialog') ?? document).querySelectorAll(selector)].find(e =>
    (e.ariaLabel ?? (e.labels?.[0]?.firstChild ?? e).textContent) === label && !e.disabled &&
    (!near || e.closest('tr, section')?.firstChild.textContent.startsWith(near)));
"""


def program(name: str) -> str:
    path = shutil.which(name)
    assert path, f"{name} is not installed; see deploy/install-packages"
    return path


def insist(what: str, action: Callable[[], object]) -> None:
    """The page redraws itself, and may do so between finding a thing and using it."""
    def is_done() -> bool:
        try:
            action()
        except (ElementClickInterceptedException, ElementNotInteractableException,
                NoSuchElementException, StaleElementReferenceException):
            return False
        return True
    wait_until(what, is_done)


class Browser:
    def __init__(self, profile: Path) -> None:
        options: Any = webdriver.ChromeOptions
        options = options()
        options.binary_location = program("chromium")
        for flag in [*FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]:
            options.add_argument(flag)
        options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
        self.driver: Any = webdriver.Chrome(service=Service(program("chromedriver")),
                                            options=options)

    def open(self, node: Node, fragment: str = "") -> None:
        self.driver.get(f"http://{HOST}:{node.http_port}/#/{fragment}")

    def text(self, selector: str = "body") -> str:
        return str(self.driver.execute_script(
            "return [...document.querySelectorAll(arguments[0])].map(e => e.innerText).join('\\n')",
            selector))

    def sees(self, words: str, selector: str = "body") -> None:
        try:
            wait_until(f"the page shows {words!r}", lambda: words in self.text(selector))
        except AssertionError as error:
            raise AssertionError(f"{error}; it shows:\n{self.text()}") from None

    def find(self, selector: str, label: str, near: str = "") -> Any:
        """`near` is how the row or the card begins."""
        found = []

        def is_there() -> Any:
            found.append(self.driver.execute_script(FIND, selector, label, near))
            return found[-1]
        wait_until(f"the page has {label!r}", is_there)
        return found[-1]

    def press(self, label: str, near: str = "") -> None:
        insist(f"{label!r} is pressed", lambda: self.find("a, button", label, near).click())

    def fill(self, label: str, value: str) -> None:
        def type_in() -> None:
            field = self.find("input, textarea", label)
            field.clear()
            field.send_keys(value)
        insist(f"{label!r} is filled in", type_in)

    def confirm(self, label: str, near: str = "", **fields: str) -> None:
        """Presses a button, fills in the dialog that it opens, and agrees."""
        self.press(label, near)
        for name, value in fields.items():
            self.fill(name.replace("_", " ").capitalize(), value)
        insist(f"{label!r} is agreed to",
               lambda: self.driver.find_element("css selector", "dialog button.primary").click())

    def log_in(self, user: str = "guest", password: str = "guest") -> None:
        self.fill("User", user)
        self.fill("Password", password + "\n")

    def errors(self) -> list[str]:
        """Exceptions and breaches of the content security policy, since the last call."""
        return [entry["message"] for entry in self.driver.get_log("browser")
                if entry["source"] != "network"]
