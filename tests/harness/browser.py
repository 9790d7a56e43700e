"""Debian's Chromium, headless, in the tests' own network namespace."""

import contextlib
import os
from pathlib import Path

from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By

from harness.daemon import clean_environment
from harness.settings import eventually


class Browser:
    def __init__(self, directory):
        options = webdriver.ChromeOptions()
        # Root cannot use Chromium's own sandbox. It sees nothing but the test's daemons.
        for flag in ("--headless", "--no-sandbox", "--disable-gpu", "--no-proxy-server", "--disable-dev-shm-usage"):
            options.add_argument(flag)
        options.add_argument("--disable-background-networking")
        options.add_argument("--window-size=1360,1200")
        options.add_argument(f"--user-data-dir={directory}/profile")
        options.ignore_local_proxy_environment_variables()
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        environment = clean_environment() | {"HOME": str(directory)}
        self.driver = webdriver.Chrome(service=Service("/usr/bin/chromedriver", env=environment), options=options)

    def close(self):
        self.driver.quit()

    def open(self, daemon, token=None, fragment=""):
        self.driver.get("about:blank")
        self.driver.get(f"http://{daemon.http}/dashboard{fragment}")
        self.sign_in(daemon.token if token is None else token)

    def sign_in(self, token):
        eventually(lambda: self.script("return !document.getElementById('sign-in').hidden"), "the form")
        self.find("#token").send_keys(f"{token}\n")

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def script(self, text, *arguments):
        return self.driver.execute_script(text, *arguments)

    def click(self, selector, text):
        """The first that has this text. It is found and clicked at once, since a refresh may replace it."""
        code = "const e = [...document.querySelectorAll(arguments[0])].find(e => e.textContent === arguments[1]);"
        eventually(lambda: self.script(f"{code} e?.click(); return Boolean(e)", selector, text), text)

    def texts(self, selector):
        return self.script("return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector)

    def rows(self, selector):
        code = "return [...document.querySelectorAll(arguments[0])].map(r => [...r.cells].map(c => c.textContent))"
        return self.script(code, f"{selector} tbody tr")

    def await_text(self, selector, text):
        eventually(lambda: text in "".join(self.texts(selector)), lambda: f"{text!r} in {self.texts(selector)}", 40)

    def complaints(self):
        """What the console has said since the last call, but for Chromium's own pages."""
        messages = [entry["message"] for entry in self.driver.get_log("browser")]
        return [message for message in messages if not message.startswith("chrome:")]

    def screenshot(self, name):
        """Into DSEC_SCREENSHOTS, if that is set."""
        with contextlib.suppress(KeyError):
            self.driver.save_screenshot(str(Path(os.environ["DSEC_SCREENSHOTS"], f"{name}.png")))
