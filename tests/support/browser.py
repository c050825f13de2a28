"""Headless Chromium that can reach nothing but loopback."""

import os
import shutil
from contextlib import contextmanager

from selenium import webdriver
from selenium.common.exceptions import TimeoutException, WebDriverException
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import WebDriverWait

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1600,1400",
]
PATIENCE_SECONDS = 90


def is_installed():
    return bool(shutil.which("chromium") and shutil.which("chromedriver"))


class Browser:
    def __init__(self, driver, url):
        self.driver, self.url = driver, url

    def open(self, path):
        self.driver.get(self.url + path)

    def until(self, condition, what):
        """The UI polls and redraws, so an element may be missing, covered or replaced at any one try."""
        wait = WebDriverWait(self.driver, PATIENCE_SECONDS, 1, ignored_exceptions=[WebDriverException])
        try:
            return wait.until(lambda _: condition())
        except TimeoutException:
            raise AssertionError(f"{what}, at {self.driver.current_url}:\n{self.text}") from None

    def find(self, xpath):
        return self.driver.find_elements(By.XPATH, xpath)

    @property
    def text(self):
        return self.driver.find_element(By.TAG_NAME, "body").text

    def see(self, *texts):
        self.until(lambda: all(text in self.text for text in texts), f"never saw {texts}")

    def click(self, xpath):
        def attempt():
            element = self.driver.find_element(By.XPATH, xpath)
            return element.is_enabled() and not element.click()

        self.until(attempt, f"could not click {xpath}")


@contextmanager
def browser(url, profile):
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in [*FLAGS, f"--user-data-dir={profile}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]:
        options.add_argument(flag)
    # With both programs named, Selenium looks for no others on the network.
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield Browser(driver, url)
